"""Many outputs to many digits, where the equations are solved in closed form."""

from collections.abc import Mapping
from functools import partial
from math import inf
from typing import Any

import mpmath
import numpy as np

from saddlemix.analysis.digits import lifted
from saddlemix.analysis.instances import Lift, fractions, meant
from saddlemix.analysis.mixtures import primitives
from saddlemix.describe.samples import shown
from saddlemix.errors import InputError
from saddlemix.halves import Given
from saddlemix.numerics.precise_orthant import MOST_RIVALS, below_all
from saddlemix.problem.problem import Problem
from saddlemix.solve.many_class.closed_form import closed_form_module
from saddlemix.specialise.derivation import load
from saddlemix.specialise.statements import source_of


def closed_form_digits(problem: Problem, point: Mapping[str, float], digits: int) -> dict[str, Any]:
    """What a `Solution` has. The solution is algebraic, so close enough to a limit it has all that limit's digits."""
    mp, rough = mpmath.mp.clone(), mpmath.mp.clone()
    rough.dps, mp.dps = digits + 10, digits + 20 if 0 < point["lam"] < inf > point["alpha"] else 30 * digits
    tiny = mp.mpf(10) ** (-5 * digits)
    ends = {0: tiny**2 if point["alpha"] == inf else tiny, inf: 1 / tiny}
    functions = {
        "inverse": lambda stack: np.array([mp.inverse(matrix.tolist()).tolist() for matrix in stack], dtype=object),
        "sqrt": mp.sqrt,
        "wrong": partial(_wrong, rough, shown(problem).training.class_index),
    }
    numbers = {name: ends.get(value) or lifted(mp, meant(value)) for name, value in point.items()}
    return closed_form_results(problem, numbers, partial(lifted, mp), functions)


def closed_form_results(problem: Problem, numbers: Given, lift: Lift, functions: Given) -> dict[str, Any]:
    """On any kind of number, which brings its `inverse`, `sqrt` and `wrong`. `numbers` may hold the variance."""
    kinds, given, sqrt = shown(problem).training, primitives(problem), functions["sqrt"]
    gram: Any = sum(p * gram for p, gram in zip(given["p"], given["grams"], strict=True)) if "grams" in given else 0
    if "mu" in given:
        gram = gram + given["mu"].T @ (given["mu"] * (given["p"][:, None] if "grams" in given else 1))
    members, scale = np.eye(len(gram))[kinds.cluster], lift(given["scale"][0])
    exact = {"U": members[..., None], "y": problem.encoded(kinds.class_index)[..., None]}
    data = {name: lift(fractions(array)) for name, array in exact.items()}
    data |= {"rho": lift(given["rho"])[:, None, None], "Theta": lift(gram), "wrong": functions["wrong"]}
    numbers = {**numbers, "Delta": numbers.get("variance", lift(given["variances"][0, 0])) * scale}
    data |= {name: np.full((1, 1, 1), value) for name, value in numbers.items()}
    module = load(source_of(closed_form_module(problem)), "closed_form")
    vars(module).update(
        inverse=functions["inverse"],
        positive_root=np.frompyfunc(lambda a, b, c: (sqrt(b * b - 4 * a * c) - b) / (2 * a), 3, 1),
    )
    found = module.solution(data)
    error = np.ravel(module.site_observables(data | found)["error"])
    within = lift(given["within"]) * (kinds.class_index == np.arange(problem.outputs)[:, None]).astype(object)
    each = np.ones((len(gram), 1, 1), dtype=np.object_) / scale
    return dict(found) | {
        "test_error": lift(given["tested"]) @ error,
        "class_errors": within @ error / within.sum(axis=1),
        "m": found["m"][0].T,
        "Q": found["Q"] * each,
        "V": found["V"] * np.eye(problem.outputs) * each,
        "bias": found.get("b", np.zeros(problem.outputs)),
    }


def _wrong(mp: Any, labels: Any, means: Any, covariances: Any) -> Any:
    chances, known = [], dict[Any, Any]()
    for label, mean, covariance in zip(labels, means[..., 0], covariances + 0 * means, strict=True):
        leads = np.delete(np.eye(len(mean), dtype=int) - np.eye(len(mean), dtype=int)[label], label, axis=0).astype(
            object
        )
        spread = leads @ covariance @ leads.T
        deviations = spread.diagonal() ** 0.5
        limits, correlation = (
            np.frompyfunc(lambda v: +mp.mpf(v), 1, 1)(a)
            for a in (-leads @ mean / deviations, spread / np.outer(deviations, deviations))
        )
        is_even = (
            np.ptp(correlation[np.triu_indices(len(limits), 1)]) < 100 * mp.eps if len(limits) > MOST_RIVALS else True
        )
        if not is_even:
            raise InputError(f"digits takes at most {MOST_RIVALS + 1} classes, unless they are exchangeable.")
        key = mp.nstr([*limits, *correlation.flat], mp.dps - 3)
        known[key] = known.get(key) or below_all(mp, limits, correlation)
        chances.append(1 - known[key])
    return np.array(chances, dtype=object)[:, None, None]
