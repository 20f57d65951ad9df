"""The cross-checks of a user's own free energy, at one point. They hold for any theory, so they know no model."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.checks.case import AGREEMENT
from saddlemix.checks.printed import SCATTER
from saddlemix.checks.report import Comparison, Finding, Skipped
from saddlemix.errors import InputError
from saddlemix.halves import Given
from saddlemix.results.named import NamedResults
from saddlemix.solve.scalar.saddle import PARAMETER, Saddle, Side
from saddlemix.specialise.equations import Equations
from saddlemix.witnesses.printed.evaluation import Scope
from saddlemix.witnesses.printed.latex import read_latex
from saddlemix.witnesses.printed.text import read_text
from saddlemix.witnesses.printed.tree import Line, Name, Unreadable

_STEP = 1e-5  # of a finite difference, relative
_DIFFERENCES = 1e-5  # the error that it may have, relative
_LEVEL = 4  # of a quadrature
_VANISHED = 1e-12  # a variance
_UNKNOWN = "A theory may hold functions that the reader of printed equations does not know: {}."


@dataclass(frozen=True)
class TheoryCase:
    system: Saddle  # at this point alone
    root: NamedResults
    inputs: Mapping[str, Array]
    solve: Callable[..., NamedResults]
    equations: Equations

    @property
    def given(self) -> dict[str, Array]:
        names = (*self.system.unknowns.rows, *self.system.conjugates.rows)
        return {**self.system.data, **{name: np.asarray(self.root[name])[..., None] for name in names}}

    def __post_init__(self) -> None:
        if any(np.min(self.root[name]) < _VANISHED for name in self.system.loss.module.POSITIVE):
            raise InputError(
                "The weights vanish at this point, where the free energy has no derivative. Check another."
            )

    def free_energy(self, given: Given) -> float:
        sides = (self.system.loss, self.system.penalty)
        return sum(
            np.asarray(s.module.observables(given, s.values(given), _LEVEL)["free_energy"]).item() for s in sides
        )

    def slopes(self, function: Callable[[Given], Array | float], name: str) -> Iterator[tuple[str, Array, float]]:
        """For each entry of a variable: its name, the function's derivative by it, and its size."""
        given = self.given
        for place in np.ndindex(given[name].shape):
            change = np.zeros(given[name].shape)
            size = abs(float(given[name][place])) + self._least_size(name)
            change[place] = _STEP * size
            above, below = (function(given | {name: given[name] + sign * change}) for sign in (1, -1))
            yield name + "".join(f"[{n}]" for n in place[:-1]), np.subtract(above, below) / (2 * _STEP * size), size

    def _least_size(self, name: str) -> float:
        """A signed variable may be 0, so the spread of its half's field sets its scale."""
        unknowns, positive = self.system.loss.module.VARIABLES, self.system.loss.module.POSITIVE
        for names in (unknowns, self.system.penalty.module.VARIABLES):
            if name in names and unknowns[names.index(name)] not in positive:
                return 0.1 * float(np.sqrt(np.max(self.root[names[unknowns.index(positive[0])]])))
        return 0.0


def gradient(case: TheoryCase) -> Iterator[Finding]:
    """The root is a stationary point of the free energy."""
    scale = 1 + abs(float(case.root["free_energy"]))
    for name in (*case.system.unknowns.rows, *case.system.conjugates.rows):
        for entry, slope, size in case.slopes(case.free_energy, name):
            yield Comparison(f"df/d{entry}", float(slope), 0.0, _DIFFERENCES * scale / size)


def jacobian(case: TheoryCase) -> Iterator[Finding]:
    """For each variable, the entry of its column that differs most from finite differences."""
    for side in (case.system.loss, case.system.penalty):
        yield from _columns(case, side)


def _columns(case: TheoryCase, side: Side) -> Iterator[Finding]:
    def results(given: Given) -> Array:
        return side.module.equations(given, side.values(given), _LEVEL).values[:, 0]

    values, matrix = side.module.equations(case.given, side.values(case.given), _LEVEL)
    slopes = [found for name in side.module.VARIABLES for found in case.slopes(results, name)]
    for (entry, slope, size), column in zip(slopes, matrix[..., 0].T, strict=True):
        worst, scale = np.abs(column - slope).argmax(), np.abs(slope).max() + np.abs(values).max() / size
        yield Comparison(f"by {entry}", float(column[worst]), float(slope[worst]), float(_DIFFERENCES * scale))


def envelope(case: TheoryCase) -> Iterator[Finding]:
    """At a stationary point, the free energy changes with an input as if the order parameters stood still."""
    for name, value in case.inputs.items():
        if value.ndim or not value:
            continue
        ((_, partial, size),) = case.slopes(case.free_energy, name if name in case.system.data else PARAMETER + name)
        below, above = case.solve(**{**case.inputs, name: value + _STEP * size * np.array([-1, 1])})["free_energy"]
        allowed = _DIFFERENCES * (1 + abs(above)) / size
        yield Comparison(f"df/d{name}", float(above - below) / (2 * _STEP * size), float(partial), float(allowed))


def printed_equations(case: TheoryCase) -> Iterator[Finding]:
    """Each equation and observable of the text and the LaTeX, read back and evaluated at the root."""
    unknowns = {name: np.asarray(case.root[name]) for name in case.system.unknowns.rows}
    given = {**case.inputs, **case.equations.values, **unknowns}
    for form, read, text in (("text", read_text, str(case.equations)), ("LaTeX", read_latex, case.equations.latex())):
        try:
            scope = Scope(read(text)[0], given, {})
        except Unreadable as fault:
            yield Skipped(_UNKNOWN.format(fault), form)
            continue
        results = [line for name, line in scope.definitions.items() if name == "f" or name in case.root]
        for line in (*scope.claims, *results):
            quantity = f"{form}: {line.left.name if isinstance(line.left, Name) else 'a condition'}"
            try:
                yield _compared(quantity, scope, line, case.root)
            except Unreadable as fault:
                yield Skipped(_UNKNOWN.format(fault), quantity)


def _compared(quantity: str, scope: Scope, line: Line, root: NamedResults) -> Comparison:
    """The entry that differs most, between a claim's two sides or between a definition and the solver's result."""
    copies, reference = scope.value(line.right), scope.value(line.left)
    if isinstance(line.left, Name) and line not in scope.claims:
        result = np.asarray(root["free_energy" if line.left.name == "f" else line.left.name])
        reference = result.reshape(reference.shape[1:]) if result.ndim else result
    errors = copies - reference
    worst = np.abs(errors.mean(axis=0)).argmax()
    value = np.broadcast_to(copies, errors.shape).mean(axis=0).flat[worst]
    allowed = AGREEMENT * (float(np.max(scope.size(line.right))) or 1) + SCATTER * errors.std(axis=0).max()
    return Comparison(quantity, value, value - errors.mean(axis=0).flat[worst], allowed)


THEORY_CHECKS: dict[str, Callable[[TheoryCase], Iterator[Finding]]] = {
    "gradient": gradient,
    "Jacobian": jacobian,
    "free energy": envelope,
    "printed equations": printed_equations,
}
