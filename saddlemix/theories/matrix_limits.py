"""The limits of a theory in matrices. Each result is a leading part from the limit's own modules, times its unit."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.derive.indices import entry, name_of
from saddlemix.derive.rescaling import limit
from saddlemix.derive.terms import Mean, NonZero, Term
from saddlemix.errors import InputError
from saddlemix.numerics.newton import find_roots
from saddlemix.solve.lookup import ignores_shift, shape
from saddlemix.solve.many_class.constant import EVEN, Scores, scores_for
from saddlemix.solve.many_class.saddle import new_values
from saddlemix.solve.many_class.samplers import VANISHING
from saddlemix.solve.own import Part, Points
from saddlemix.theories.case import Case
from saddlemix.theories.limits import Branch, branches
from saddlemix.theories.matrices import REST, System

_WEAK = 1e-3, 1e-5  # two values of λ, between which a response grows if the data can be fitted


def solve(case: Case, points: Points, chosen: Indices, parameter: str, value: float) -> Iterator[Part]:
    first, *others = branches(case, parameter, value)
    if not others:
        yield from _on_branch(first, points, chosen)
        return
    fitted = _responses_grow(case, first, points, chosen)
    for order, left in (((first, *others), chosen[fitted]), ((*others, first), chosen[~fitted])):
        for branch in order:  # beside the threshold, the guess can be wrong
            for places, found in _on_branch(branch, points, left):
                left = np.setdiff1d(left, places)
                yield places, found


def _on_branch(branch: Branch, points: Points, chosen: Indices) -> Iterator[Part]:
    _check(branch)
    solved, orders = _with_leading_observables(branch)
    vanishes = branch.scaling.size > 0  # each point then has a best constant of its own
    for places in chosen[:, None] if vanishes else [chosen] * bool(chosen.size):
        system = System(solved, points, places, _best_scores(branch.observed, points, places) if vanishes else None)
        for row, given, level in system.roots():
            # Past the threshold, the constraint is met only by the floor under the responses.
            if all(np.abs(given[name]).max() > VANISHING**0.5 for name in branch.responses):
                found = {name: _in_unit(v, orders.get(name, 0)) for name, v in system.observed(given, level).items()}
                yield places[row], found | _at_rest(system, found)


def _responses_grow(case: Case, fitted: Branch, points: Points, chosen: Indices) -> Mask:
    """A branch that does not hold is slow to fail, so a rough look at weak penalties tells which to try first."""
    saddle, sizes = System(case, points, chosen).saddle, []
    for lam in _WEAK:
        roots = find_roots(replace(saddle, lam=lam + 0 * saddle.lam), np.arange(len(chosen)))
        sizes.append(np.abs(saddle.layout.split(roots.unknowns)[fitted.responses[0]]).max(axis=(1, 2, 3)))
    return np.asarray(sizes[1] > 3 * sizes[0])


def _check(branch: Branch) -> None:
    penalty = branch.solved.functions["penalty"]
    ends = shape(branch.observed.functions["penalty"]).minimisers
    if branch.scaling.power == 0 or (penalty.variant == "stiff" and ends and ends[0] == ends[1]):
        raise InputError("With matrices, lam=inf needs a penalty that leaves some weights free. Use a large lam.")
    if branch.scaling.size > 0 and branch.solved.functions["loss"].name not in EVEN:
        raise InputError(
            'With matrices, a theory takes lam=inf for "square" and "cross_entropy". A model takes any loss.'
        )


def _with_leading_observables(branch: Branch) -> tuple[Case, Mapping[str, sp.Expr]]:
    """The limit's case with the leading part of every observable, and the order of each result."""
    case, scaling = branch.solved, branch.scaling
    found = limit(branch.observed.given, scaling)
    orders = {name: order for parts in found.observables.values() for name, (order, _) in parts.items()}
    # Under cross-entropy a vanishing penalty still picks which weights are 0, and the limit's modules cannot tell.
    is_unknown = ignores_shift(case.functions["loss"]) and case.functions["penalty"].variant == "free"
    is_unknown &= not shape(branch.observed.functions["penalty"]).is_smooth_at_zero

    def observing(term: Term) -> Term:
        at_rest = {Mean(entry("height", *term.sites)): entry(REST, *term.sites) if term.name == "loss" else sp.S.Zero}
        parts = {name: part for name, (_, part) in found.observables[term.name].items()}
        parts = {name: part.xreplace(at_rest) if scaling.size > 0 else part for name, part in parts.items()}
        if scaling.size > 0 and term.name == "loss":
            parts["risk_at_rest"] = term.summed(entry(REST, *term.sites))
        return replace(
            term, observables={n: part for n, part in parts.items() if not (is_unknown and part.has(NonZero))}
        )

    energy, derived = case.given.mapped(observing), case.cached("observing", dict[Any, Any])
    return replace(case, given=energy, derived=derived), {**branch.orders, **orders, "free_energy": scaling.order}


def _in_unit(part: Array, order: sp.Expr | int) -> Array:
    """A part that is 0 in a unit that diverges leaves the value to the next order, and so is NaN."""
    if order >= 0:
        return part * (order == 0)
    size = np.abs(part).max()
    return np.where(np.abs(part) > 1e-10 * size, np.copysign(np.inf, part), 0 if size else np.nan)


def _best_scores(case: Case, points: Points, point: Indices) -> Scores:
    """The loss's weight for each class is the bias's condition at scores of 0, which the square loss makes linear."""
    loss, biases = case.functions["loss"], case.energy.order_parameters[len(case.energy.conjugates) :]
    system = System(case.with_functions(loss=replace(loss, name="square", form="number", parts=None)), points, point)
    saddle, shares = system.saddle, np.ones(len(system.basis))
    if biases:
        given = saddle.problem_at(np.arange(1), None, 0) | saddle.layout.split(saddle.start(np.arange(1)))
        still = {name: 0 * given[name] for name in saddle.layout.places}
        shares = -new_values(saddle.loss.equations(given | still, 0))[f"{name_of(biases[0])}_condition"].ravel()
    return scores_for(shares, loss, fit_bias=bool(biases))


def _at_rest(system: System, found: dict[str, Array]) -> dict[str, Array]:
    if system.scores is None:
        return {}
    energy = system.case.energy
    biases = {name_of(bias): system.scores.bias[:, None] for bias in energy.order_parameters[len(energy.conjugates) :]}
    return biases | {"free_energy": found.pop("risk_at_rest")}
