"""A solution to many digits: polished from double precision, or at a limit the first term of its series."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from saddlemix.analysis.expansion import Expansion, expanded
from saddlemix.analysis.instances import MOST_SITES, Instance, Named, meant
from saddlemix.analysis.leading import Approach, start_of
from saddlemix.analysis.rings import Digits
from saddlemix.arrays import Array
from saddlemix.errors import ConvergenceError, InputError
from saddlemix.halves import Given
from saddlemix.numerics.laurent import Laurent, NoSeries
from saddlemix.numerics.precise import library
from saddlemix.solve.lookup import shape
from saddlemix.solve.scalar.polish import Polisher, Precise
from saddlemix.specialise.printer import precise
from saddlemix.theories.limits import LEAST_MARGIN, branches

# From the observables, the named numbers and the functions that take them all, to some results.
Wanted = Callable[[Named, Given, Given], Sequence[Any]]


def limit_of(point: Mapping[str, float]) -> str | None:
    """The input that is at a limit. Of two, the one that is taken last."""
    return "alpha" if point.get("alpha") == inf else "lam" if point.get("lam") in (0, inf) else None


def to_digits(instance: Instance, wanted: Wanted, digits: int, rough: Array | None = None) -> list[Any]:
    """As mpmath numbers. `rough` has the unknowns at an ordinary point. A failure's message is its cause."""
    if limit_of(instance.point):
        return [*map(first_term, in_limit(instance, wanted, digits))]

    def build(mp: Any) -> Precise:
        return instance.precise({}, partial(lifted, mp), library(mp), precise)

    polisher = Polisher(build, instance.layout, digits)
    found = polisher.observed(instance.roots({})[:, 0] if rough is None else rough)
    functions = library(polisher.mp)
    values = {name: lifted(polisher.mp, meant(value)) for name, value in instance.point.items()}
    results = wanted(instance.observables(found, polisher.equations, functions), values, functions)
    return [polisher.mp.mpf(result) for result in results]


def in_limit(instance: Instance, wanted: Wanted, digits: int) -> list[Laurent]:
    """As series in the input that is at its limit."""
    if not instance.has_digits:
        raise InputError(f"digits at a limit takes at most {MOST_SITES:,} kinds of coordinates or samples.")
    quantity = limit_of(instance.point)
    assert quantity is not None

    def results(expansion: Expansion) -> list[Laurent]:
        return [*map(expansion.jets.lifted, wanted(expansion.observables, expansion.values, expansion.library))]

    try:
        rough = expanded(instance, start_of(instance, quantity, Approach(instance.point[quantity]), 0), results, 0)
        return results(rough.in_ring(Digits(rough.ring.reach, digits)).refined(results, 0))
    except NoSeries as cause:
        raise ConvergenceError(str(cause)) from None


def first_term(series: Laurent) -> Any:
    mp = series.ring.mp  # type: ignore[attr-defined]
    return series.sign() * mp.inf if series.lead(0) is not None else mp.mpf(series.at(0) or 0)


def in_least_margins(instance: Instance) -> Instance | None:
    """At λ = 0 on separable data, the margins diverge under an exponential tail. In that unit λ no longer matters."""
    if instance.point.get("lam") != 0 or shape(instance.case.functions["loss"]).minimisers is not None:
        return None
    first = branches(instance.case, "lam", 0)[0]
    if LEAST_MARGIN not in first.observed.params:
        return None
    return replace(instance, case=first.observed, point={**instance.point, "lam": 1.0})


def of_diverging_margins(instance: Instance, observable: str) -> Instance:
    """`in_least_margins`, for an observable that has a value there."""
    if (scaled := in_least_margins(instance)) is None or observable.partition("[")[0] in instance.with_a_unit:
        raise NoSeries("the weights are infinite there")
    return scaled


def lifted(mp: Any, fractions: Any) -> Any:
    return np.frompyfunc(lambda ratio: mp.mpf(ratio.numerator) / ratio.denominator, 1, 1)(fractions)
