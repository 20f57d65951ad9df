"""The equations of a two-class model at λ = 0, λ = ∞ and α = ∞."""

from dataclasses import replace

import numpy as np
import sympy as sp

from saddlemix.derive import limits
from saddlemix.derive.expansions import first_order
from saddlemix.derive.free_energy import alpha, b, lam
from saddlemix.derive.functions import evaluate, textbook
from saddlemix.derive.indices import Total, entry
from saddlemix.derive.pieces import Graph, x
from saddlemix.describe.optimum import by_pieces
from saddlemix.describe.two_class import graphs_of, presented, setting_of
from saddlemix.describe.vanishing import (
    LEAST_PENALTY_NOTE,
    UNIT_NOTES,
    has_kink,
    leading_penalty,
    next_order_condition,
    tangent,
)
from saddlemix.errors import InputError
from saddlemix.problem.formula import Variant
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import shape
from saddlemix.specialise import operators
from saddlemix.specialise.display import Written, substituted, written
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.reading import Reading, read
from saddlemix.specialise.structures import k, without_bias, y

FITTED_NOTES = (
    "Here $V$ is $lam$ times the true one, $m_hat$ and $V_hat$ are over $lam$,",
    "$Q_hat$ is over its square, and $f$ is the rise of the free energy over $lam$.",
)
MARGIN_NOTE = "Margins are in units of the least one, which grows without bound."
POPULATION_NOTE = "Here $f$, $m_hat$ and $V_hat$ are over $alpha$."
_BIAS_NOTES = (
    "The step function is 1/2 at 0.",
    "If several $b$ are least, the tails of the vanishing margins pick one.",
)


def without_penalty(problem: Problem) -> Equations:
    """The fitted branch of λ = 0, with the unregularised one as its `otherwise`."""
    loss, penalty = shape(problem.loss), shape(problem.penalty)
    if any("fitted" not in shape(formula).variants for formula in problem.losses):
        raise InputError("lam=0 needs a loss that attains its minimum or has an exponential tail.")
    regular = _rescaled(problem, limits.UNREGULARISED, None, "free", ", at $lam$ = 0, where the data cannot be fitted")
    diverges = loss.minimisers is None
    if diverges and "far" not in penalty.variants:
        return regular
    notes = [*FITTED_NOTES, *[MARGIN_NOTE] * diverges]
    regime = ", at $lam$ = 0, where the data can be fitted"
    fitted = _rescaled(problem, limits.FITTED, "fitted", "far" if diverges else None, regime, *notes)
    return replace(fitted, otherwise=regular)


def on_population(problem: Problem) -> Equations:
    equations = _rescaled(problem, limits.POPULATION, None, "free", ", at infinite $alpha$", POPULATION_NOTE)
    setting = setting_of(problem)
    graphs = graphs_of(problem)
    quadratic = all(len(graph.segments) == 1 and graph.segments[0].is_straight for graph in graphs)
    simplest = set(setting.values) == {"rho", "y", "Delta", "Theta"} and not setting.values["Theta"].ndim
    unbiased = not problem.fit_bias or abs(setting.values["rho"] @ setting.values["y"]) < 1e-12
    if quadratic and simplest and unbiased and len(graphs) == 2:
        expansion = _large_alpha_error(written(without_bias(setting.energy), *graphs))
        return replace(equations, expansion=sp.Eq(entry("test_error"), expansion, evaluate=False))
    return equations


def _large_alpha_error(result: Written) -> sp.Expr:
    """The test error to first order in 1/α, for quadratic functions on two clusters that mirror each other."""
    definitions = dict(result.definitions)

    def explicit(expr: sp.Expr) -> sp.Expr:
        alike = expr.xreplace(definitions).xreplace(definitions).replace(Total, lambda body, _: body)
        return alike.xreplace({entry("rho", k): sp.S.One, y: sp.S.One})

    unknowns = [left for left, _ in result.equations]
    scaled = {symbol: limits.epsilon ** limits.POPULATION.orders.get(symbol.name, 0) * symbol for symbol in unknowns}
    scaled[alpha] = 1 / limits.epsilon
    equations = [sp.cancel(left / scaled[left] * explicit(right).xreplace(scaled)) for left, right in result.equations]
    error = explicit(result.observables[0][1])
    value, correction = first_order(dict(zip(unknowns, equations, strict=True)), error)
    return value + correction / alpha


def with_infinite_penalty(problem: Problem) -> Equations:
    """W vanishes, so the loss and the penalty are their leading terms at 0, and only its direction is left."""
    loss, setting, regime = read(problem.loss), setting_of(problem), ", at infinite $lam$"
    if (least_on := shape(problem.penalty).minimisers) is None:
        raise InputError("lam=inf needs a penalty that attains its minimum.")
    if "stiff" in shape(problem.penalty).variants:
        scaling = limits.PINNED if least_on[0] == least_on[1] else limits.STIFF
        return _rescaled(problem, scaling, None, "stiff", regime, LEAST_PENALTY_NOTE)
    if problem.positive_loss is not None:
        raise InputError("The equations at lam=inf need one loss for both classes. solve takes that limit for any.")
    weight = entry("rho", k) * (entry("kappa", k) if "kappa" in setting.values else 1)
    if shape(problem.penalty).is_sparse or not _needs_direction(problem, loss):
        notes = (*setting.notes, LEAST_PENALTY_NOTE, *_BIAS_NOTES)
        alone = _bias_alone(problem, weight, loss.graph)
        return presented(problem, replace(setting, notes=notes), alone, regime + ", where only the bias is left")

    penalty = leading_penalty(read(problem.penalty))
    result = written(setting.energy, tangent(loss), penalty.graph)
    result = result.mapped(lambda expr: substituted(expr, {lam: sp.S.One}))
    notes = (*setting.notes, *UNIT_NOTES)
    if problem.fit_bias and not has_kink(loss):
        margin, variance, step = setting.energy.loss.arguments.values()
        margin = sp.expand_mul(margin).xreplace({y**2: sp.S.One}) - step * textbook(loss.graph.slopes_at_zero[1])
        condition, definitions = next_order_condition(loss, weight, margin, variance)
        result.definitions.extend(definitions)
        result.equations[:] = [(left, condition if left == 0 else right) for left, right in result.equations]
        notes += (
            "The slopes at 0 balance for any $b$, so the next order fixes it. A training margin has the mean $z$.",
        )
    at_zero = Total(weight, k) * textbook(limits.value_at(loss.graph, sp.S.Zero, loss.values))
    result.observables[:] = [
        (name, at_zero if str(name) == "train_loss" else value)
        for name, value in result.observables
        if penalty.counts_weights or str(name) != "nonzero_fraction"
    ]
    result.definitions.append((limits.epsilon, penalty.unit))
    return presented(problem, replace(setting, notes=notes), result, regime)


def _needs_direction(problem: Problem, loss: Reading) -> bool:
    """Whether the best constant output is 0, and W is not, so that the direction of W picks the class."""
    left, right = (evaluate(side, loss.values) for side in loss.graph.slopes_at_zero)
    samples = problem.training
    negative, positive = np.bincount(samples.class_index, samples.share * samples.weight)
    # The risk's slopes in b, on either side of 0.
    below, above = positive * left - negative * right, positive * right - negative * left
    return not left <= 0 <= right and (not problem.fit_bias or (below < 1e-12 and above > -1e-12))


def _bias_alone(problem: Problem, weight: sp.Expr, loss: Graph) -> Written:
    """The risk of a constant classifier, which its bias minimises."""
    bias = b if problem.fit_bias else sp.S.Zero
    risk, wrong = Total(weight * operators.loss(y * bias), k), sp.Heaviside(-y * bias)
    conditions = [(b, operators.argmin(risk.xreplace({b: x}), x))] if problem.fit_bias else []
    observables = {"train_error": Total(entry("rho", k) * wrong, k), "train_loss": risk}
    return Written(
        alpha * risk,
        [(entry(name), sp.S.Zero) for name in "mQV"] + conditions,
        [(entry("error", k), wrong), *((entry(name), value) for name, value in observables.items())],
        [(operators.loss(x), by_pieces(loss))],
    )


def _rescaled(
    problem: Problem, scaling: limits.Scaling, loss: Variant | None, penalty: Variant | None, regime: str, *notes: str
) -> Equations:
    varied = problem.varied(loss, penalty)
    setting = setting_of(problem)
    energy = limits.limit(setting.energy, scaling).energy
    result = written(energy, *graphs_of(varied))
    if loss == "fitted":  # the constraint's own loss is 0, and the true one is its least value
        result = replace(result, observables=[pair for pair in result.observables if str(pair[0]) != "train_loss"])
    return presented(varied, replace(setting, notes=(*setting.notes, *notes)), result, regime)
