"""The root of equations in matrices, order by order.

The unknowns are the conjugates and the bias, each in the power of ε that it goes as. Q and V then have the rank that
they should. Every term is a linear solve with the Jacobian at ε = 0, which the same equations apply to a direction.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, pairwise
from math import inf, lcm
from operator import sub
from typing import Any

import numpy as np

from saddlemix.analysis.jets import Jets
from saddlemix.analysis.leading import LOGARITHMS, UNREACHED, Approach, simple_power
from saddlemix.analysis.matrices.equations import Halves, MatrixEquations
from saddlemix.analysis.matrices.means import FirstOrderOnly
from saddlemix.analysis.matrices.stacks import Stacks
from saddlemix.arrays import Array
from saddlemix.errors import ConvergenceError
from saddlemix.halves import Given
from saddlemix.numerics.joining import summed
from saddlemix.numerics.laurent import FinerPowers, Laurent, NoSeries
from saddlemix.solve.many_class.saddle import new_values
from saddlemix.solve.many_class.stacking import PADDING

_RUNGS = np.array([1e-6, 1e-7])
_MOST_STEPS = 30
_SETTLED = 1e-11  # a relative step
_AGREEMENT = 3e-7  # between two quadratures. The error of the finer is about its square.
_ROUNDING = 1e-10  # of a term, beside the greatest


@dataclass(frozen=True)
class Leading:
    """The unknowns, as a flat array in their units."""

    powers: Mapping[str, Fraction]
    terms: Mapping[str, Array]  # rough
    units: Mapping[str, float]

    @cached_property
    def places(self) -> dict[str, slice]:
        ends = pairwise(accumulate((term.size for term in self.terms.values()), initial=0))
        return {name: slice(*pair) for name, pair in zip(self.terms, ends, strict=True)}

    def part(self, name: str, flat: Array) -> Array:
        return flat[self.places[name]].reshape(self.terms[name].shape) * self.units[name]


def terms_of(
    equations: MatrixEquations, approach: Approach, wanted: Callable[[Halves, Given], Laurent], order: int
) -> tuple[dict[Fraction, float], bool]:
    """The series of a number, by the powers of ε. Also whether terms below any power are left out."""
    leading = _leading(equations, approach)
    denominator = lcm(*(power.denominator for power in leading.powers.values()))
    while denominator <= 4:
        try:
            with np.errstate(all="ignore"):
                return _refined(_Root(equations, approach, leading, denominator, order), wanted)
        except FinerPowers as needed:
            denominator *= needed.args[0]
    raise NoSeries("its powers are no simple fractions")


def _refined(root: _Root, wanted: Callable[[Halves, Given], Laurent]) -> tuple[dict[Fraction, float], bool]:
    before, last = None, root.order * root.denominator
    for level in range(root.equations.finest_level + 1):
        series = wanted(root.halves, root.results(root.series(level), level))
        powers = range(min(series.low, 0), last + 1)
        found = np.array([series.at(n) or 0.0 for n in powers])
        sizes = np.maximum.accumulate(np.abs(found))
        if not root.equations.finest_level or (
            before is not None and np.abs(found - before).max() <= _AGREEMENT * sizes[-1]
        ):
            found[np.abs(found) < _ROUNDING * np.maximum(sizes, 1e-3 * sizes[-1])] = 0
            first = min(0, *(n for n, term in zip(powers, found, strict=True) if term), 0)
            terms = {Fraction(n, root.denominator): float(found[n - powers[0]]) for n in range(first, last + 1)}
            return terms, root.jets.has_flat_terms
        before = found
    raise ConvergenceError("The series did not settle, as the scores are too wide for its quadrature.")


def _term(series: Laurent, n: int) -> Any:
    return 0 if (term := series.at(n)) is None else term


def _leading(equations: MatrixEquations, approach: Approach) -> Leading:
    """From the solver's roots on the way. They are only a start."""
    jets, bias = Jets(Stacks(1)), equations.layout.bias

    def conjugates(value: float) -> dict[str, Array]:
        at = {name: jets.lifted(stack) for name, stack in equations.unknowns(value).items()}
        if not all(np.isfinite(stack.at(0)).all() for stack in at.values()):
            raise ConvergenceError(UNREACHED)
        found = new_values(summed([term.equations(at, 0) for term in equations.halves(jets, jets.lifted(value)).loss]))
        kept = {name: series for name, series in found.items() if name != f"{bias}_condition"}
        return {name: series.at(0) for name, series in (kept | ({bias: at[bias]} if bias else {})).items()}

    is_limit = approach.at in (0, inf)
    with np.errstate(all="ignore"):
        *far, near = [*map(conjugates, approach.value(_RUNGS[0 if is_limit else 1 :]).tolist())]
    sizes = {name: np.abs(term).max() for name, term in near.items()}
    powers = dict.fromkeys(near, Fraction(0))
    for name in near.keys() - {bias} if is_limit else ():
        power = simple_power(np.log10(np.abs(far[0][name]).max() / sizes[name]), 1e-2, 2)
        if power is None:
            raise NoSeries(LOGARITHMS)
        powers[name] = power
    scales = {name: _RUNGS[1] ** float(power) for name, power in powers.items()}
    units = {name: 1.0 if name == bias else sizes[name] / scales[name] for name in near}
    return Leading(powers, {name: term / scales[name] for name, term in near.items()}, units)


@dataclass
class _Root:
    """In powers of t, where ε = t**denominator."""

    equations: MatrixEquations
    approach: Approach
    leading: Leading
    denominator: int
    order: int
    known: dict[int, Array] = field(default_factory=dict)  # the terms, on the last quadrature that gave them
    directions: list[Array] = field(default_factory=list)
    images: list[Array] = field(default_factory=list)  # of those, under the Jacobian. They are orthonormal.

    @cached_property
    def jets(self) -> Jets:
        return Jets(Stacks((self.order + 4) * self.denominator))

    @cached_property
    def halves(self) -> Halves:
        return self.equations.halves(self.jets, self.approach.series(self.jets.monomial(self.denominator)))

    def series(self, level: int) -> Laurent:
        def rule(n: int) -> Array:
            earlier = {k: found.at(k) for k in range(n)}
            term = self.known.get(n, 0 * self._start if n else self._start)
            for _ in range(_MOST_STEPS):
                step = self._solved(residual := self._residual({**earlier, n: term}, level, n))
                term, size = term - step, max(np.abs(term).max(), 1)
                if max(np.abs(step).max(), 1e-3 * np.abs(residual).max()) < _SETTLED * size:
                    self.known[n] = np.where(np.abs(term) < _SETTLED * size, 0, term)
                    return self.known[n]
            raise ConvergenceError("The terms of the series did not settle.")

        found = Laurent(self.jets.ring, 0, rule)
        return found

    def results(self, flat: Laurent, level: int) -> Given:
        """The unknowns, the order parameters and the observables."""
        given, forces = self._passed(flat, level)
        answer = summed([term.equations(given, level) for term in self.halves.penalty])
        at_sites = summed([term.site_observables(given, level) for term in (*self.halves.loss, *self.halves.penalty)])
        return {**forces, **answer, **at_sites, **given, "free_energy": forces["free_energy"] + answer["free_energy"]}

    def _passed(self, flat: Laurent, level: int) -> tuple[Given, Given]:
        """Through the penalty half, and then the loss half."""
        leading, layout = self.leading, self.equations.layout
        given = {name: self.jets.lifted(zeros) for name, zeros in layout.split(np.zeros((1, layout.size))).items()}
        for name, power in leading.powers.items():
            part = flat.mapped(lambda term, name=name: leading.part(name, term))  # type: ignore[misc]
            given[name] = part * self.jets.monomial(int(power * self.denominator))
        given |= new_values(summed([term.equations(given, level) for term in self.halves.penalty]))
        return given, summed([term.equations(given, level) for term in self.halves.loss])

    def _missed(self, terms: Mapping[int, Array], level: int) -> list[Laurent]:
        """What must vanish, for each unknown."""
        given, forces = self._passed(Laurent.of(self.jets.ring, terms), level)
        new = new_values(forces)
        return [new[name] - given[name] if name in new else new[f"{name}_condition"] for name in self.leading.terms]

    def _residual(self, terms: Mapping[int, Array], level: int, n: int) -> Array:
        parts = zip(self._missed(terms, level), self._rows, self.leading.terms.values(), strict=True)
        return np.concatenate([np.ravel(_term(row, n + power) / unit + 0 * like) for row, (power, unit), like in parts])

    @cached_property
    def _rows(self) -> list[tuple[int, float]]:
        """The power at which each equation first feels the unknowns, and how strongly."""
        push = np.random.default_rng(0).normal(size=len(self._start))
        changes = map(sub, self._missed({0: self._base, 1: push}, 0), self._missed({0: self._base}, 0), strict=True)
        rows = [(lead - 1, np.abs(change.at(lead)).max()) for change in changes if (lead := change.lead()) is not None]
        if len(rows) < len(self.leading.terms):
            raise NoSeries("only Gaussian tails fix the bias, and they are smaller than any power")
        return rows

    @cached_property
    def _start(self) -> Array:
        return np.concatenate([np.ravel(term / self.leading.units[name]) for name, term in self.leading.terms.items()])

    @cached_property
    def _base(self) -> Array:
        """Where the Jacobian is taken. A singular Q has no derivative of its root, so its conjugate is padded."""
        base, name = self._start.copy(), f"{self.equations.layout.variance}_hat"
        like = self.leading.terms[name]
        base[self.leading.places[name]] += PADDING * np.broadcast_to(np.eye(like.shape[-1]), like.shape).ravel()
        return base

    @cached_property
    def _drift(self) -> Array:
        return self._residual({0: self._base}, 0, 1)

    def _solved(self, right: Array) -> Array:
        """By conjugate residuals. The directions are kept, so later solves need few more."""
        found, left = 0 * right, right.copy()
        for number in range(len(right) + 1):
            if number == len(self.images):
                if np.linalg.norm(left) <= 1e-5 * np.linalg.norm(right) or np.abs(left).max() < 1e-15:
                    break
                direction = left / np.linalg.norm(left)
                image = self._residual({0: self._base, 1: direction}, 0, 1) - self._drift
                for old, old_image in zip(self.directions, self.images, strict=True):
                    direction, image = direction - (share := image @ old_image) * old, image - share * old_image
                if (size := np.linalg.norm(image)) < 1e-7:
                    raise FirstOrderOnly
                self.directions.append(direction / size)
                self.images.append(image / size)
            share = left @ self.images[number]
            found, left = found + share * self.directions[number], left - share * self.images[number]
        return found
