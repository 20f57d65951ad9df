"""Derived equations as people read them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import inf

import sympy as sp

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.specialise import typeset

_EXPANSION = "To first order in 1/$alpha$"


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
    otherwise: "Equations | None" = None  # the other branch of a limit
    solved: "Equations | None" = None  # their solution, where it has a closed form
    expansion: sp.Eq | None = None  # the test error at large α, where it has a closed form

    def __iter__(self) -> Iterator[sp.Eq]:
        return iter(self.equations)

    def source(self) -> str:
        """The generated Python that solves this model."""
        return self.python()

    def latex(self) -> str:
        """An `align*` environment, which needs only amsmath."""
        groups = [[typeset.latex_note(self.title)]]
        for heading, section in self._sections():
            groups.append([typeset.latex_note(heading)] if heading == _EXPANSION else [])
            relation = r"\simeq" if heading == _EXPANSION else "="
            groups[-1] += [row for equation in section for row in typeset.latex_rows(equation, relation)]
        groups.append([typeset.latex_note(note) for note in self.notes])
        body = " \\\\[1.5ex]\n".join(" \\\\\n".join(rows) for rows in groups if rows)
        own = f"\\begin{{align*}}\n{body}\n\\end{{align*}}"
        return "\n".join([own, *(more.latex() for more in (self.otherwise, self.solved) if more)])

    def __str__(self) -> str:
        parts = [self.title.replace("$", "")]
        for heading, section in self._sections():
            rows = (typeset.text(equation, "~" if heading == _EXPANSION else "=") for equation in section)
            parts.append("\n  ".join([heading.replace("$", ""), *rows]))
        parts += ["\n".join(note.replace("$", "") for note in self.notes), str(self.otherwise or self.solved or "")]
        return "\n\n".join(part for part in parts if part)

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
