"""The cross-checks of a user's own free energy, at one point. They hold for any theory, so they know no model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from saddlemix.arrays import Array, real_array
from saddlemix.checks.case import AGREEMENT
from saddlemix.checks.printed import SCATTER
from saddlemix.checks.report import Comparison, Finding, Report, Skipped, report
from saddlemix.derive.indices import name_of
from saddlemix.errors import InputError
from saddlemix.halves import Given
from saddlemix.numerics.stacks import symmetric
from saddlemix.results.named import NamedResults
from saddlemix.solve.own import Points
from saddlemix.solve.scalar.saddle import PARAMETER
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.objectives import algebra_of
from saddlemix.theories import matrices, numbers
from saddlemix.theories.case import Case
from saddlemix.witnesses.printed.evaluation import Scope
from saddlemix.witnesses.printed.latex import read_latex
from saddlemix.witnesses.printed.text import read_text
from saddlemix.witnesses.printed.tree import Line, Name, Unreadable

_STEP = 1e-5  # of a finite difference, relative
_DIFFERENCES = 1e-5  # the error that it may have, relative
_SAMPLED = 5e-3
_LEVEL = 4  # of a quadrature
_VANISHED = 1e-12  # a variance
_UNKNOWN = "A theory may hold functions that the reader of printed equations does not know: {}."


def check_theory(
    case: Case,
    points: Points,
    inputs: Mapping[str, ArrayLike],
    solve: Callable[..., NamedResults],
    equations: Equations,
) -> Report:
    arrays = {name: real_array(name, value) for name, value in inputs.items()}
    if not arrays.get("lam", 1):
        raise InputError("A check takes no limit: it needs a positive lam.")
    root, point = solve(**inputs), ", ".join(f"{name}={value:g}" for name, value in arrays.items() if not value.ndim)
    with np.errstate(all="ignore"):  # the far nodes of a quadrature overflow, and weigh 0
        kind = _InMatrices if algebra_of(case.given) == "matrices" else _InNumbers
        return report(f"The theory at {point}", _CHECKS, kind(case, points, root, arrays, solve, equations))


@dataclass
class _Point(ABC):
    case: Case
    points: Points
    root: NamedResults
    inputs: Mapping[str, Array]
    solve: Callable[..., NamedResults]
    equations: Equations

    def __post_init__(self) -> None:
        if any(np.abs(self.root[name]).max() < _VANISHED for name in self.case.energy.positive):
            raise InputError(
                "The weights vanish at this point, where the free energy has no derivative. Check another."
            )

    @property
    def sampling(self) -> float:
        """The relative error that a sampled quadrature may leave in a derivative."""
        return _SAMPLED if self.root.get("accuracy", 0) else 0.0

    @property
    def halves(self) -> list[list[str]]:
        """The variables of each."""
        return [[*map(name_of, side)] for side in (self.case.energy.order_parameters, self.case.energy.conjugates)]

    @property
    @abstractmethod
    def given(self) -> Given:
        """The inputs and the root, as the modules take them."""

    @abstractmethod
    def free_energy(self, given: Given) -> float: ...

    @abstractmethod
    def results(self, half: int, given: Given, changes: Given) -> tuple[Array, Array]:
        """A half's results, and their derivative along these changes in its variables."""

    @abstractmethod
    def scope(self, lines: list[Line]) -> Scope:
        """Printed lines, at the root."""

    def directions(self, name: str) -> Iterator[tuple[str, Array, float]]:
        """For each entry of a variable: its name, a unit change in it, and its size."""
        value = self.given[name]
        for place in np.ndindex(value.shape):
            change = np.zeros(value.shape)
            change[place] = 1
            yield (
                name + "".join(f"[{n}]" for n in place[:-1]),
                change,
                abs(float(value[place])) + self._least_size(name),
            )

    def slope(self, function: Callable[[Given], Array | float], name: str, change: Array, size: float) -> Array:
        above, below = (
            function({**self.given, name: self.given[name] + sign * _STEP * size * change}) for sign in (1, -1)
        )
        return np.asarray(np.subtract(above, below) / (2 * _STEP * size))

    def _least_size(self, name: str) -> float:
        """A signed variable may be 0, so the spread of its half's field sets its scale."""
        unknowns, positive = self.halves[0], self.case.energy.positive
        variance = next(place for place, one in enumerate(unknowns) if one in positive)
        for names in self.halves:
            if name in names and unknowns[names.index(name)] not in positive:
                return 0.1 * float(np.sqrt(np.abs(self.root[names[variance]]).max()))
        return 0.0


class _InNumbers(_Point):
    @cached_property
    def given(self) -> Given:
        return {
            **self.points.data,
            **{name: np.asarray(self.root[name])[..., None] for half in self.halves for name in half},
        }

    def free_energy(self, given: Given) -> float:
        parts = (side.module.observables(given, side.values(given), _LEVEL) for side in numbers.sides(self.case))
        return float(sum(np.asarray(part["free_energy"]).item() for part in parts))

    def results(self, half: int, given: Given, changes: Given) -> tuple[Array, Array]:
        side = numbers.sides(self.case)[half]
        values, matrix = side.module.equations(given, side.values(given), _LEVEL)
        return values[:, 0], matrix[..., 0] @ np.hstack(
            [changes.get(name, 0 * given[name]).ravel() for name in self.halves[half]]
        )

    def scope(self, lines: list[Line]) -> Scope:
        defined = {line.left.name for line in lines if isinstance(line.left, Name)} - {*self.halves[0]}
        unknowns = {name: np.asarray(self.root[name]) for half in self.halves for name in half if name not in defined}
        return Scope(
            lines, {**self.inputs, **self.equations.values, **unknowns}, dict.fromkeys(("xi", "xi0", "eta", "eta0"), 1)
        )


class _InMatrices(_Point):
    @cached_property
    def _system(self) -> matrices.System:
        return matrices.System(self.case, self.points, np.arange(1))

    @cached_property
    def _state(self) -> tuple[Given, int]:
        ((_, given, level),) = self._system.roots()
        return given, level

    @property
    def given(self) -> Given:
        return self._state[0]

    def free_energy(self, given: Given) -> float:
        halves = self._system.saddle.loss, self._system.saddle.penalty
        return float(sum(half.equations(given, self._state[1])["free_energy"].item() for half in halves))

    def results(self, half: int, given: Given, changes: Given) -> tuple[Array, Array]:
        moves = {f"d{name}": changes.get(name, 0 * given[name])[None] for name in self.halves[half]}
        found = (self._system.saddle.loss, self._system.saddle.penalty)[half].linearised(
            {**given, **moves}, self._state[1]
        )
        names = [name for name in found if f"d{name}" in found]
        values, slopes = (np.hstack([np.ravel(found[prefix + name]) for name in names]) for prefix in ("", "d"))
        return values, slopes

    def directions(self, name: str) -> Iterator[tuple[str, Array, float]]:
        """One for each variable, along the variable itself and a little off it."""
        value = self.given[name]
        change = value + 0.1 * np.abs(value).max() * np.random.default_rng(0).normal(size=value.shape)
        change = (
            symmetric(change)
            if np.array_equal(value.shape[-2:], value.shape[:-3:-1]) and np.allclose(value, value.mT)
            else change
        )
        size = float(np.abs(value).max()) + self._least_size(name)
        yield name, change / (np.abs(change).max() or 1) + (not change.any()), size

    def scope(self, lines: list[Line]) -> Scope:
        basis = self._system.basis
        seen, size = basis @ basis.T, len(basis)

        def projected(value: Array) -> Array:
            if value.shape[-2:-1] != (size,):
                return value
            return np.asarray(seen @ value @ seen if value.shape[-1] == size else seen @ value)

        unknowns = {name: np.asarray(self.root[name]) for name in self.halves[0]}
        given = {
            "P": seen,
            "P0": seen,
            "R": np.array(basis.shape[1]),
            **self.inputs,
            **self.equations.values,
            **unknowns,
        }
        return Scope(lines, given, {"xi": size, "eta": size}, projected)


def gradient(point: _Point) -> Iterator[Finding]:
    """The root is a stationary point of the free energy."""
    scale = 1 + abs(float(point.root["free_energy"]))
    for name in (*point.halves[0], *point.halves[1]):
        for entry, change, size in point.directions(name):
            slope = float(point.slope(point.free_energy, name, change, size))
            yield Comparison(f"df/d{entry}", slope, 0.0, (_DIFFERENCES + point.sampling) * scale / size)


def jacobian(point: _Point) -> Iterator[Finding]:
    """For each variable, the entry of its column that differs most from finite differences."""
    for half, names in enumerate(point.halves):
        for name in names:
            for entry, change, size in point.directions(name):
                values, column = point.results(half, point.given, {name: change})
                slope = point.slope(partial(_values, point, half), name, change, size)
                worst, scale = np.abs(column - slope).argmax(), np.abs(slope).max() + np.abs(values).max() / size
                yield Comparison(f"by {entry}", float(column[worst]), float(slope[worst]), float(_DIFFERENCES * scale))


def _values(point: _Point, half: int, given: Given) -> Array:
    return point.results(half, given, {})[0]


def envelope(point: _Point) -> Iterator[Finding]:
    """At a stationary point, the free energy changes with an input as if the order parameters stood still."""
    for name, value in point.inputs.items():
        key = name if name in point.points.data else PARAMETER + name
        if value.ndim or not value or (key != name and isinstance(point, _InMatrices)):
            continue
        size, step = abs(float(value)), max(_STEP, 5 * point.sampling)
        partial_slope = float(point.slope(point.free_energy, key, np.ones(1), size))
        below, above = point.solve(**{**point.inputs, name: value + step * size * np.array([-1, 1])})["free_energy"]
        allowed = (_DIFFERENCES + point.sampling) * (1 + abs(above)) / size
        yield Comparison(f"df/d{name}", float(above - below) / (2 * step * size), partial_slope, float(allowed))


def printed_equations(point: _Point) -> Iterator[Finding]:
    """Each equation and observable of the text and the LaTeX, read back and evaluated at the root."""
    for form, read, text in (("text", read_text, str(point.equations)), ("LaTeX", read_latex, point.equations.latex())):
        try:
            scope = point.scope(read(text)[0])
        except Unreadable as fault:
            yield Skipped(_UNKNOWN.format(fault), form)
            continue
        results = [line for name, line in scope.definitions.items() if name == "f" or name in point.root]
        for line in (*scope.claims, *results):
            quantity = f"{form}: {line.left.name if isinstance(line.left, Name) else 'a condition'}"
            try:
                yield _compared(quantity, scope, line, point)
            except Unreadable as fault:
                yield Skipped(_UNKNOWN.format(fault), quantity)


def _compared(quantity: str, scope: Scope, line: Line, point: _Point) -> Comparison:
    """The entry that differs most, between a claim's two sides or between a definition and the solver's result."""
    copies, reference = scope.value(line.right), scope.value(line.left)
    if isinstance(line.left, Name) and line not in scope.claims:
        result = np.asarray(point.root["free_energy" if line.left.name == "f" else line.left.name])
        reference = result.reshape(reference.shape[1:]) if result.ndim else result
    copies, reference = (scope.confined(side) if point.sampling else side for side in (copies, reference))
    errors = copies - reference
    worst = np.abs(errors.mean(axis=0)).argmax()
    value = np.broadcast_to(copies, errors.shape).mean(axis=0).flat[worst]
    allowed = (AGREEMENT + point.sampling) * (float(np.max(scope.size(line.right))) or 1) + SCATTER * errors.std(
        axis=0
    ).max()
    return Comparison(quantity, value, value - errors.mean(axis=0).flat[worst], allowed)


_CHECKS: dict[str, Callable[[_Point], Iterator[Finding]]] = {
    "gradient": gradient,
    "Jacobian": jacobian,
    "free energy": envelope,
    "printed equations": printed_equations,
}
