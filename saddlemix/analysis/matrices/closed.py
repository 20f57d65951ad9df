"""Series in closed form for many outputs, from the equations that are solved outright."""

from collections.abc import Mapping
from fractions import Fraction
from functools import cache
from math import lcm
from typing import Any

import numpy as np

from saddlemix.analysis.closed import Closed, Writer
from saddlemix.analysis.closed_digits import closed_form_results
from saddlemix.analysis.instances import meant
from saddlemix.analysis.jets import Jets
from saddlemix.analysis.leading import Approach
from saddlemix.analysis.mixtures import shared_variance
from saddlemix.problem.problem import Problem
from saddlemix.solve.many_class.closed_form import has_closed_form

MOST_CLUSTERS = 6
_NAMES = {"alpha": "alpha", "lam": "lam", "variance": "Delta"}
_ALGEBRAIC = ("m", "Q", "V", "bias", "train_loss", "free_energy")  # the errors are orthant probabilities


def closed_series(
    problem: Problem,
    point: Mapping[str, float],
    path: tuple[str, Approach],
    entry: tuple[str, int],
    terms: Mapping[Fraction, float],
) -> Closed:
    """The `terms` of an array's entry, by their flat place, in the numbers of `point` and the variance."""
    (quantity, approach), (name, place), denominator = path, entry, lcm(*(power.denominator for power in terms))
    is_small = len(problem.mixture.weights) <= MOST_CLUSTERS
    if not (has_closed_form(problem) and is_small and name in _ALGEBRAIC and quantity in _NAMES):
        return Closed({}, {}, {})
    point = {**point, "variance": 0 if quantity == "variance" else shared_variance(problem) or 0}
    jets = Jets((writer := Writer(len(terms) + 4 * denominator, point, _NAMES)).ring)

    @cache
    def series() -> Any:
        numbers = {name: jets.lifted(meant(point.get(name, 0))) for name in ("alpha", "lam")}
        numbers |= {name: jets.monomial(0, symbol) for name, symbol in writer.symbols.items()}
        numbers[quantity] = approach.series(jets.monomial(denominator))
        functions = {"inverse": _inverse, "sqrt": lambda x: x**0.5, "wrong": lambda mean, _: 0 * mean[:, :1]}
        found = closed_form_results(problem, numbers, np.frompyfunc(jets.lifted, 1, 1), functions)
        return jets.lifted(np.ravel(found[name])[place])

    return writer.closed(lambda n: series().at(n), {int(power * denominator): term for power, term in terms.items()})


def _inverse(stack: Any) -> Any:
    """By the rule of Faddeev and LeVerrier, which divides only by the determinant."""
    identity = np.eye(stack.shape[-1], dtype=int).astype(object)
    adjugate, product, coefficient = identity, 0 * identity, 1
    for step in range(1, len(identity) + 1):
        adjugate = product + coefficient * identity
        product = stack[0] @ adjugate
        coefficient = product.trace() * Fraction(-1, step)
    return (adjugate * (-1 / coefficient))[None]
