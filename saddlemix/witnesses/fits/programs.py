"""The risk as quadratic programs for CVXPY, which resolve kinks exactly."""

from collections.abc import Iterator

import cvxpy as cp
import numpy as np
import sympy
from cvxpy.atoms.affine.hstack import hstack
from scipy.optimize import minimize_scalar

from saddlemix.arrays import Array
from saddlemix.witnesses.fits.parts import anchor, parts
from saddlemix.witnesses.fits.risk import Fit, Risk
from saddlemix.witnesses.general.convex import Convex, convex
from saddlemix.witnesses.general.vectors import Entrywise

MAX_PROGRAMS = 25
CLARABEL = {
    "direct_solve_method": "faer",
    "max_threads": 1,
    "static_regularization_constant": 1e-11,
    "tol_gap_abs": 1e-15,
    "tol_gap_rel": 1e-12,
    "tol_feas": 1e-12,
}


def quadratic_programs(risk: Risk, penalty: Convex, fit: Fit) -> Iterator[Fit]:
    """Newton's method with a program for each step. One program solves a piecewise linear-quadratic risk."""
    (n, d), zeros = risk.x.shape, np.zeros_like(risk.y)
    # The loss is a function of sign·h − target, for each output separately.
    loss, signs, targets = risk.margin_loss, risk.signs, zeros
    if loss is None:
        square = convex(sympy.Symbol("z", real=True) ** 2 / 2)
        loss, signs, targets = Entrywise([(square, zeros == 0)]), zeros + 1, risk.y
    exact = loss.is_piecewise_quadratic and penalty.is_piecewise_quadratic

    for attempt in range(MAX_PROGRAMS):
        room = int(1.5 * d * 2**attempt)
        # The solver's tolerances are in part absolute, and no one scale suits every risk at a small λ.
        unit = min(risk.lam, 1) ** (1 if attempt % 2 else 0.5)
        columns = [
            _step(risk, loss.column(k), penalty, signs[:, k], targets[:, k], w, b, room, unit)
            for k, (w, b) in enumerate(zip(fit.weights.T, fit.bias, strict=True))
        ]
        solved = [column for column in columns if column is not None]
        if len(solved) == len(columns):
            weights, bias, slopes = (np.stack(values, -1) for values in zip(*solved, strict=True))
            proposal = Fit(weights, bias, slopes if risk.margin_loss else None)
            yield proposal
            fit = _line_search(risk, fit, proposal)
        if attempt and room >= n and (exact or len(solved) < len(columns)):
            return


def _step(
    risk: Risk, loss: Entrywise, penalty: Convex, sign: Array, target: Array, w: Array, b: float, room: int, unit: float
) -> tuple[Array, Array, Array] | None:
    """The weights, bias and loss slopes that minimise the second-order model of one output around (w, b).

    Samples on a straight stretch of the loss enter by their slope alone, but for the `room` nearest its ends.
    """
    z = sign * (risk.x @ w + b) - target
    clearance, slopes = np.zeros_like(z), loss.evaluate(z)[1]
    for function, rows in loss.groups:
        for part in parts(function):
            if part.piece.is_quadratic and not part.piece.curvature(np.zeros(1)).any():
                inside = np.minimum(z[rows] - part.origin - part.low, part.origin + part.high - z[rows])
                clearance[rows] = np.maximum(clearance[rows], inside)
    kept = clearance <= np.sort(clearance)[:room].max()
    kappa = risk.kappa[:, 0]
    pull = np.where(kept, 0, kappa * sign * slopes)

    groups = [(function, np.flatnonzero(rows & kept)) for function, rows in loss.groups if kept[rows].any()]
    margins, loss_models = zip(*(_model(function, z[rows], kappa[rows]) for function, rows in groups), strict=True)
    near = np.concatenate([rows for _, rows in groups])
    split, penalty_model = _model(penalty, w, 1.0)
    weights, bias = cp.Variable(len(w)), cp.Variable()
    link = (sign[near, None] * risk.x[near]) @ weights + sign[near] * bias - target[near] == hstack(margins)
    constraints = [link, weights == split] + ([] if risk.problem.fit_bias else [bias == 0])
    objective = sum(loss_models) + (pull @ risk.x) @ weights + pull.sum() * bias + risk.lam * penalty_model
    program = cp.Problem(cp.Minimize(objective / unit), constraints)
    try:
        program.solve(cp.CLARABEL, **CLARABEL)  # type: ignore[no-untyped-call]
    except cp.SolverError:
        return None
    if weights.value is None or bias.value is None:
        return None
    slopes[near] = unit * np.asarray(link.dual_value) / kappa[near]
    return np.asarray(weights.value), np.asarray(bias.value), slopes


def _model(function: Convex, around: Array, weight: Array | float) -> tuple[cp.Expression, cp.Expression]:
    """x as a sum of bounded variables, and the second-order expansion of Σ weight·function(x) in them."""
    x: cp.Expression = cp.Constant(np.full(len(around), anchor(function)))
    model: cp.Expression = cp.Constant(0)
    for part in parts(function):
        inset = min(1e-9, (part.high - part.low) / 2)  # the curvature may be infinite at an end
        at = (around - part.origin).clip(part.low + inset, part.high - inset)
        slope, curvature = part.piece.slope(part.origin + at), part.piece.curvature(part.origin + at).clip(0)
        share = cp.Variable(len(around), bounds=[part.low, part.high])
        x, model = x + share, model + (weight * (slope - curvature * at)) @ share
        if curvature.any():
            model += weight * curvature / 2 @ share**2
    return x, model


def _line_search(risk: Risk, start: Fit, end: Fit) -> Fit:
    def between(t: float) -> Fit:
        return Fit(start.weights + t * (end.weights - start.weights), start.bias + t * (end.bias - start.bias))

    if risk.value(start) == np.inf or risk.value(end) < risk.value(start):
        return end
    return between(minimize_scalar(lambda t: risk.value(between(t)), bounds=(0, 1)).x)
