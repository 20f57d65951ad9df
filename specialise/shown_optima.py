"""The optimum of an envelope whose Gaussian means have no closed form, written out so that it can be evaluated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import sympy as sp

from saddlemix.derive import vectors
from saddlemix.derive.calculus import solved
from saddlemix.derive.envelope import Optimum
from saddlemix.derive.functions import textbook
from saddlemix.derive.indices import Index, entry
from saddlemix.derive.matrices import KroneckerProduct, Matrix, SymmetricMatrix, expanded, inner, replaced
from saddlemix.derive.means import Average, Steps, wrong
from saddlemix.derive.pieces import Graph, x
from saddlemix.derive.stationarity import Half
from saddlemix.problem.formula import Formula
from saddlemix.specialise import operators
from saddlemix.specialise.display import substituted
from saddlemix.specialise.operators import AtMost, Differs, Root, argmax, argmin, diff, entry_mean, entry_sum
from saddlemix.specialise.reading import read, vector_expression

_VARIABLE = Matrix("variable")  # it is shown as x, once the optimiser has its own letter
_ENTRIES_NOTE = "Sum and mean run over a vector's entries. Inside them, arithmetic and functions act on each entry."
_NORMS_NOTE = "The function norms lists, for each feature, the norm of its weights."
_ramp = sp.Function("ramp")
_norms = sp.Function("norms", commutative=True)


class _Entry(Matrix):
    """A vector, where arithmetic acts on each of its entries."""

    is_commutative = is_real = True


@dataclass(frozen=True)
class Functions:
    loss: Formula
    penalty: Formula
    ignores_shift: bool  # the loss, of a constant that is added to all scores
    margin: float = 1.0  # by which the label's score leads, where a loss of the scores fits the data


@dataclass(frozen=True)
class ShownOptimum:
    steps: Steps
    meanings: Mapping[sp.Expr, sp.Expr]  # of what the quadrature is asked for by name
    notes: tuple[str, ...]


def shown_optimum(half: Half, functions: Functions) -> ShownOptimum:
    best = Optimum(half.term.envelope)
    mean, root, _, _ = half.means.setting
    field, is_loss = best.envelope.field, half.term.name != "penalty"
    is_joined = any(argument.has(KroneckerProduct) for argument in half.term.arguments.values())
    own = _of_loss(best, functions) if is_loss else _of_penalty(best, functions, is_joined)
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


def loss_lines(loss: Formula, scores: Matrix, sites: Sequence[Index]) -> Steps:
    """The loss of the scores, and the functions of one number that it is made of."""
    each, target = _Entry(*scores.args), _Entry("y", *sites)
    if loss.form == "scores":
        typed = vector_expression(loss)[0].replace(vectors.Sum, entry_sum)
        return {
            operators.loss(scores, *sites): substituted(
                typed, {vectors.h: each, vectors.y: target, vectors.size: sp.S(loss.size)}
            )
        }
    variant = loss.variant if loss.variant == "fitted" else None
    graphs = [read(replace(part, variant=variant)).graph for part in loss.split()]
    names = [operators.rival, operators.margin][-len(graphs) :]
    if loss.parts:
        terms = sp.Piecewise(
            (names[1](each), sp.Gt(target, 0, evaluate=False)), (names[0](-each), True), evaluate=False
        )
    else:
        terms = names[0]((2 * target - 1 if loss.size > 1 else target) * each)
    pieces = {name(x): by_pieces(graph) for name, graph in zip(names, graphs, strict=True)}
    return {operators.loss(scores, *sites): entry_sum(terms), **pieces}


def tangent_lines(scores: Matrix, site: Index) -> Steps:
    """A loss that is linear in each score on both sides of 0."""
    each = _Entry(*scores.args)
    return {
        operators.loss(scores, site): entry_sum(_Entry("left", site) * each + _Entry("jump", site) * _ramp(each)),
        _ramp(x): sp.Piecewise((0, x <= 0), (x, True)),
    }


def penalty_lines(penalty: Formula, weights: sp.Expr, is_joined: bool = False) -> tuple[sp.Expr, Steps]:
    """The penalty of a feature's weights, or of all features' if joined, and the functions that it is made of."""
    names = [operators.radial, operators.penalty] if penalty.form == "norm" else [operators.penalty]
    values = {
        operators.radial: entry_sum(operators.radial(_norms(weights)))
        if is_joined
        else operators.radial(Root(inner(weights, weights))),
        operators.penalty: entry_sum(operators.penalty(weights)),
    }
    parts = dict(zip(names, penalty.split(), strict=False))
    return sp.Add(*map(values.get, parts)), {name(x): by_pieces(read(part).graph) for name, part in parts.items()}


def _objective(best: Optimum, optimiser: sp.Expr, height: sp.Expr) -> sp.Expr:
    """The terms of the envelope's objective that depend on the optimiser."""
    objective = replaced(best.envelope.objective, {best.envelope.optimiser: optimiser, best.height: height})
    return sp.Add(*(term for term in sp.Add.make_args(expanded(objective)) if term.has(_VARIABLE)))


def _of_loss(best: Optimum, functions: Functions) -> ShownOptimum:
    loss, target, sites = functions.loss, Matrix("y", *best.sites), best.sites
    meanings = {Average(entry("wrong", *sites)): Average(wrong(best.x, sp.S.Zero))}
    if (loss.variant, loss.form) == ("fitted", "scores"):
        margin = sp.nsimplify(functions.margin, tolerance=1e-12, rational=True)
        leads = AtMost(_VARIABLE + margin - margin * target, inner(_VARIABLE, target))
        optimum = argmin(_objective(best, _VARIABLE, sp.S.Zero), _VARIABLE, leads)
        note = f"The constraint holds for each entry: the label's output leads every other by {margin}."
        return ShownOptimum({best.x: optimum}, meanings | {Average(best.height): sp.S.Zero}, (note,))
    height, steps = operators.loss(best.x, *sites), loss_lines(loss, _VARIABLE, sites)
    if best.g_weight == 0:
        steps |= {best.x: best.envelope.field, best.g: diff(height, best.x)}
    else:
        steps[best.x] = operators.prox(best.g_weight, best.envelope.field, sp.Symbol("loss"))
    if loss.variant == "fitted":  # a constraint that is met costs nothing
        meanings[Average(best.height)] = sp.S.Zero
    return ShownOptimum(steps, meanings | {best.height: height}, (_ENTRIES_NOTE,))


def _of_penalty(best: Optimum, functions: Functions, is_joined: bool) -> ShownOptimum:
    anywhere, steps = penalty_lines(functions.penalty, _VARIABLE, is_joined)
    weights, seen, notes = best.x, sp.S.One, [_ENTRIES_NOTE]
    notes += [_NORMS_NOTE] * (is_joined and functions.penalty.form == "norm")
    if functions.ignores_shift:  # the penalty sees a shift of all outputs, and the loss does not
        weights, seen = Matrix("all_weights", *best.sites), SymmetricMatrix("projector")
        notes.append("The matrix ${projector}$ projects the weights ${all_weights}$ on the outputs that sum to zero.")
    steps[weights] = argmax(_objective(best, seen * _VARIABLE, anywhere), _VARIABLE)
    steps.setdefault(best.x, seen * weights)
    meanings = {
        best.height: penalty_lines(functions.penalty, weights, is_joined)[0],
        entry("nonzero", *best.sites): entry_mean(Differs(weights, sp.S.Zero)),
    }
    return ShownOptimum(steps, meanings, tuple(notes))
