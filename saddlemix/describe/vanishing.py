"""The equations at λ = ∞, where W vanishes in the unit ε, from the halves that `saddlemix.solve.vanishing` runs."""

from collections.abc import Callable
from dataclasses import replace

import sympy as sp
from sympy.core.function import AppliedUndef

from saddlemix.arrays import Indices
from saddlemix.derive import limits
from saddlemix.derive import vanishing as derived
from saddlemix.derive.closed_forms import closed_mean
from saddlemix.derive.envelope import Optimum
from saddlemix.derive.free_energy import M, alpha, b, lam, q
from saddlemix.derive.functions import textbook
from saddlemix.derive.indices import Total, entry
from saddlemix.derive.matrices import Matrix
from saddlemix.derive.means import derivative_symbol, wrong
from saddlemix.derive.pieces import Graph, Piece, graph, x
from saddlemix.derive.rescaling import epsilon
from saddlemix.derive.stationarity import ENERGY, Half, half_of
from saddlemix.derive.terms import Term
from saddlemix.describe.samples import shown
from saddlemix.describe.settings import setting_of, with_one_kind
from saddlemix.describe.simplest import Setting
from saddlemix.errors import InputError
from saddlemix.problem.problem import Problem
from saddlemix.solve import regimes
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class.constant import Scores, best_scores
from saddlemix.solve.many_class.modules import simplest_penalty
from saddlemix.solve.vanishing import Vanishing
from saddlemix.specialise import operators
from saddlemix.specialise.display import Pairs, Written, substituted
from saddlemix.specialise.reading import Reading, read
from saddlemix.specialise.shown_optima import by_pieces, tangent_lines
from saddlemix.specialise.structures import k, y

Writer = Callable[[Problem, list[Half], Setting, list[Graph]], Written]
Shown = tuple[Written, Setting, bool]  # the last tells whether the direction of W counts

LEAST_PENALTY_NOTE = "Here $f$ leaves out $lam$ times the least value of the penalty."
_UNIT_NOTES = (
    "Here $m$, $b$, $V$ and the root of $Q$ are in the unit $epsilon$, which vanishes.",
    "So is $f$, the rise of the free energy over that of W = 0.",
)
_TANGENT_NOTE = "At the best constant, each output's loss has the slope $left$ from the left, which rises by $jump$."
_NEXT_ORDER_NOTE = "An output whose slopes do not jump has its bias fixed by the next order."
_BIAS_NOTES = (
    "The step function is 1/2 at 0.",
    "If several $b$ are least, the tails of the vanishing margins pick one.",
)


def one_output(problem: Problem, write: Writer) -> Shown:
    if problem.positive_loss is not None:
        raise InputError("The equations at lam=inf need one loss for both classes. solve takes that limit for any.")
    limit, loss, constant = regimes.strongly_penalised(problem), read(problem.loss), Vanishing(problem).constant
    halves, setting = setting_of(limit)
    term, slopes = setting.applied(halves[0]).term, constant.tangent
    if shape(problem.penalty).is_sparse or constant.bias[0] or slopes["left"][0] <= 0 <= slopes["right"][0]:
        setting.notes += [LEAST_PENALTY_NOTE, *_BIAS_NOTES]
        return _bias_alone(problem, term, loss.graph), setting, False

    left, right = map(textbook, loss.graph.slopes_at_zero)
    sides = [Piece(-sp.oo, sp.S.Zero, left * x), Piece(sp.S.Zero, sp.oo, right * x)]
    has_kink = bool(slopes["left"][0] < slopes["right"][0])
    tangent = (
        [side for side in sides if not side.value.has(sp.oo, -sp.oo)] if has_kink else [Piece(-sp.oo, sp.oo, right * x)]
    )
    setting.hide(derived.SITES)
    result = _in_unit(
        problem,
        setting,
        lambda: write(limit, halves, setting, [graph(tangent, loss.values), read(limit.penalty).graph]),
    )
    if problem.fit_bias and not has_kink:
        condition, definitions = _next_order(loss, term, graph(tangent, loss.values))
        result.definitions.extend(definitions)
        result.equations[:] = [(left, condition if left == 0 else right) for left, right in result.equations]
        setting.notes.append(
            "The slopes at 0 balance for any $b$, so the next order fixes it. A training margin has the mean $z$."
        )
    height, train_loss = textbook(limits.value_at(loss.graph, sp.S.Zero, loss.values)), entry("train_loss")
    result.observables.insert(
        2, (train_loss, _at_constant(term, height)[train_loss] if "rho" in setting.values else height)
    )
    return result, setting, True


def many_outputs(problem: Problem, write: Writer) -> Shown:
    limit, scores = regimes.strongly_penalised(problem), best_scores(problem)
    if shape(problem.penalty).is_sparse or scores.picked.sum() == 1:
        return *_scores_alone(problem, scores, write), False
    limit = replace(limit, penalty=simplest_penalty(limit.penalty))
    if scores.has_kink:  # the loss keeps its module, and is shown as its tangent
        limit = replace(limit, loss=problem.loss)
    halves, setting = setting_of(limit)
    if not scores.has_kink:
        setting.notes.append("Here $y$ is minus the loss's slope at the best constant.")
        setting.notes += ["Its Hessian there is $H$."] * ("H" in setting.values)
        setting.fix("V_hat", 0)
    result = _in_unit(problem, setting, lambda: write(limit, halves, setting, [read(limit.penalty).graph]))
    if scores.has_kink:
        result = _with_tangent(result, setting, scores, shown(problem).training.class_index)
    if not scores.picked.all():
        setting.values["B"] = scores.lags
        setting.notes.append("The best constant, less its greatest entry, is $B$.")
        lag = Matrix("B") / epsilon
        result = result.mapped(lambda expr: expr.replace(wrong, lambda mean, *others: wrong(mean + lag, *others)))
    return result, setting, True


def _scores_alone(problem: Problem, scores: Scores, write: Writer) -> tuple[Written, Setting]:
    at_rest = problem.varied("population", None)
    (loss, _), setting = setting_of(at_rest, use_symmetry=False)
    for name in ("m", "Q", "V", "m_hat", "Q_hat", "V_hat"):
        setting.fix(name, 0)
    setting.notes.append(LEAST_PENALTY_NOTE)
    result = write(at_rest, [loss], setting, [read(problem.penalty).graph])
    if scores.has_kink:  # the slope has no one value there
        risk = Total(setting.applied(loss).term.weight * operators.loss(Matrix("x"), k), k)
        result.equations[:] = [(Matrix("b"), operators.argmin(risk, Matrix("x"))) for _ in result.equations]
    result.equations[:0] = [(Matrix(name), sp.S.Zero) for name in "mQV"]
    return replace(result, free_energy=alpha * result.free_energy), setting


def _with_tangent(result: Written, setting: Setting, scores: Scores, labels: Indices) -> Written:
    """In place of a loss for each output, its slopes on both sides of the best constant."""
    assert scores.jumps is not None
    setting.values |= {"left": (-scores.forces - scores.jumps / 2)[labels], "jump": scores.jumps[labels]}
    setting.notes.append(_TANGENT_NOTE)
    setting.notes += [_NEXT_ORDER_NOTE] * (not scores.jumps.any(axis=0).all())
    others = [pair for pair in result.definitions if not isinstance(pair[0], AppliedUndef)]
    own = [pair for pair in result.definitions if pair[0].func in (operators.penalty, operators.radial)]
    return replace(result, definitions=[*others, *own, *tangent_lines(Matrix("x"), k).items()])


def _in_unit(problem: Problem, setting: Setting, write: Callable[[], Written]) -> Written:
    penalty = read(problem.penalty)
    powers = limits.leading_near_zero(penalty.graph, penalty.values)
    power, loses_weights = next(filter(None, powers)), shape(problem.penalty).is_smooth_at_zero and None in powers
    setting.notes += _UNIT_NOTES
    setting.hide(["train_loss", *["nonzero_fraction"] * loses_weights])
    setting.fix("lam", 1)
    if problem.outputs == 1:
        with_one_kind(setting)
    result = write()
    result.definitions.append((epsilon, (power.degree * power.coefficient * lam) ** (1 / (1 - power.degree))))
    return result


def _at_constant(term: Term, height: sp.Expr) -> dict[sp.Expr, sp.Expr]:
    return {
        name: value.xreplace({entry("loss_height", k): height}) for name, value in derived.at_constant(term).items()
    }


def _bias_alone(problem: Problem, term: Term, loss: Graph) -> Written:
    """The risk of a constant classifier, which its bias minimises."""
    bias = b if problem.fit_bias else sp.S.Zero
    values, wrong = _at_constant(term, operators.loss(y * bias)), sp.Heaviside(-y * bias)
    risk = values[entry("train_loss")]
    conditions = [(b, operators.argmin(risk.xreplace({b: x}), x))] if problem.fit_bias else []
    observables = {"train_error": Total(entry("rho", k) * wrong, k), "train_loss": risk}
    return Written(
        values[ENERGY],
        [(entry(name), sp.S.Zero) for name in "mQV"] + conditions,
        [(entry("error", k), wrong), *((entry(name), value) for name, value in observables.items())],
        [(operators.loss(x), by_pieces(loss))],
    )


def _next_order(loss: Reading, term: Term, tangent: Graph) -> tuple[sp.Expr, Pairs]:
    """What must vanish where the tangent's slopes balance for any bias, and the definitions that it needs."""
    mean, variance, force = entry("z", k), term.arguments[q], entry("g", k)
    margin = closed_mean(Optimum(term.envelope), tangent, x).xreplace(dict(term.arguments))
    definitions = [(mean, sp.expand_mul(margin))]
    if (bend := limits.bend(loss.graph, loss.values)) is None:
        ends = (limits.beside_zero(loss.graph, side, loss.values) for side in (-1, 1))
        condition, edges = _tail_balance(next(ends).lower, next(ends).upper, mean, variance)
        return condition, definitions + edges
    degree, *sides = bend
    left, right = (side / (degree * (sides[1] or sides[0])) for side in sides)
    pieces = [Piece(-sp.oo, sp.S.Zero, left * (-x) ** degree), Piece(sp.S.Zero, sp.oo, right * x**degree)]
    function = graph([Piece(-sp.oo, sp.oo, right * x**2)] if (left, degree) == (right, 2) else pieces, loss.values)
    half, slope = half_of(derived.NEXT_ORDER, derived.BEND), derivative_symbol(derived.BEND, M)
    value = closed_mean(Optimum(derived.BEND.envelope), function, half.means.steps[slope].args[0])
    meanings = {derived.weight: term.weight / alpha, derived.lever: y, slope: force}
    (condition,) = half.equations.values()
    return condition.xreplace(meanings), [*definitions, (force, substituted(value, {M: mean, q: variance}))]


def _tail_balance(lower: sp.Expr, upper: sp.Expr, mean: sp.Expr, variance: sp.Expr) -> tuple[sp.Expr, Pairs]:
    """Only the Gaussian tails that leave the linear piece push the bias. The nearest on each side must be as far."""
    above, below = (
        side * (end / epsilon - mean) / sp.sqrt(variance) if end.is_finite else sp.oo
        for side, end in ((1, upper), (-1, lower))
    )
    down, up = entry("down", k), entry("up", k)
    edges = [
        (name, sp.Piecewise((first, y > 0), (second, y < 0), evaluate=False))
        for name, first, second in ((down, above, below), (up, below, above))
    ]
    return operators.Least(down, k) - operators.Least(up, k), edges
