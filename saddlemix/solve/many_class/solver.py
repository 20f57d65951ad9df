"""From a problem with many outputs to its solution."""

from collections.abc import Callable
from typing import Any

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import Failure, InputError
from saddlemix.halves import Given
from saddlemix.problem.formula import Variant
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Adjacent, Results
from saddlemix.solve.many_class.closed_form import closed_form_module, has_closed_form, solve_in_closed_form
from saddlemix.solve.many_class.kinks import has_kinks, smoothed, with_held_weights
from saddlemix.solve.many_class.refinement import MOST_DRIFT, adjacent_roots, refined_roots
from saddlemix.solve.many_class.saddle import MatrixSaddle, new_values
from saddlemix.solve.many_class.setups import Setup, outweighs_rounding, setup_of

MOST_VALUES = 20_000_000  # in one point's differentials, of which a dozen are alive at once
_CHUNK_VALUES = 500_000


def solve(
    problem: Problem, alpha: Array, lam: Array, near: Results | None = None, *, accuracy: float | None = None
) -> Results:
    """The solution at flat arrays of points, with NaN at any that failed or missed `accuracy`."""
    if has_closed_form(problem):
        solution = solve_in_closed_form(problem, alpha, lam)
        check_reach(accuracy, solution.accuracy.max())
        return solution
    setup = setup_of(problem)
    if problem.loss.variant == "tangent" and not setup.penalty.finest_level:
        return _in_one_pass(problem, setup, alpha, lam)
    return solve_setup(problem, setup, alpha, lam, accuracy, near=near)


def modules(problem: Problem) -> dict[str, Any]:
    """The generated code that `solve` runs, by its job."""
    if has_closed_form(problem):
        return {"closed_form": closed_form_module(problem)}
    return setup_of(problem).modules


def _in_one_pass(problem: Problem, setup: Setup, alpha: Array, lam: Array) -> Results:
    """A linear loss gives the same conjugates whatever W is, so however many the unknowns, they need no Jacobian."""
    solution, layout = Results.blank(problem, alpha, lam), setup.layout
    given = {"alpha": alpha.reshape(-1, 1, 1, 1), "lam": lam.reshape(-1, 1, 1, 1)}
    at = layout.split(layout.cold_start(len(alpha)))
    answer = setup.penalty.equations(given | at | new_values(setup.loss.equations(given | at, 0)), 0)
    at |= new_values(answer)
    at["b"] = next_order_bias(setup, given | at)
    found = {**setup.loss.equations(given | at, 0), **answer}
    values = {name: np.ravel(found[name]) + 0 * alpha for name in OBSERVABLES[1:]} | {
        "accuracy": setup.least_error + 0 * alpha
    }
    values["test_error"], values["class_errors"] = setup.errors(at)
    solution.fill(np.arange(len(alpha)), {**values, **setup.overlaps(at)})
    return solution


def next_order_bias(setup: Setup, given: Given) -> Array:
    """Under a linear loss, whose condition on the bias is linear too."""
    if not setup.layout.bias:
        return np.asarray(given["b"])
    moves = np.eye(setup.layout.outputs + 1, setup.layout.outputs, -1)[:, None, None, :, None]
    here, *there = setup.loss.equations({**given, "b": 0 * given["b"] + moves}, 0)["new_b_condition"]
    return np.asarray(np.linalg.pinv(np.concatenate(here - there, axis=-1), 1e-9) @ here)


def values_per_point(problem: Problem, setup: Setup) -> int:
    """How many numbers a point's differentials take. Too many are refused."""
    layout = setup.layout
    unknowns = layout.size
    values = unknowns * max(unknowns, (setup.loss.sites + setup.penalty.sites) * layout.outputs**2)
    if values > MOST_VALUES:
        raise InputError(
            f"The mixture is too large: {problem.outputs} unequal classes make {unknowns:,} unknowns, "
            f"whose Jacobian takes {values:,} numbers. The limit is {MOST_VALUES:,}. "
            "Use fewer classes, or fewer distinct variances."
        )
    return values


def easy_start(loss: Variant | None, penalty: Variant | None, alpha: Array, lam: Array) -> dict[str, Array]:
    """Where a path to each point may start. A branch of λ = 0 exists only on its own side of the threshold."""
    if loss == "population":
        return {"alpha": alpha, "lam": lam, "floor": np.ones(len(alpha))}
    if loss == "fitted" or penalty == "free":
        return {"alpha": alpha * (0.1 if loss == "fitted" else 10), "lam": lam}
    return {"alpha": np.full(len(alpha), 0.5), "lam": np.full(len(alpha), 0.3)}


def solve_setup(
    problem: Problem,
    setup: Setup,
    alpha: Array,
    lam: Array,
    accuracy: float | None,
    aligned: Callable[[Array, int], Array] | None = None,
    start: tuple[Given, Array] | None = None,
    near: Results | None = None,
) -> Results:
    """As `solve`, for any two halves. A `start` gives an easy problem for each point, and a root of it."""
    check_reach(accuracy, setup.least_error)
    layout, values, solution = setup.layout, values_per_point(problem, setup), Results.blank(problem, alpha, lam)
    easy, origin = start or (easy_start(problem.loss.variant, problem.penalty.variant, alpha, lam), None)
    system = MatrixSaddle(setup.loss, setup.penalty, layout, alpha, lam, easy, aligned, setup.sharp_loss, origin)
    system.reports_energy = problem.loss.variant in (None, "population") and start is None
    system.most_drift = MOST_DRIFT if problem.loss.variant == "population" else np.inf
    if is_kinked := has_kinks(problem):
        system = smoothed(system, problem)
    count = min(len(alpha), 1 + len(alpha) * (values + problem.outputs**2) // _CHUNK_VALUES)

    def test_error(unknowns: Array) -> Array:
        return setup.errors(layout.split(unknowns))[0]

    with np.errstate(all="ignore"):  # trial steps may overflow; Newton's method rejects them
        for points in np.array_split(np.arange(len(alpha)), count):
            if isinstance(near, Adjacent):
                before = near.taken(points)
                found = adjacent_roots(system, points, layout.joined(setup.unknowns(before)), before.level, test_error)
                found.accuracy[:] += before.accuracy
            else:
                found = refined_roots(system, points, test_error, accuracy)
            known = np.isfinite(found.accuracy)
            if layout.bias:
                hidden = known & ~outweighs_rounding(setup.overlaps(layout.split(found.unknowns)))
                solution.reason[points[hidden]], known = Failure.PRECISION, known & ~hidden
            if known.any():
                at = layout.split(found.unknowns[known])
                numbers = dict(zip(OBSERVABLES, found.observables[known].T, strict=True))
                extras = {
                    "accuracy": np.maximum(found.accuracy[known], setup.least_error),
                    "level": found.level[known],
                    "class_errors": setup.errors(at)[1],
                }
                solution.fill(points[known], {**within_shares(numbers), **setup.overlaps(at), **extras})
    if is_kinked:
        solution = with_held_weights(solution, problem)
        check_reach(accuracy, solution.accuracy.max())
    return solution


def within_shares(observables: Given) -> Given:
    """Smoothed steps overshoot 0 and 1 a little."""
    return {**observables, **{name: observables[name].clip(0, 1) for name in ("train_error", "nonzero_fraction")}}


def check_reach(accuracy: float | None, least: float) -> None:
    if accuracy is not None and accuracy < least:
        raise InputError(f"accuracy cannot be below {least:g} for this model. Ask for less.")
