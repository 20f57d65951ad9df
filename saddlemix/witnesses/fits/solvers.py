"""The risk, handed to scikit-learn, SciPy and CVXPY in turn until a fit is verified."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import Bounds, minimize
from sklearn.linear_model import LogisticRegression, Ridge

from saddlemix.arrays import Array
from saddlemix.problem.problem import Problem
from saddlemix.witnesses.fits.newton import newton_multipliers
from saddlemix.witnesses.fits.parts import anchor, parts
from saddlemix.witnesses.fits.programs import quadratic_programs
from saddlemix.witnesses.fits.risk import Fit, Minimum, Risk, rms
from saddlemix.witnesses.general.convex import convex_of
from saddlemix.witnesses.general.pieces import Piece
from saddlemix.witnesses.general.vectors import Entrywise, FeaturePenalty

MAX_LAST_RESORT = 5_000_000  # entries of data, past which a smooth risk is not worth a program
_SMALL_PROGRAM = 150_000  # and up to which a program on all samples is quicker than picking some
Smooth = Callable[[Array], tuple[float, Array]]  # a sum over the entries, and its gradient


@dataclass(frozen=True)
class Term:
    """A smooth term of the penalty: function(origin + share), with the share between low and high."""

    function: Smooth
    origin: float
    low: float
    high: float


def bytes_per_entry(problem: Problem) -> int:
    """Memory for each entry of the data. A kinked loss needs the sparse copies and factors of a program."""
    has_margins = problem.outputs == 1 or problem.loss.form == "each"
    parts = (part for loss in problem.losses for part in loss.split())
    return 200 if has_margins and not all(convex_of(part).is_smooth for part in parts) else 40


def minimise(risk: Risk) -> Minimum | None:
    """The first verified fit, from the cheapest solver that applies to the most general."""
    # What a solver says of its own convergence is ignored, since every fit is verified.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return next(filter(None, map(risk.verified, _fits(risk))), None)


def _fits(risk: Risk) -> Iterator[Fit]:
    loss, outputs = risk.problem.loss.name if len(risk.problem.losses) == 1 else None, risk.y.shape[1]
    fit, single = Fit(np.full((risk.x.shape[1], outputs), _base(risk)), np.zeros(outputs)), risk.penalty.separable
    if risk.problem.penalty.name == "ridge" and loss in ("square", "logistic" if outputs == 1 else "cross_entropy"):
        yield _scikit_learn(risk)
    if risk.kinked_loss and not single:
        yield from newton_multipliers(risk, risk.kinked_loss, fit)
    if (terms := _split(risk.penalty)) is None:
        for candidate in _multipliers(risk, fit, rounds=60, steps=300):
            yield (fit := candidate)
    elif risk.kinked_loss is None:
        for _ in range(20 if risk.score_loss else 2):
            yield (fit := _quasi_newton(risk, risk.loss, terms, fit, 1500))
    elif risk.x.size > _SMALL_PROGRAM:  # just enough to show the programs which samples are near a kink
        fit = list(_multipliers(risk, fit, rounds=5, steps=100))[-1]
    # The programs take each output alone.
    if single and not risk.score_loss and (risk.kinked_loss or risk.x.size <= MAX_LAST_RESORT):
        yield from quadratic_programs(risk, single, fit)


def _base(risk: Risk) -> float:
    """The weight from which shares are measured."""
    return anchor(risk.penalty.separable) if risk.penalty.separable else 0.0


def _scikit_learn(risk: Risk) -> Fit:
    problem, outputs = risk.problem, risk.y.shape[1]
    if problem.loss.name == "square":
        model = Ridge(alpha=risk.lam, fit_intercept=problem.fit_bias).fit(risk.x, risk.y, risk.kappa[:, 0])
        return Fit(model.coef_.reshape(outputs, -1).T, model.intercept_ + np.zeros(outputs))
    # With two outputs, scikit-learn fits their difference, which bears half the penalty.
    spread = np.array([[-0.5, 0.5]]) if outputs == 2 else np.eye(outputs)
    model = LogisticRegression(
        alpha=risk.lam / (2 if outputs == 2 else 1), fit_intercept=problem.fit_bias, solver="newton-cg", tol=1e-13
    ).fit(risk.x, risk.y[:, 0] if outputs == 1 else risk.y.argmax(1), risk.kappa[:, 0])
    return Fit(model.coef_.T @ spread, model.intercept_ @ spread)


def _quasi_newton(risk: Risk, loss: Smooth, terms: list[Term], start: Fit, steps: int) -> Fit:
    """L-BFGS-B on a differentiable loss, with weights that are the anchor plus one share for each term."""
    (d, outputs), base = start.weights.shape, _base(risk)
    unit = risk.problem.fit_bias / np.sqrt(d)  # gives the bias the same curvature as a weight

    def unpack(v: Array) -> tuple[Array, Fit]:
        shares = v[outputs:].reshape(len(terms), d, outputs)
        return shares, Fit(base + shares.sum(0), unit * v[:outputs])

    def objective(v: Array) -> tuple[float, Array]:
        shares, fit = unpack(v)
        value, gradient = loss(risk.outputs(fit))
        values, slopes = zip(*(t.function(t.origin + s) for t, s in zip(terms, shares, strict=True)), strict=True)
        pulls = risk.x.T @ gradient + risk.lam * np.array(slopes)
        return value + risk.lam * sum(values), np.append(unit * gradient.sum(0), pulls)

    limits = np.repeat([(term.low, term.high) for term in terms], d * outputs, axis=0)
    low, high = np.vstack([np.tile([-np.inf, np.inf], (outputs, 1)), limits]).T
    initial = np.append(start.bias * np.sqrt(d), [start.weights - term.origin for term in terms])
    result = minimize(
        objective,
        initial.clip(low, high),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(low, high),
        options={"ftol": 0, "gtol": 0, "maxiter": steps, "maxls": 50},
    )
    return unpack(result.x)[1] if np.isfinite(result.x).all() else start


def _split(penalty: FeaturePenalty) -> list[Term] | None:
    """None unless it is a piecewise quadratic function of single weights."""

    def smooth(piece: Piece, x: Array) -> tuple[float, Array]:
        return piece.value(x).sum(), piece.slope(x)

    if (function := penalty.separable) is None or not function.is_piecewise_quadratic:
        return None
    return [Term(partial(smooth, part.piece), part.origin, part.low, part.high) for part in parts(function)]


def _envelope(
    function: Entrywise, sign: Array, weight: Array, slopes: Array, width: float, x: Array
) -> tuple[float, Array]:
    """Σ weight·function(sign·x), smoothed over `width` in such a way that a minimum with these slopes stays put."""
    nearest = function.prox(sign * x + width * slopes, 1, width)
    return (weight * (nearest.value + width * nearest.slope**2 / 2)).sum(), weight * sign * nearest.slope


def _penalty_envelope(penalty: FeaturePenalty, slopes: Array, width: float, w: Array) -> tuple[float, Array]:
    nearest = penalty.prox(w + width * slopes, 1, width)
    return nearest.value.sum() + width * (nearest.slope**2).sum() / 2, nearest.slope


def _multipliers(risk: Risk, fit: Fit, rounds: int, steps: int) -> Iterator[Fit]:
    """The method of multipliers, which smooths a kinked loss and a penalty of unbounded curvature."""
    kinked, terms = risk.kinked_loss, _split(risk.penalty)
    slopes, weight_slopes, width = np.zeros_like(risk.y), np.zeros_like(fit.weights), 0.5
    for _ in range(rounds):
        loss: Smooth = partial(_envelope, kinked, risk.signs, risk.kappa, slopes, width) if kinked else risk.loss
        weight_width = width * risk.lam / (risk.x**2).sum(0).mean()
        penalty = partial(_penalty_envelope, risk.penalty, weight_slopes, weight_width)
        fit = _quasi_newton(risk, loss, terms or [Term(penalty, _base(risk), -np.inf, np.inf)], fit, steps)

        slopes, weights = risk.signs * (gradient := loss(risk.outputs(fit))[1] / risk.kappa), fit.weights
        if terms is None:
            nearest = risk.penalty.prox(weights + weight_width * weight_slopes, 1, weight_width)
            weights, weight_slopes = nearest.x, nearest.slope
        yield Fit(weights, fit.bias, slopes if kinked else None)
        width = 0.1 * (rms(risk.outputs(fit)) + 1e-2) / (rms(gradient) + 1e-2 * risk.lam)
