"""The optimum of an envelope whose Gaussian means have no closed form, written out so that it can be evaluated."""

from collections.abc import Mapping
from dataclasses import dataclass

import sympy as sp

from saddlemix.derive.calculus import solved
from saddlemix.derive.envelope import Optimum
from saddlemix.derive.functions import textbook
from saddlemix.derive.indices import entry
from saddlemix.derive.matrices import Matrix, SymmetricMatrix, expanded, inner, replaced
from saddlemix.derive.means import Average, Steps, wrong
from saddlemix.derive.pieces import Graph, x
from saddlemix.derive.stationarity import Half
from saddlemix.problem.formula import Formula
from saddlemix.specialise import operators
from saddlemix.specialise.operators import AtMost, Differs, argmax, argmin, diff, entry_mean, entry_sum

_VARIABLE = Matrix("variable")  # it is shown as x, once the optimiser has its own letter
_ENTRIES_NOTE = "A function of a number acts on each entry of a vector, and sum and mean run over those entries."


@dataclass(frozen=True)
class ShownOptimum:
    steps: Steps
    meanings: Mapping[sp.Expr, sp.Expr]  # of what the quadrature is asked for by name
    notes: tuple[str, ...]


def shown_optimum(half: Half, loss: Formula, penalty: Graph) -> ShownOptimum:
    best = Optimum(half.term.envelope)
    mean, root, _, _ = half.means.setting
    field, is_loss = best.envelope.field, half.term.name != "penalty"
    own = _of_loss(best, loss) if is_loss else _of_penalty(best, loss, penalty)
    noise = Matrix("xi" if is_loss else "eta")
    responses = {symbol: diff(node, field) for node, symbol in best.responses.items()}
    steps = {field: mean + root * noise, **own.steps}
    if best.g not in steps:
        slope = solved(best.field - field, best.g)
        steps[best.g] = sp.factor_terms(slope) if best.g_weight.is_commutative else slope
    return ShownOptimum(steps | responses, own.meanings, own.notes)


def by_pieces(graph: Graph) -> sp.Expr:
    """A convex function of `x`, with a case for each of its pieces."""
    arcs = [segment for segment in graph.segments if not segment.is_kink] or list(graph.segments)
    cases = [(sp.oo, sp.Lt(x, arcs[0].lower, evaluate=False))] if arcs[0].lower.is_finite else []
    for arc in arcs:
        cases.append((textbook(arc.value), sp.Le(x, arc.upper, evaluate=False) if arc.upper.is_finite else sp.true))
    cases += [(sp.oo, sp.true)] * bool(arcs[-1].upper.is_finite)
    return sp.Piecewise(*cases, evaluate=False) if len(cases) > 1 else cases[0][0]


def cross_entropy(scores: sp.Expr, target: sp.Expr) -> sp.Expr:
    return sp.log(entry_sum(sp.exp(scores))) - inner(scores, target)


def _objective(best: Optimum, optimiser: sp.Expr, height: sp.Expr) -> sp.Expr:
    """The terms of the envelope's objective that depend on the optimiser."""
    objective = replaced(best.envelope.objective, {best.envelope.optimiser: optimiser, best.height: height})
    return sp.Add(*(term for term in sp.Add.make_args(expanded(objective)) if term.has(_VARIABLE)))


def _of_loss(best: Optimum, loss: Formula) -> ShownOptimum:
    """Cross-entropy, or the constraint that it becomes where the data can be fitted."""
    target, sites = Matrix("y", *best.sites), best.sites
    meanings = {Average(entry("wrong", *sites)): Average(wrong(best.x, sp.S.Zero))}
    if loss.variant == "fitted":
        leads = AtMost(_VARIABLE + 1 - target, inner(_VARIABLE, target))
        optimum = argmin(_objective(best, _VARIABLE, sp.S.Zero), _VARIABLE, leads)
        note = "The constraint holds for each entry: the label's output leads every other by 1."
        return ShownOptimum({best.x: optimum}, meanings | {Average(best.height): sp.S.Zero}, (note,))
    anywhere, height = (operators.loss(at, *sites) for at in (_VARIABLE, best.x))
    steps = {anywhere: cross_entropy(_VARIABLE, target)}
    if best.g_weight == 0:
        steps |= {best.x: best.envelope.field, best.g: diff(height, best.x)}
    else:
        steps[best.x] = operators.prox(best.g_weight, best.envelope.field, sp.Symbol("loss"))
    return ShownOptimum(steps, meanings | {best.height: height}, (_ENTRIES_NOTE,))


def _of_penalty(best: Optimum, loss: Formula, penalty: Graph) -> ShownOptimum:
    steps = {operators.penalty(x): by_pieces(penalty)}
    weights, seen, notes = best.x, sp.S.One, [_ENTRIES_NOTE]
    if loss.name == "cross_entropy":  # the penalty sees a shift of all outputs, and the loss does not
        weights, seen = Matrix("all_weights", *best.sites), SymmetricMatrix("projector")
        notes.append("The matrix ${projector}$ projects the weights ${all_weights}$ on the outputs that sum to zero.")
    steps[weights] = argmax(_objective(best, seen * _VARIABLE, entry_sum(operators.penalty(_VARIABLE))), _VARIABLE)
    steps.setdefault(best.x, seen * weights)
    meanings = {
        best.height: entry_sum(operators.penalty(weights)),
        entry("nonzero", *best.sites): entry_mean(Differs(weights, sp.S.Zero)),
    }
    return ShownOptimum(steps, meanings, tuple(notes))
