"""The equations of a model with many outputs at λ = 0, λ = ∞ and α = ∞."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import sympy as sp

from saddlemix.derive import limits
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.indices import name_of
from saddlemix.derive.matrices import Matrix, inner, renamed, substituted
from saddlemix.derive.matrix_stationarity import loss_half
from saddlemix.describe.limits import FITTED_NOTES, MARGIN_NOTE, POPULATION_NOTE
from saddlemix.describe.matrices import assembled, setting_of
from saddlemix.describe.vanishing import LEAST_PENALTY_NOTE, UNIT_NOTES, leading_penalty
from saddlemix.errors import InputError
from saddlemix.problem.formula import Variant
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class.modules import quadratic_name, simplest_penalty
from saddlemix.solve.many_class.shift import shift_makes_zeros
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.matrix_modules import half_of
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import STRUCTURES


def without_penalty(problem: Problem) -> Equations:
    """The fitted branch of λ = 0, with the unregularised one as its `otherwise`."""
    regular = _rescaled(problem, limits.UNREGULARISED, None, "free", "at $lam$ = 0, where the data cannot be fitted")
    diverges = shape(problem.loss).minimisers is None
    if diverges and "far" not in shape(problem.penalty).variants:
        return regular
    notes, regime = [*FITTED_NOTES, *[MARGIN_NOTE] * diverges], "at $lam$ = 0, where the data can be fitted"
    fitted = _rescaled(problem, limits.FITTED, "fitted", "far" if diverges else None, regime, *notes)
    return replace(_without(fitted, "train_error", "train_loss"), otherwise=regular)


def on_population(problem: Problem) -> Equations:
    return _rescaled(problem, limits.POPULATION, None, "free", "at infinite $alpha$", POPULATION_NOTE)


def with_infinite_penalty(problem: Problem) -> Equations:
    """W vanishes, so the loss is linear around the best constant classifier, and only the direction of W is left."""
    penalty, samples, regime = shape(problem.penalty), problem.training, "at infinite $lam$"
    if "stiff" in penalty.variants:
        return _rescaled(problem, limits.STIFF, None, "stiff", regime, LEAST_PENALTY_NOTE)
    if penalty.minimisers is None:
        raise InputError("lam=inf needs a penalty that attains its minimum.")
    pulls = np.bincount(samples.class_index, samples.share * samples.weight)
    if penalty.degree_at_zero == 1 or (problem.fit_bias and np.ptp(pulls) > 1e-12):
        setting = setting_of(problem, use_symmetry=False)
        halves = [half_of(setting.energy, "loss", quadratic_name(problem.loss))]
        known = dict.fromkeys(["m", "Q", "V", "m_hat", "Q_hat", "V_hat"], 0)
        title = f"{setting.title}, {regime}, where only the bias is left"
        setting = replace(setting, title=title, notes=(*setting.notes, LEAST_PENALTY_NOTE))
        alone = assembled(problem, setting, halves, known)
        zeros = (sp.Eq(Matrix(name), 0, evaluate=False) for name in "mQV")
        return replace(alone, equations=(*zeros, *alone.equations))

    setting = setting_of(problem)
    linear = loss_half(setting.energy, -inner(Matrix("y"), Matrix("x")))

    def at_next_order(node: sp.Expr) -> sp.Expr | None:
        # The slopes balance by themselves. The curvature is the same along all outputs, so the optima must too.
        if isinstance(node, Matrix) and node.name == "Psi_loss_M":
            return renamed(node, "loss_optimum")
        return None

    equations = {
        symbol: substituted(value, at_next_order) if name_of(symbol) == "b_condition" else value
        for symbol, value in linear.equations.items()
    }
    halves = [replace(linear, equations=equations), half_of(setting.energy, "penalty", quadratic_name(problem.penalty))]
    values, notes, leading = dict(setting.values), [*setting.notes, *UNIT_NOTES], leading_penalty(read(problem.penalty))
    if problem.fit_bias or problem.loss.name == "cross_entropy":
        values["y"] = values["y"] - values["y"].mean(axis=-1, keepdims=True)
        notes.append("The target $y$ and the bias are centred over the outputs.")
    setting = replace(
        setting, values=values, notes=tuple(notes), title=f"{setting.title}, {regime}", penalty=leading.graph
    )
    shown = assembled(problem, setting, halves, {"lam": 1, "V_hat": 0})
    shown = _without(shown, "train_loss", *["nonzero_fraction"] * (not leading.counts_weights))
    return replace(shown, definitions=(*shown.definitions, sp.Eq(limits.epsilon, leading.unit, evaluate=False)))


def _rescaled(
    problem: Problem, scaling: limits.Scaling, loss: Variant | None, penalty: Variant | None, regime: str, *notes: str
) -> Equations:
    varied = problem.varied(loss, penalty)
    varied = replace(varied, penalty=simplest_penalty(varied.penalty))
    setting = setting_of(varied)
    halves = [half_of(setting.energy, f.role, quadratic_name(f)) for f in (varied.loss, varied.penalty)]
    if varied.penalty.name not in (None, problem.penalty.name) and penalty == "far":
        notes += (f"At large weights the penalty is a {varied.penalty.name}.",)
    setting = replace(setting, notes=(*setting.notes, *notes), title=f"{setting.title}, {regime}")
    shown = assembled(problem.varied(loss, None), setting, halves, _fixed_by(scaling))
    if penalty == "free" and shift_makes_zeros(problem):
        note = "The penalty still picks a shift of each feature's weights, and so which of them are 0."
        return replace(_without(shown, "nonzero_fraction"), notes=(*shown.notes, note))
    return shown


def _fixed_by(scaling: limits.Scaling) -> Mapping[str, int]:
    """The parameter and λ become 1, and unknowns that drop out become 0. Orders are the same for any outputs."""
    energy = STRUCTURES["diagonal"](FREE_ENERGY)
    before, after = (
        {name_of(symbol) for symbol in (*each.order_parameters, *each.conjugates)}
        for each in (energy, limits.limit(energy, scaling).energy)
    )
    return dict.fromkeys(sorted(before - after), 0) | {scaling.parameter: 1, "lam": 1}


def _without(equations: Equations, *names: str) -> Equations:
    return replace(equations, observables=tuple(eq for eq in equations.observables if name_of(eq.lhs) not in names))
