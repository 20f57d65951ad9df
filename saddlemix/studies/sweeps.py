"""Solve while quantities of the loss, the penalty or the mixture vary from point to point.

The generated equations take every input as an array over points, so such a sweep costs what one over α does.
Limits, and the other solvers, go through the distinct problems one by one.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.errors import InputError
from saddlemix.problem.formula import Formula
from saddlemix.problem.knobs import Knob, knob, with_params
from saddlemix.problem.moments import BlockMoments, DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.backends import solver_for
from saddlemix.solve.naming import groups_of_one_shape, named_formulas, on_outputs
from saddlemix.solve.reduction import Reduction, reduced, without_idle
from saddlemix.solve.scalar import two_class
from saddlemix.solve.scalar.saddle import PARAMETER
from saddlemix.solve.units import centring

MAX_SWEPT = 4
_BATCH = 50_000  # points whose inputs are held at once


def sweep(
    problem: Problem, swept: Mapping[str, Array], alpha: Array, lam: Array, near: Results | None = None
) -> Results:
    """The solution at flat arrays of points. One at points `near` them saves time."""
    knobs = _knobs(problem, swept)
    solution = replace(Results.blank(problem, alpha, lam), swept=swept)
    together = np.isfinite(alpha + lam) & (lam > 0) & _is_affine(problem, swept)
    parameters = {one.name: swept[one.name] for one in knobs if one.is_parameter}
    for group, values in groups_of_one_shape(partial(checked_formulas, problem), parameters, len(alpha)):
        chosen = group[together[group]]
        for points in (chosen[first : first + _BATCH] for first in range(0, len(chosen), _BATCH)):
            here = {name: column[points] for name, column in swept.items()}
            solution.absorb(
                points,
                _solve_together(
                    with_params(problem, values), knobs, here, alpha[points], lam[points], near and near.taken(points)
                ),
            )
    for points, one in distinct_problems(problem, swept, np.flatnonzero(~together)):
        solution.absorb(points, solver_for(one).solve(alpha[points], lam[points], near and near.taken(points)))
    return solution


def distinct_problems(
    problem: Problem, swept: Mapping[str, Array], points: Indices
) -> Iterator[tuple[Indices, Problem]]:
    """Each problem that occurs at these points, with its points."""
    if not points.size:
        return
    knobs = [knob(problem, name) for name in swept]
    table = np.column_stack([np.zeros(len(points)), *(column[points] for column in swept.values())])
    rows, place = np.unique(table, axis=0, return_inverse=True)
    order = np.argsort(place, kind="stable")
    for row, members in zip(rows, np.split(points[order], np.cumsum(np.bincount(place))[:-1]), strict=True):
        yield members, _turned(problem, knobs, row[1:].tolist())


def _knobs(problem: Problem, swept: Mapping[str, Array]) -> list[Knob]:
    if not 1 <= len(swept) <= MAX_SWEPT:
        raise InputError(f"A sweep varies from 1 to {MAX_SWEPT} quantities, besides alpha and lam.")
    knobs = [knob(problem, name) for name in swept]
    for family in ("weights[", "].fraction"):
        if sum(family in name for name in swept) > 1:
            raise InputError("Shares must sum to 1, so a sweep varies one weight and one fraction at most.")
    for one in knobs:
        one.check(swept[one.name])
    return knobs


def _is_affine(problem: Problem, swept: Mapping[str, Array]) -> bool:
    if problem.balanced and any(name.startswith(("weights[", "label_noise")) for name in swept):
        return False  # the class weights go as the inverse of the shares
    moments = problem.mixture.moments
    gaussian_means = isinstance(moments, BlockMoments) and moments.offsets is None
    return problem.outputs == 1 and not isinstance(moments, DenseMoments) and (gaussian_means or "signal" not in swept)


def turned(problem: Problem, values: Mapping[str, float]) -> Problem:
    return _turned(problem, [knob(problem, name) for name in values], [*values.values()])


def _turned(problem: Problem, knobs: Sequence[Knob], values: Sequence[float]) -> Problem:
    # Class weights come last, since a change of the shares resets balanced ones.
    for one, value in sorted(zip(knobs, values, strict=True), key=lambda pair: "class_weight[" in pair[0].name):
        problem = one.turn(problem, value)
    return problem


def checked_formulas(problem: Problem, values: Mapping[str, float]) -> list[Formula]:
    """Each is checked at these values of the parameters."""
    turned = with_params(problem, values)
    formulas = [*turned.losses, turned.penalty]
    definitions = {str(number): (one.role, one.given) for number, one in enumerate(formulas)}
    return [on_outputs(one, problem.outputs) for one in named_formulas(definitions, turned.params).values()]


def _solve_together(
    problem: Problem, knobs: Sequence[Knob], swept: Mapping[str, Array], alpha: Array, lam: Array, near: Results | None
) -> Results:
    """Interpolate the equations' inputs between the corners of the sweep, which is exact: they are affine."""
    others = [one for one in knobs if not one.is_parameter]
    # At a share of exactly 0 or 1 a kind of sample would vanish, and the arrays would change shape.
    ends = [
        np.clip([swept[one.name].min(), swept[one.name].max()], 1e-100, np.nextafter(one.highest, 0)) for one in others
    ]
    problems = [_turned(problem, others, values) for values in product(*ends)]
    centred = centring(problem, min(centring(corner).factor for corner in problems))
    moments = centred.problem.mixture.moments
    # Clusters with like variances may not stay alike, so each block is then a covariance of its own.
    by_block = isinstance(moments, BlockMoments) and any("variance" in one.name for one in others)
    units = moments.features.deviations**2 if by_block else None
    basis = _reduction(centred.problem, None, units)
    corners, weights = [], []
    for sides, given in zip(product((0, 1), repeat=len(others)), problems, strict=True):
        corner = centring(given, centred.factor).problem
        corners.append(two_class.inputs(corner, _reduction(corner, basis.U, units)))
        weight = np.ones(len(alpha))
        for one, (low, high), side in zip(others, ends, sides, strict=True):
            distance = np.abs(np.clip(swept[one.name], low, high) - (low if side else high))
            weight *= distance / (high - low) if high > low else 0.5
        weights.append(weight)
    data = dict(corners[0])
    for name, first in corners[0].items():
        if not all(np.array_equal(first, corner[name]) for corner in corners):
            data[name] = np.concatenate([corner[name] for corner in corners], axis=-1) @ np.array(weights)
    data |= {PARAMETER + one.name: swept[one.name] for one in knobs if one.is_parameter}
    mirrored = all(map(two_class.is_mirrored, corners))
    found = two_class.solve_inputs(
        centred.problem, basis, data | {"alpha": alpha, "lam": lam}, near and centred.entered(near), mirrored=mirrored
    )
    return centred.restored(replace(found, swept=swept), problem)


def _reduction(problem: Problem, means: Array | None, units: Array | None) -> Reduction:
    """A reduction whose bases do not change along the sweep."""
    moments = problem.mixture.moments
    assert not isinstance(moments, DenseMoments)
    return without_idle(reduced(moments, means, units), moments, problem)
