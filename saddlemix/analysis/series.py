"""An observable in powers of a quantity, about a limit or an ordinary point."""

from fractions import Fraction
from math import gcd, inf, lcm

import numpy as np

from saddlemix.analysis.closed import closed_form
from saddlemix.analysis.digits import limit_of, of_diverging_margins
from saddlemix.analysis.expansion import MOST_SITES, Expansion, expanded
from saddlemix.analysis.gradients import gradient
from saddlemix.analysis.instances import Instance
from saddlemix.analysis.leading import LOGARITHMS, VANISHING, Approach, simple_power, start_of
from saddlemix.analysis.subjects import Subject
from saddlemix.arrays import real_array, whole_number
from saddlemix.errors import ConvergenceError, InputError
from saddlemix.numerics.laurent import Laurent, NoSeries
from saddlemix.specialise.series import Series

MOST_ORDER = 6
MOST_SERIES_SITES = MOST_SITES // 5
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
    instance = subject.instance({quantity: beside})
    try:
        if instance is None or instance.sites > MOST_SERIES_SITES:
            return _first_order(subject, observable, quantity, approach, order)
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
    flat = ["Terms that are smaller than any power are left out."] * root.jets.has_flat_terms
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
        (_METHOD, *flat),
    )


def _first_order(subject: Subject, observable: str, quantity: str, approach: Approach, order: int) -> Series:
    """For equations in matrices, or with very many sites: ∂F/∂ε is taken by differences, on one quadrature."""
    if order > 1:
        raise InputError(
            f"With many outputs, dense covariances or over {MOST_SERIES_SITES} kinds of coordinates, a series goes "
            "to the first order. Give order=1."
        )
    notes = ("The first term is one linear solve with the Jacobian of the equations.",)
    if approach.at not in (0, inf) or (
        approach.at == 0 and quantity not in ("alpha", "lam") and subject.range(quantity).holds(0)
    ):
        moved = subject.moved({quantity: np.array([approach.at])})
        found = moved.solve(moved.rows, {})
        slope = approach.side * gradient(moved, found, observable, quantity).item() if order else 0.0
        terms, unit = [moved.column(found, observable)[0], slope], 1
    else:
        terms, unit = _at_limit(subject, observable, quantity, approach)
        notes = ("The terms are extrapolated from a few roots beside the limit.",)
    if not np.isfinite(terms).all():
        raise ConvergenceError(f"{observable} is not finite about {quantity}={approach.at:g}, or was not solved there.")
    powers = {Fraction(n, unit): float(term) for n, term in enumerate(terms[: 1 + order])}
    return Series(observable, quantity, approach.at, approach.side, powers, notes=notes)


def _at_limit(subject: Subject, observable: str, quantity: str, approach: Approach) -> tuple[list[float], int]:
    """The constant and the next term, in the root of ε that the order parameters go as, with that root's degree."""
    rows, probes = np.zeros(2, dtype=np.intp), np.array([1e-5, 1e-6])
    rough = subject.solve(rows, {quantity: approach.value(probes)})
    sizes = [np.abs(subject.values(rough, name)).reshape(2, -1).max(axis=1) for name in "QV"]
    powers = [simple_power(np.log10(size[0] / size[1]), 2e-2) for size in sizes]
    if np.min(sizes) < 2e-14 or powers[0] is None or powers[1] is None:
        raise NoSeries(VANISHING if np.min(sizes) < 2e-14 else LOGARITHMS)
    unit, is_sampled = lcm((powers[0] / 2).denominator, powers[1].denominator), bool(subject.accuracy(rough))
    steps = np.arange(1.0, 4 if is_sampled else 6) * (3e-3 if is_sampled or unit > 1 else 3e-5)
    first = subject.solve(rows[:1], {quantity: approach.value(steps[:1] ** unit)})
    everywhere, growth = np.zeros(len(steps), dtype=np.intp), (steps / steps[0]) ** unit
    near = subject.rescaled(first.taken(everywhere), growth ** float(powers[0]), growth ** float(powers[1]))
    values = subject.column(subject.adjacent(everywhere, {quantity: approach.value(steps**unit)}, near), observable)
    if abs(values[0]) > 1.5 * abs(values[-1]):
        raise NoSeries("it grows without bound, and only a finite limit has a series here")
    constant, slope, *_ = np.linalg.solve(np.vander(steps / steps[0], increasing=True), values)
    return [constant, slope / steps[0]], unit
