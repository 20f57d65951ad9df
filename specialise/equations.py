"""Derived equations as people read them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

import sympy as sp
from sympy.core.function import AppliedUndef

from saddlemix.arrays import Array
from saddlemix.derive.indices import Index, name_of
from saddlemix.derive.matrices import Matrix, mentions
from saddlemix.derive.means import Average, Expect
from saddlemix.derive.rescaling import epsilon
from saddlemix.errors import InputError
from saddlemix.specialise import typeset
from saddlemix.specialise.operators import prox

_PROXIMAL_NOTE = (
    "The proximal prox of a function at a point minimises the function plus half the squared distance to it."
)
_EXPANSION = "To first order in 1/$alpha$"


def needed(definitions: Sequence[sp.Eq], uses: Sequence[sp.Basic]) -> list[sp.Eq]:
    """The definitions that these formulas lead to. A note speaks of the unit ε, so that stays."""

    def names(expr: sp.Basic) -> set[str]:
        return {node.name for node in expr.atoms(sp.Symbol, Matrix, AppliedUndef) if not isinstance(node, Index)}

    found = names(sp.Tuple(*uses)) | {epsilon.name}
    for _ in definitions:
        found = found.union(*(names(one.rhs) for one in definitions if name_of(one.lhs) in found))
    return [one for one in definitions if name_of(one.lhs) in found]


def asked_limit(alpha: float | None, lam: float | None) -> tuple[str, float] | None:
    """From the keywords of `equations`."""
    asked = [(name, value) for name, value in (("alpha", alpha), ("lam", lam)) if value is not None]
    if not all(isinstance(value, int | float) for _, value in asked) or asked not in (
        [],
        [("alpha", inf)],
        [("lam", 0)],
        [("lam", inf)],
    ):
        raise InputError("The equations hold for every alpha and lam. Give one of lam=0, lam=inf, alpha=inf, or none.")
    return asked[0] if asked else None


@dataclass(frozen=True, eq=False, repr=False)
class Equations:
    """A specialised free energy, its saddle-point equations and its observables, each a `sympy.Eq`.

    `definitions` explain the abbreviations in them. `values` gives this model's number or array for each
    remaining symbol, by name. Iterating yields the saddle-point equations.
    """

    title: str
    free_energy: sp.Eq
    equations: tuple[sp.Eq, ...]
    definitions: tuple[sp.Eq, ...]
    observables: tuple[sp.Eq, ...]
    python: Callable[[], str]
    notes: tuple[str, ...] = ()  # ours, never a user's; $…$ marks a SymPy name
    values: Mapping[str, Array] = field(default_factory=dict)
    otherwise: Equations | None = None  # the other branch of a limit
    solved: Equations | None = None  # their solution, where it has a closed form
    expansion: sp.Eq | None = None  # the test error at large α, where it has a closed form

    def __post_init__(self) -> None:
        whole = sp.Tuple(*self.equations, *self.observables, *self.definitions)
        noises = [f"${name}$" for name in ("xi", "eta", "xi0", "eta0") if mentions(whole, [name])]
        notes = [f"The mean E is over {' and '.join(noises)}, with standard normal entries."] * bool(
            whole.has(Average, Expect) and noises
        )
        notes += [_PROXIMAL_NOTE] * whole.has(prox)
        object.__setattr__(self, "notes", tuple(dict.fromkeys([*self.notes, *notes])))

    def __iter__(self) -> Iterator[sp.Eq]:
        return iter(self.equations)

    def source(self) -> str:
        """The generated Python that solves this model."""
        return self.python()

    def latex(self) -> str:
        """An `align*` environment, which needs only amsmath, and the notes after it as a paragraph."""
        parts = [self.display(), typeset.latex_prose(" ".join(self.notes))]
        for more in filter(None, (self.otherwise, self.solved)):
            parts += ["", typeset.latex_prose(f"{more.title}:"), more.latex()]
        return "\n".join(parts)

    def display(self) -> str:
        """The environment alone."""
        return typeset.aligned(
            [
                row
                for equation in section
                for row in typeset.latex_rows(equation, r"\simeq" if heading == _EXPANSION else "=")
            ]
            for heading, section in self._sections()
        )

    def relevant_definitions(self) -> list[sp.Eq]:
        """Those that the equations and the observables need."""
        return needed(self.definitions, [*self.equations, *self.observables])

    def __str__(self) -> str:
        parts = [typeset.prose([self.title])]
        for heading, section in self._sections():
            rows = (typeset.text(equation, "~" if heading == _EXPANSION else "=") for equation in section)
            parts.append("\n  ".join([typeset.prose([heading]), *rows]))
        parts += [typeset.prose(self.notes), str(self.otherwise or self.solved or "")]
        return typeset.wrapped("\n\n".join(part for part in parts if part))

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        return self.latex()

    def _sections(self) -> list[tuple[str, tuple[sp.Eq, ...]]]:
        sections = {
            "Free energy": (self.free_energy,),
            "Saddle-point equations": self.equations,
            "Observables": self.observables,
            _EXPANSION: () if self.expansion is None else (self.expansion,),
            "where": self.definitions,
        }
        return [(heading, section) for heading, section in sections.items() if section]
