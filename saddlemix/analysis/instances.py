"""A theory in numbers with its inputs, which are exact and can be had in any kind of number."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import unknown_name
from saddlemix.halves import Given
from saddlemix.problem.formula import VARIABLES
from saddlemix.solve.own import Points
from saddlemix.solve.scalar.polish import Precise
from saddlemix.solve.scalar.saddle import PARAMETER, Saddle, Side
from saddlemix.specialise.derivation import load
from saddlemix.specialise.printer import Printer
from saddlemix.theories import numbers
from saddlemix.theories.case import Case

MOST_SITES = 2000  # on series with many digits

Lift = Callable[[Any], Any]  # from an array of fractions to one of some kind of number
Named = Mapping[str, Callable[[], Any]]  # numbers that are worked out on request


def by_entry(found: Given, _: Given) -> dict[str, Callable[[], Any]]:
    """Each entry of these results under a name such as `m[0]`. The only entry of an array has its bare name too."""
    named: dict[str, Callable[[], Any]] = {}
    for name, value in found.items():
        array = np.atleast_1d(value)[..., 0]
        entries = {name + "".join(f"[{n}]" for n in place): array[place] for place in np.ndindex(array.shape)}
        entries |= {name: array.flat[0]} if array.size == 1 else {}
        named |= {entry: (lambda value=value: value) for entry, value in entries.items()}
    return named


@dataclass(frozen=True)
class Instance:
    """`point` has the value of each named number: α, λ, the parameters, and any other that may vary."""

    case: Case
    point: Mapping[str, float]
    arrays: Callable[[Given, Lift], dict[str, Any]]  # the modules' inputs, from those numbers as arrays over points
    named: Callable[[Given, Given], Named] = by_entry  # from the results, and the inputs with the modules' library
    symbols: Mapping[str, str] = field(default_factory=dict)  # the numbers that closed forms keep, with their names

    def at(self, **values: float) -> Instance:
        point = {**self.point, **values}
        params = {name: point.get(name, value) for name, value in self.case.params.items()}
        return replace(self, point=point, case=self.case if params == self.case.params else self.case.at(params))

    def points(self, values: Mapping[str, Array]) -> Points:
        count = max(map(np.size, values.values()), default=1)
        columns = {name: np.full(count, value, dtype=float) for name, value in {**self.point, **values}.items()}
        with np.errstate(invalid="ignore"):  # at a limit, only their shapes are of use
            data = {name: array.astype(float) for name, array in self.arrays(columns, _floats).items()}
        return Points.on(data, self._axes, count)

    def roots(self, values: Mapping[str, Array]) -> Array:
        """The unknowns at these points, in rows. They are NaN where there is no root."""
        points = self.points(values)
        found = points.gathered(numbers.solve(self.case, points, np.arange(points.count)), "nan")
        return np.vstack([found[name].reshape(points.count, -1).T for name in self.layout.unknowns.rows])

    @cached_property
    def layout(self) -> Saddle:
        """For its unknowns alone."""
        return self.points({}).system(*numbers.sides(self.case), np.arange(1))

    def precise(self, values: Given, lift: Lift, library: Given, printer: Printer) -> Precise:
        """The equations on the numbers that `library` takes, with `values` in the place of the point's."""
        given = {name: lift(np.array([meant(value)])) for name, value in self.point.items() if name not in values}
        data = self.arrays(given | {name: np.array([value]) for name, value in values.items()}, lift)
        data |= {name: lift(np.frompyfunc(int, 1, 1)(array)) for name, array in self._identities.items()}
        params = {name: lift(np.array([meant(value)])) for name, value in self.case.params.items()}
        loss, penalty = (Side(load(numbers.source(self.case, r, printer), r, library), params) for r in VARIABLES)
        return Precise(self.layout, loss, penalty, data)

    def observables(self, found: Given, equations: Precise, library: Given) -> Named:
        return self.named({n: v for n, v in found.items() if n not in equations.data}, {**library, **equations.data})

    @property
    def with_a_unit(self) -> set[str]:
        """The results that depend on the size of the weights."""
        return {*self.layout.unknowns.rows, *self.layout.conjugates.rows, "bias", "free_energy"}

    @cached_property
    def sizes(self) -> Mapping[str, int]:
        return self.points({}).sizes

    @property
    def sites(self) -> int:
        return max(self.sizes.values(), default=1)

    @property
    def has_digits(self) -> bool:
        return self.sites <= MOST_SITES

    @property
    def site_letters(self) -> list[str]:
        """The index of each half's sites. It is empty unless the half does no more with it than sum over it once."""
        energy, found = self.case.energy, list[str]()
        halves = [side.module.AXES for side in numbers.sides(self.case)]
        for role, other in zip(VARIABLES, halves[::-1], strict=True):
            first, *more = (term.site for term in energy.terms if energy.role_of(term) == role)
            letter, code = first.name[0] if first is not None and not more else "", numbers.source(self.case, role)
            shared = [*other.values(), *(self._axes.get(name, "") for name in self.layout.unknowns.rows)]
            is_paired = re.search(rf'einsum\("[^"]*{letter.upper()}|identity_{letter}', code)
            found.append("" if is_paired or any(letter in axes for axes in shared) else letter)
        return found

    @cached_property
    def _axes(self) -> dict[str, str]:
        return numbers.axes(self.case)

    @property
    def _identities(self) -> dict[str, Array]:
        is_used = any("identity_" in numbers.source(self.case, role) for role in VARIABLES)
        return {name: array for name, array in self.layout.data.items() if name.startswith("identity_") and is_used}


def theory_instance(case: Case, points: Points) -> Instance:
    """At the one point of `points`. Every input that is one number may vary."""
    keys = {name.removeprefix(PARAMETER): name for name, array in reversed([*points.data.items()]) if array.ndim == 1}
    fixed = {n: fractions(a) for n, a in points.data.items() if n not in keys.values() and not n.startswith("identity")}

    def arrays(values: Given, lift: Lift) -> dict[str, Any]:
        return {name: lift(array) for name, array in fixed.items()} | {key: values[name] for name, key in keys.items()}

    point = {name: float(points.data[key][0]) for name, key in keys.items()}
    return Instance(case, point, arrays, symbols={name: name for name in point})


def looked_up(named: Named, observable: str) -> Any:
    if observable not in named:
        raise unknown_name("observable", observable, [*named][:40])
    return named[observable]()


def meant(value: float) -> Fraction:
    """A float as the number that was meant: 0.1 is 1/10, and 1/3 is a third."""
    simple = Fraction(value).limit_denominator(10**6)
    # A large decimal has fractions that are closer to its double than it is.
    is_fraction = abs(simple - Fraction(value)) <= 5e-16 * abs(value) and float(f"{value:.14g}") != value
    return simple if is_fraction else Fraction(repr(float(value)))


def fractions(array: Any) -> Any:
    return np.asarray(np.frompyfunc(meant, 1, 1)(array), dtype=object)


def _floats(array: Any) -> Array:
    return np.asarray(array, dtype=float)
