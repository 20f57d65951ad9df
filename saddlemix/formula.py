"""A loss or a penalty, as a model holds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from sympy import Expr

Role = Literal["loss", "penalty"]


@dataclass(frozen=True, eq=False)
class Formula:
    role: Role
    name: str | None  # in the catalogue, or None for a user's expression
    definition: "str | Expr"
    params: Mapping[str, float]

    def expression(self) -> "Expr":
        """The function of the real symbol z (a loss) or w (a penalty), with the parameters put in."""
        import sympy

        variable = sympy.Symbol("z" if self.role == "loss" else "w", real=True)
        assert isinstance(self.definition, sympy.Expr)
        return self.definition.subs({s: self.params.get(s.name, variable) for s in self.definition.free_symbols})
