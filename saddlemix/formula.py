"""A loss or a penalty, as a model holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from sympy import Expr

Role = Literal["loss", "penalty"]
VARIABLES: dict[Role, str] = {"loss": "z", "penalty": "w"}


@dataclass(frozen=True)
class Setting:
    """A parameter of a built-in function, with the range in which that function keeps its shape."""

    default: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class Entry:
    """A built-in function, written as a user would write it."""

    definition: str
    settings: Mapping[str, Setting] = field(default_factory=dict)

    @property
    def defaults(self) -> dict[str, float]:
        return {name: setting.default for name, setting in self.settings.items()}


@dataclass(frozen=True, eq=False)
class Formula:
    role: Role
    name: str | None  # in the catalogue, or None for a user's expression
    definition: "str | Expr"
    params: Mapping[str, float]

    def expression(self) -> "Expr":
        """The function of the real symbol z (a loss) or w (a penalty), with the parameters put in."""
        from saddlemix.specialise.reading import numeric_expression

        return numeric_expression(self)
