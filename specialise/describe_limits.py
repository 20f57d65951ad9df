"""The equations of a two-class model at λ = 0, λ = ∞ and α = ∞."""

from dataclasses import replace

import sympy as sp

from saddlemix.derive import limits
from saddlemix.derive.closed_forms import tidy
from saddlemix.derive.expansions import first_order
from saddlemix.derive.free_energy import alpha, b, lam
from saddlemix.derive.functions import evaluate, textbook
from saddlemix.derive.indices import Total, entry, total
from saddlemix.derive.pieces import Graph, slope, x
from saddlemix.errors import InputError
from saddlemix.formula import Variant
from saddlemix.lookup import shape
from saddlemix.problem import Problem
from saddlemix.specialise.describe import Setting, graphs_of, presented, setting_of
from saddlemix.specialise.display import Written, substituted, written
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import k, without_bias, y

FITTED_NOTES = (
    "Here $V$ is $lam$ times the true one, $m_hat$ and $V_hat$ are over $lam$,",
    "$Q_hat$ is over its square, and $f$ is the rise of the free energy over $lam$.",
)
MARGIN_NOTE = "Margins are in units of the least one, which grows without bound."
POPULATION_NOTE = "Here $f$, $m_hat$ and $V_hat$ are over $alpha$."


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
    loss, penalty, setting = read(problem.loss), read(problem.penalty), setting_of(problem)
    regime = ", at infinite $lam$"
    if "stiff" in shape(problem.penalty).variants:
        return _rescaled(problem, limits.STIFF, None, "stiff", regime)
    if shape(problem.penalty).minimisers is None:
        raise InputError("lam=inf needs a penalty that attains its minimum.")
    if problem.positive_loss is not None:
        raise InputError("The equations at lam=inf need one loss for both classes. solve takes that limit for any.")
    powers = limits.leading_powers(penalty.graph, sp.S.Zero, penalty.values)
    degree = max(power.degree for power in powers if power)
    leading = limits.homogeneous([p if p and p.degree == degree else None for p in powers], penalty.values)
    left, right = (evaluate(side, loss.values) for side in loss.graph.slopes_at_zero)
    if leading is None or degree == 1 or left != right or not right or (problem.fit_bias and problem.pull):
        return presented(
            problem, setting, _bias_alone(problem, setting, loss.graph), regime + ", where only the bias is left"
        )

    (arc, *_) = (s for s in loss.graph.segments if evaluate(s.lower, loss.values) < 0 <= evaluate(s.upper, loss.values))
    rate, curvature = (textbook(part).subs(x, 0) for part in (slope(arc.value), slope(slope(arc.value))))
    taylor = limits.confined(rate * x + limits.epsilon * x**2 / 2, -sp.oo, sp.oo, {**loss.values, limits.epsilon: 1})
    full = written(setting.energy, taylor, leading)
    # The condition on the bias holds by itself at leading order, so the next one, which has the curvature, counts.
    conditions = [(left, _first_order(right)) for left, right in full.equations if left == 0]
    result = full.mapped(
        lambda expr: substituted(expr, {limits.epsilon: sp.S.Zero, lam: sp.S.One}).replace(Total, total)
    )
    kept = [pair for pair in result.equations if pair[0] != 0]
    observables = [pair for pair in result.observables if str(pair[0]) != "train_loss"]
    result = replace(result, equations=kept + (conditions if curvature != 0 else []), observables=observables)
    notes = ["Here $m$, $b$, $V$ and the root of $Q$ are in a unit that vanishes."]
    notes += ["The loss is linear at 0, so only its tails fix the bias."] * bool(conditions and curvature == 0)
    return presented(problem, replace(setting, notes=(*setting.notes, *notes)), result, regime)


def _first_order(condition: sp.Expr) -> sp.Expr:
    (body,) = (node.body * condition / node for node in condition.atoms(Total))
    return Total(tidy(body.diff(limits.epsilon).subs(limits.epsilon, 0)), k)


def _bias_alone(problem: Problem, setting: Setting, loss: Graph) -> Written:
    """The risk of a constant classifier, which its bias minimises."""
    bias = b if problem.fit_bias else sp.S.Zero
    arcs = [segment for segment in loss.segments if not segment.is_kink]
    value = sp.Piecewise(*((textbook(arc.value), sp.Le(x, arc.upper)) for arc in arcs)).xreplace({x: y * bias})
    weight = entry("rho", k) * (entry("kappa", k) if "kappa" in setting.values else 1)
    risk = Total(weight * value, k)
    conditions = [(b, sp.Function("argmin")(risk, b))] if problem.fit_bias else []
    zeros = [(entry(name), sp.S.Zero) for name in "mQV"]
    error = sp.Heaviside(-y * bias)
    return Written(alpha * risk, zeros + conditions, [(entry("error", k), error), (entry("train_loss"), risk)], [])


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
