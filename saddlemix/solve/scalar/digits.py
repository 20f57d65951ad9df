"""A two-class solution to many digits. It has an order parameter for each cluster, so that no basis is rounded."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from saddlemix.errors import ConvergenceError, InputError
from saddlemix.numerics.digits import number_type
from saddlemix.numerics.precise import library
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import BlockMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Results
from saddlemix.solve.lookup import half_module
from saddlemix.solve.scalar.class_losses import ClassLosses
from saddlemix.solve.scalar.polish import Polisher, checked_digits, exact
from saddlemix.solve.scalar.saddle import Saddle, Side
from saddlemix.solve.units import centring, shrunk
from saddlemix.specialise.derivation import derived_source, load
from saddlemix.specialise.printer import precise


def check_request(problem: Problem, digits: object) -> None:
    checked_digits(digits)
    mixture = problem.mixture
    if problem.outputs > 1 or not isinstance(mixture.moments, BlockMoments) or mixture.scales.distribution is not None:
        raise InputError("digits needs two classes, an isotropic or block mixture, and no distribution of scales.")


def polished(problem: Problem, rough: Results, digits: int, *, strict: bool) -> Results:
    """The flat solution `rough`, with arrays of mpmath numbers that have `digits` correct digits.

    Unless `strict`, a point that cannot be polished is NaN.
    """
    names = (*OBSERVABLES, "m", "Q", "V", "bias", "class_errors")
    arrays: dict[str, Any] = {name: getattr(rough, name).astype(object) for name in names}
    number, failed = number_type(int(digits)), []
    for point in np.flatnonzero(rough.converged):
        try:
            found = _observed(problem, rough.taken(np.array([point])), digits)
        except ConvergenceError as cause:
            if strict:
                place = f"alpha={rough.alpha[point]:g}, lam={rough.lam[point]:g}"
                raise ConvergenceError(
                    f"The solution at {place} cannot be polished to {digits} digits: {cause}."
                ) from None
            failed.append(point)
            continue
        for name in names:
            arrays[name][point] = np.frompyfunc(number, 1, 1)(np.reshape(found[name], arrays[name].shape[1:]))
    solution = replace(rough, **arrays)
    solution.blank_out(np.array(failed, dtype=np.intp))
    return solution


def _observed(problem: Problem, rough: Results, digits: int) -> dict[str, Any]:
    if (root := rough.roots[0]) is not None:  # on the centred means, if they differ from the user's
        rough = root.solution.taken(np.array([root.point]))
    mixture, factor, count = problem.mixture, centring(problem).factor, len(problem.mixture.weights)
    sizes = {**dict.fromkeys("mQV", count), **({"b": None} if problem.fit_bias else {})}
    loss, penalty = (Side(half_module(formula, "shifted"), {}) for formula in (problem.loss, problem.penalty))
    system = Saddle(loss, penalty, sizes, {})
    polisher = Polisher(partial(_halves, problem, rough, factor), system, digits, -int(np.log10(factor)))
    found = polisher.observed({"m": rough.m, "Q": rough.Q, "V": rough.V, "b": rough.bias})

    mp, loss, scales, members = polisher.mp, polisher.loss, mixture.scales.values, np.eye(count)
    tests = {
        "U": members.repeat(len(scales), axis=0),
        "C": (members[:, None] * scales[:, None]).reshape(-1, count),
        "y": problem.targets.repeat(len(scales)),
    }
    given = found | {name: exact(mp, value[..., None]) for name, value in tests.items()}
    errors = loss.module.site_observables(given, loss.params, polisher.level)["error"].reshape(-1, len(scales), 1)
    shares = {name: exact(mp, value) for name, value in problem.test_shares.items()}
    found["test_error"], found["class_errors"] = problem.test_errors(errors, shares)
    shift = (1 / mp.mpf(factor) - 1) * found["m"].sum() / count
    return found | {"m": found["m"] + shift, "bias": found["b"] - shift}


def _halves(problem: Problem, rough: Results, factor: float, mp: Any) -> tuple[Side, Side, dict[str, Any]]:
    mixture, samples, moments = problem.mixture, problem.training, problem.mixture.moments
    assert isinstance(moments, BlockMoments)

    def side(formula: Formula) -> Side:
        module = load(derived_source(formula, "shifted", precise), formula.role, library(mp))
        return Side(module, {name: exact(mp, value) for name, value in formula.params.items()})

    # The means are centred afresh from the exact inputs.
    offsets = 0 * moments.variances.T if moments.offsets is None else moments.offsets
    centred = shrunk(replace(moments, grams=exact(mp, moments.grams), offsets=exact(mp, offsets)), mp.mpf(factor))
    assert isinstance(centred, BlockMoments)
    members = np.eye(len(mixture.weights))[samples.cluster]
    constants = {
        "U": members,
        "C": members * samples.scale[:, None],
        "rho": samples.share,
        "kappa": samples.weight,
        "y": problem.encoded(samples.class_index)[:, 0],
        "p": moments.fractions,
        "Delta": moments.variances.T,
        "alpha": rough.alpha[0],
        "lam": rough.lam[0],
        "b": 0.0,
    }
    data = {name: exact(mp, np.asarray(value)[..., None]) for name, value in constants.items()}
    data |= {"Theta": centred.grams[..., None], "mu": np.asarray(centred.offsets)[..., None]}
    losses = [side(formula) for formula in problem.losses]
    return losses[0] if len(losses) == 1 else Side(ClassLosses(losses), {}), side(problem.penalty), data
