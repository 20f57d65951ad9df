"""An observable in powers of a quantity, about a limit or an ordinary point."""

from contextlib import suppress
from fractions import Fraction
from math import gcd, inf, lcm
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from saddlemix.analysis.closed import Closed, closed_form
from saddlemix.analysis.digits import limit_of, of_diverging_margins
from saddlemix.analysis.expansion import Expansion, expanded
from saddlemix.analysis.gradients import gradient
from saddlemix.analysis.instances import Instance
from saddlemix.analysis.leading import LOGARITHMS, UNREACHED, VANISHING, Approach, simple_power, start_of
from saddlemix.analysis.matrices.closed import closed_series
from saddlemix.analysis.matrices.equations import Halves, OfModel
from saddlemix.analysis.matrices.means import FirstOrderOnly
from saddlemix.analysis.matrices.root import terms_of
from saddlemix.analysis.subjects import Subject
from saddlemix.arrays import Array, real_array, whole_number
from saddlemix.errors import ConvergenceError, InputError
from saddlemix.halves import Given
from saddlemix.numerics.laurent import Laurent, NoSeries
from saddlemix.specialise.series import Series

MOST_ORDER = 6
_NEAR = 3e-4  # the least distance from a limit at which a gradient is taken
_FLAT = "Terms that are smaller than any power are left out."
_BESIDE = 1e-6  # the distance from `at` at which the pieces of a function, and the branch of a limit, are taken
_METHOD = (
    "The equations F(x, $epsilon$) = 0 were solved order by order: each term of the unknowns x is minus the inverse "
    "Jacobian times what the earlier terms leave of F."
)


def series(subject: Subject, observable: str, quantity: str, at: float, order: int) -> Series:
    subject.check_one_point("series")
    allowed, place = subject.range(quantity), real_array("at", at, allow_inf=True)
    if place.ndim or not allowed.lowest <= place <= allowed.highest or place == -inf:
        raise InputError(f"at must be one number from {allowed.lowest:g} to {allowed.highest:g}, for {quantity}.")
    if whole_number("order", order, 0) > MOST_ORDER:
        raise InputError(f"order is at most {MOST_ORDER}, not {order}.")
    approach = Approach(float(place), -1 if place == allowed.highest < inf else 1)
    beside = float(approach.value(np.array(_BESIDE)))
    nearby = subject.solve(subject.rows, {quantity: np.array([beside])})
    try:
        if (instance := subject.series_instance({quantity: beside})) is None:
            with suppress(FirstOrderOnly):
                return _in_matrices(subject, nearby, observable, quantity, approach, order)
            return _first_order(subject, nearby, observable, quantity, approach, order)
        if any(np.isinf(subject.values(nearby, name)).any() for name in instance.layout.loss.module.POSITIVE[:1]):
            instance = of_diverging_margins(instance, observable)
        return _order_by_order(instance, observable, quantity, approach, order)
    except NoSeries as cause:
        raise InputError(f"{observable} has no power series about {quantity}={approach.at:g}: {cause}.") from None


def _order_by_order(instance: Instance, observable: str, quantity: str, approach: Approach, order: int) -> Series:
    def wanted(expansion: Expansion) -> list[Laurent]:
        return [expansion.observed(observable)]

    start = start_of(instance, quantity, approach, order)
    root = expanded(instance, start, wanted, order)
    last, speed = order * root.denominator, max(one.power for one in start.path.values())
    with np.errstate(all="ignore"):
        found = root.observed(observable)
        first = min(found.lead(last + 1) or 0, 0)
        terms = {n: float(found.at(n) or 0) for n in range(first, last + 1)}
    if speed > 1 and limit_of({n: v for n, v in instance.point.items() if n != quantity}) and first * 2 < -speed:
        raise NoSeries("it is infinite there")
    closed, step = closed_form(root, observable, last), gcd(root.denominator, *(n for n in terms if terms[n]))
    kept = [n for n in terms if n % step == 0]
    unknowns = {
        name + f"[{place}]" * (np.size(rows) > 1): {
            Fraction(n, root.denominator): float(c) for n, c in own.items() if c
        }
        for name, rows in ((n, np.arange(len(root.unknowns))[r]) for n, r in instance.layout.unknowns.rows.items())
        for place, own in enumerate(root.unknowns[row] for row in np.atleast_1d(rows))
    }
    return Series(
        observable,
        quantity,
        approach.at,
        approach.side,
        {Fraction(n, root.denominator): terms[n] for n in kept},
        {Fraction(n, root.denominator): term for n, term in closed.terms.items() if n in kept},
        closed.values,
        closed.roots,
        unknowns,
        (_METHOD, *[_FLAT] * root.jets.has_flat_terms),
    )


def _in_matrices(
    subject: Subject, nearby: Any, observable: str, quantity: str, approach: Approach, order: int
) -> Series:
    subject.column(nearby, observable)  # it must be one number
    equations, name = subject.matrix_equations(quantity), subject.array_name(observable)
    point = {other: float(values[0]) for other, values in subject.point.items()}
    if (
        equations is None
        or inf in point.values()
        or (point.get("lam") == 0 and np.isinf(subject.values(nearby, "V")).any())
    ):
        raise FirstOrderOnly

    def picked(array: Array) -> float:
        return float(subject.column(subject.holding(nearby, name, array), observable)[0])

    def wanted(halves: Halves, found: Given) -> Laurent:
        if (whole := halves.observed(found, name)) is None:
            raise FirstOrderOnly
        return whole.mapped(picked)

    terms, has_flat_terms = terms_of(equations, approach, wanted, order)
    closed, denominator = Closed({}, {}, {}), lcm(*(power.denominator for power in terms))
    if isinstance(equations, OfModel):
        like = subject.values(nearby, name)
        place = int(picked(np.reshape(np.arange(like.size, dtype=float), like.shape)))
        closed = closed_series(equations.problem, equations.point, (quantity, approach), (name, place), terms)
    step = Fraction(1, lcm(*(power.denominator for power, term in terms.items() if term)))
    terms, notes = (
        {power: term for power, term in terms.items() if not power % step},
        (_METHOD, *[_FLAT] * has_flat_terms),
    )
    exact = {power: term for n, term in closed.terms.items() if (power := Fraction(n, denominator)) in terms}
    return Series(observable, quantity, approach.at, approach.side, terms, exact, closed.values, notes=notes)


def _first_order(
    subject: Subject, nearby: Any, observable: str, quantity: str, approach: Approach, order: int
) -> Series:
    """Where the means are sampled, their noise would swamp a second term. The first is the gradient."""
    if order > 1:
        raise InputError("With many outputs or dense covariances, this series goes to the first order. Give order=1.")
    is_ordinary = approach.at not in (0, inf) or (
        approach.at == 0 and quantity not in ("alpha", "lam") and subject.range(quantity).holds(0)
    )
    unit = 1 if is_ordinary else _unit(subject, observable, quantity, approach)

    def derived(distance: float) -> tuple[float, float]:
        """The observable and its slope, at this value of the series' variable."""
        moved = subject.moved({quantity: (place := approach.value(np.array([distance**unit])))})
        found = moved.solve(moved.rows, {})
        slope = gradient(moved, found, observable, quantity).item() if order or distance else 0.0
        slope *= (-(place[0] ** 2) if approach.at == inf else approach.side) * unit * distance ** (unit - 1)
        return moved.column(found, observable)[0], slope

    # Extrapolation would magnify the noise of sampled means.
    distances = np.zeros(1) if is_ordinary else _NEAR * np.arange(1, 2 if subject.accuracy(nearby) else 5)
    values, slopes = np.transpose([*map(derived, distances.tolist())])
    slope = Polynomial.fit(distances, slopes, len(distances) - 1, domain=[0, 4 * _NEAR])
    terms = [values[0] - slope.integ(lbnd=0)(distances[0]), slope(0)]
    if not np.isfinite(terms).all():
        raise ConvergenceError(f"{observable} is not finite about {quantity}={approach.at:g}, or was not solved there.")
    powers = {Fraction(n, unit): float(term) for n, term in enumerate(terms[: 1 + order])}
    note = "The first term is a linear solve with the Jacobian of the equations"
    note += "." if is_ordinary else ", taken beside the limit."
    return Series(observable, quantity, approach.at, approach.side, powers, notes=(note,))


def _unit(subject: Subject, observable: str, quantity: str, approach: Approach) -> int:
    """The degree of the root of ε that the order parameters go as."""
    rough = subject.solve(np.zeros(2, dtype=np.intp), {quantity: approach.value(np.array([1, 0.1]) * _NEAR)})
    if not rough.converged.all():
        raise ConvergenceError(UNREACHED)
    sizes = [np.abs(subject.values(rough, name)).reshape(2, -1).max(axis=1) for name in "QV"]
    powers = [simple_power(np.log10(size[0] / size[1]), 5e-2, 2) for size in sizes]
    if np.min(sizes) < 2e-14 or powers[0] is None or powers[1] is None:
        raise NoSeries(VANISHING if np.min(sizes) < 2e-14 else LOGARITHMS)
    if abs((values := subject.column(rough, observable))[1]) > 1.5 * abs(values[0]) + 1e-9:
        raise NoSeries("it grows without bound, and only a finite limit has a series here")
    return lcm((powers[0] / 2).denominator, powers[1].denominator)
