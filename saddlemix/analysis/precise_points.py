"""`solve(digits=)`: each point of a solution in double precision, worked out again to many digits."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np

from saddlemix.analysis.closed_digits import closed_form_digits
from saddlemix.analysis.digits import in_least_margins, limit_of, to_digits
from saddlemix.analysis.instances import Instance, Named, looked_up
from saddlemix.analysis.mixtures import mixture_instance, unknowns_of
from saddlemix.analysis.of_theory import TheorySubject
from saddlemix.arrays import Array
from saddlemix.errors import ConvergenceError, Failure, InputError, OnFailure
from saddlemix.numerics.digits import number_type
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.named import NamedResults
from saddlemix.results.results import OBSERVABLES, Results
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class.closed_form import has_closed_form
from saddlemix.solve.many_class.modules import NO_PENALTY
from saddlemix.solve.units import centring

_ARRAYS = (*OBSERVABLES, "m", "Q", "V", "bias", "class_errors")
_AGREEMENT = 1e-5  # with double precision, at a limit


def check_has_digits(problem: Problem) -> None:
    mixture = problem.mixture
    if isinstance(mixture.moments, DenseMoments) or mixture.scales.distribution is not None:
        raise InputError("digits needs a mixture that is not dense, and no distribution of scales.")
    if problem.outputs > 1 and not has_closed_form(problem):
        raise InputError("With many outputs, digits needs the square loss, a ridge, one variance and no class weights.")


def precise_solution(problem: Problem, rough: Results, digits: int, on_failure: OnFailure) -> Results:
    """Flat, with arrays of mpmath numbers."""
    arrays: dict[str, Any] = {name: getattr(rough, name).astype(object) for name in _ARRAYS}
    failed = []
    for point in np.flatnonzero(rough.converged):
        here = rough.taken(np.array([point]))
        try:
            found = _of_model(problem, here, digits)
        except ConvergenceError as cause:
            _refuse(here.quantities, digits, cause, on_failure)
            failed.append(point)
            continue
        for name in _ARRAYS:
            arrays[name][point] = np.reshape(np.array(found[name], dtype=object), arrays[name].shape[1:])[()]
    solution = replace(rough, **arrays)
    solution.blank_out(np.array(failed, dtype=np.intp))
    return solution


def precise_results(subject: TheorySubject, rough: NamedResults, digits: int, on_failure: OnFailure) -> NamedResults:
    """Likewise."""
    arrays = {name: array.astype(object) for name, array in rough.items()}
    converged, reason = rough.converged.copy(), rough.reason.copy()
    for row in np.flatnonzero(converged):
        instance = subject.instance({}, int(row))
        assert instance is not None
        entries = {name: {e: c[row] for e, c in rough.columns(name, array).items()} for name, array in rough.items()}
        start = np.hstack([np.ravel(rough[name][row]) for name in instance.layout.unknowns.rows])
        try:
            found = _entries(instance, {e: v for own in entries.values() for e, v in own.items()}, start, digits)
        except ConvergenceError as cause:
            _refuse({name: values[row : row + 1] for name, values in subject.point.items()}, digits, cause, on_failure)
            found, converged[row], reason[row] = {}, False, Failure.NO_CONVERGENCE
        for name, own in entries.items():
            values = np.array([found.get(entry, np.nan) for entry in own], dtype=object)
            arrays[name][row] = values.reshape(arrays[name].shape[1:])[()]
    return NamedResults(arrays, converged, reason, rough.quantities)


def _refuse(point: Mapping[str, Array], digits: int, cause: ConvergenceError, on_failure: OnFailure) -> None:
    if on_failure == "raise":
        place = ", ".join(f"{name}={values[0]:g}" for name, values in point.items())
        raise ConvergenceError(f"The solution at {place} cannot be polished to {digits} digits: {cause}.") from None


def _of_model(problem: Problem, rough: Results, digits: int) -> dict[str, Any]:
    point = {"alpha": float(rough.alpha[0]), "lam": float(rough.lam[0])}
    if problem.outputs > 1:
        found = closed_form_digits(problem, point, digits)
        return {
            n: _merged(
                np.array(found[n], dtype=object).ravel(), np.ravel(getattr(rough, n)), digits, bool(limit_of(point))
            )
            for n in _ARRAYS
        }
    rough = (centred := centring(problem)).entered(rough)
    names = {name: [name] for name in (*OBSERVABLES, "bias")}
    names |= {name: [f"{name}[{k}]" for k in range(len(problem.targets))] for name in "mQV"}
    names["class_errors"] = [f"class_error[{label}]" for label in rough.classes]
    doubles = {e: value for n, own in names.items() for e, value in zip(own, np.ravel(getattr(rough, n)), strict=True)}
    instance = mixture_instance(with_weights(problem, point), point, centred.factor)
    found = _entries(instance, doubles, unknowns_of(instance, rough), digits - int(np.log10(centred.factor)))
    arrays = {name: np.array([found[entry] for entry in own]) for name, own in names.items()}
    if centred.factor < 1 and np.isfinite(rough.m).all():
        shift = (int(1 / centred.factor) - 1) * arrays["m"].sum() / len(arrays["m"])
        arrays |= {"m": arrays["m"] + shift, "bias": arrays["bias"] - shift}
    return {name: [*map(number_type(digits), values)] for name, values in arrays.items()}


def with_weights(problem: Problem, point: Mapping[str, float]) -> Problem:
    """An infinite lasso leaves the best constant, which a ridge does too. Double precision tells where they differ."""
    if point["lam"] == inf and shape(problem.penalty).is_sparse:
        return replace(problem, penalty=replace(NO_PENALTY, variant=None))
    return problem


def _entries(instance: Instance, doubles: Mapping[str, float], start: Array, digits: int) -> dict[str, Any]:
    is_limit = bool(limit_of(instance.point))
    # At a limit, 0 and infinity are exact already, and so is the even chance of a tie.
    names = [name for name, value in doubles.items() if not (is_limit and abs(value) in (0, 0.5, inf))]

    def wanted(named: Named, *_: Any) -> list[Any]:
        return [looked_up(named, name) for name in names]

    if np.isinf(start[instance.layout.variance]).any() and (scaled := in_least_margins(instance)):
        instance, start = scaled, scaled.roots({})[:, 0]
    found = dict(zip(names, to_digits(instance, wanted, digits, start) if names else (), strict=True))
    values = _merged([found.get(name, value) for name, value in doubles.items()], [*doubles.values()], digits, is_limit)
    return dict(zip(doubles, values, strict=True))


def _merged(values: Iterable[Any], doubles: Array | list[float], digits: int, is_limit: bool) -> list[Any]:
    merged = [old if is_limit and abs(old) in (0, inf) else new for new, old in zip(values, doubles, strict=True)]
    if is_limit and not np.allclose(np.array(merged, dtype=float), doubles, _AGREEMENT, _AGREEMENT):
        raise ConvergenceError("its limit is not that of a power series")
    return [*map(number_type(digits), merged)]
