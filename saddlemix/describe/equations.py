"""The equations of a model, or of one of its limits."""

from collections.abc import Callable
from dataclasses import replace
from math import inf

import numpy as np
import sympy as sp

from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.indices import Total, entry
from saddlemix.derive.limits import confined, domain
from saddlemix.derive.matrices import Contracted, KroneckerProduct, Matrix, tr
from saddlemix.derive.pieces import Graph
from saddlemix.derive.stationarity import Half
from saddlemix.describe import vanishing
from saddlemix.describe.functions import shown_functions
from saddlemix.describe.samples import TEST_SHARE_NOTE, shown, tested_shares
from saddlemix.describe.settings import has_mirror, plain_arrays, setting_of, with_one_kind
from saddlemix.describe.simplest import Setting
from saddlemix.problem.formula import Variant
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.solve import regimes
from saddlemix.solve.backends import solver_for
from saddlemix.solve.dense.bases import along_held_weights
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class.closed_form import closed_form_data, closed_form_module, has_closed_form
from saddlemix.solve.many_class.modules import quadratic_name, simplest_penalty
from saddlemix.solve.many_class.setups import output_basis
from saddlemix.solve.many_class.shift import shift_makes_zeros
from saddlemix.specialise.display import Written, finished, substituted, with_parameters, with_test_error, written
from saddlemix.specialise.equations import Equations, asked_limit
from saddlemix.specialise.matrix_display import (
    IDENTITY_NOTE,
    WRONG_NOTE,
    solved_steps,
    symbol_names,
    with_numbers,
    written_matrices,
)
from saddlemix.specialise.matrix_modules import solved_in_closed_form
from saddlemix.specialise.reading import read
from saddlemix.specialise.statements import joined
from saddlemix.specialise.structures import k, y

_FITTED_NOTES = (
    "Here $V$ is $lam$ times the true one, $m_hat$ and $V_hat$ are over $lam$,",
    "$Q_hat$ is over its square, and $f$ is the rise of the free energy over $lam$.",
)
_MARGIN_NOTE = "Margins are in units of the least one, which grows without bound."
_POPULATION_NOTE = "Here $f$, $m_hat$ and $V_hat$ are over $alpha$."
_REST_NOTE = (
    "Each output has a problem of its own, so $V$ is diagonal, and each mean but the errors is over two fields."
)
_HELD_NOTE = "All weights are equal, so the one coordinate is the sum of the features over the root of their number."
_SHIFT_NOTE = "The penalty still picks a shift of each feature's weights, and so which of them are 0."


def equations_for(problem: Problem, alpha: float | None, lam: float | None) -> Equations:
    limit, model = asked_limit(alpha, lam), _Model(problem)
    if limit is None:
        return model.ordinary()
    return {("alpha", inf): model.on_population, ("lam", 0): model.unpenalised, ("lam", inf): model.penalised}[limit]()


def threshold_equations(problem: Problem) -> Equations | None:
    """For one output: the fitted equations with no penalty, in which the loss's constraint has become a cone."""
    return None if problem.outputs > 1 or problem.positive_loss else _Model(problem).at_threshold()


def _with_dense_numbers(result: Written) -> Written:
    """As `with_numbers`. A Kronecker product or a partial trace of a mere number would lose its size."""

    def whole(node: sp.Expr) -> sp.Expr:
        if isinstance(node, KroneckerProduct) and node.args[0] == 0:
            return sp.S.Zero
        is_bare = isinstance(node, Contracted) and node.args[0].is_commutative
        return node.args[0] * tr(node.args[1]) * Matrix("I") if is_bare else node

    def rewritten(expr: sp.Expr) -> sp.Expr:
        return expr.replace(lambda node: isinstance(node, KroneckerProduct | Contracted), whole)

    result = with_numbers(result.mapped(rewritten)).mapped(rewritten)
    factors = {product.args[0] for _, value in result.definitions for product in value.atoms(KroneckerProduct)}
    result.equations[:] = [
        (left, right * Matrix("I") if left in factors and right.is_commutative else right)
        for left, right in result.equations
    ]
    return result


class _Model:
    def __init__(self, problem: Problem) -> None:
        self.solved, self.is_mirrored = problem, problem.fit_bias and has_mirror(problem)
        self.problem = shown(replace(problem, fit_bias=False) if self.is_mirrored else problem)

    def ordinary(self) -> Equations:
        problem = self.problem
        if problem.outputs > 1 and has_closed_form(problem):
            return self._closed_form()
        equations = self._described(problem, "")
        return replace(equations, solved=self._closed_form()) if has_closed_form(problem) else equations

    def unpenalised(self) -> Equations:
        """The fitted branch of λ = 0, with the unregularised one as its `otherwise`."""
        regimes.check_fitting(problem := self.problem)
        regular = self._described(regimes.unregularised(problem), ", at $lam$ = 0, where the data cannot be fitted")
        if (diverges := regimes.margins_diverge(problem)) and "far" not in shape(problem.penalty).variants:
            return regular
        regime, notes = ", at $lam$ = 0, where the data can be fitted", [*_FITTED_NOTES, *[_MARGIN_NOTE] * diverges]
        return replace(self._described(regimes.fitted(problem), regime, *notes), otherwise=regular)

    def at_threshold(self) -> Equations | None:
        problem = self.problem
        ridge: Variant = "ridge_on_cone" if regimes.margins_diverge(problem) else "ridge_on_domain"
        if ridge not in shape(problem.penalty).variants:
            return None
        halves, setting = setting_of(variant := problem.varied("fitted", "free"))
        setting.fix("lam", 1)
        setting.hide(["train_error", "train_loss", "nonzero_fraction"])
        with_one_kind(setting)
        readings = [read(formula) for formula in (variant.loss, variant.penalty)]
        ends = ([end if end.is_infinite else sp.S.Zero for end in domain(one.graph)] for one in readings)
        cones = [confined(sp.S.Zero, low, high, one.values) for (low, high), one in zip(ends, readings, strict=True)]
        equations = self._presented(
            variant, self._written(variant, halves, setting, cones), setting, ", at its threshold"
        )
        return replace(equations, observables=())

    def on_population(self) -> Equations:
        return self._described(regimes.population(self.problem), ", at infinite $alpha$")

    def penalised(self) -> Equations:
        limit, regime = regimes.strongly_penalised(self.problem), ", at infinite $lam$"
        if limit.penalty.variant == "stiff":
            held = along_held_weights(limit)
            return self._described(held, regime, vanishing.LEAST_PENALTY_NOTE, *[_HELD_NOTE] * (held is not limit))
        show = vanishing.one_output if limit.outputs == 1 else vanishing.many_outputs
        result, setting, has_direction = show(self.problem, self._written)
        return self._presented(limit, result, setting, regime + ", where only the bias is left" * (not has_direction))

    def _described(self, variant: Problem, regime: str, *notes: str) -> Equations:
        simplest = replace(variant, penalty=simplest_penalty(variant.penalty)) if variant.outputs > 1 else variant
        halves, setting = setting_of(simplest)
        setting.notes += notes
        if variant.loss.variant or variant.penalty.variant:
            setting.fix("lam", 1)
        if variant.loss.variant == "population":
            setting.notes.append(_POPULATION_NOTE)
            setting.fix("Q_hat", 0)
            setting.fix("V", 0)
        if variant.is_fitted and variant.loss.form == "scores" and quadratic_name(variant.loss):
            setting.notes.append("Here $y$ is the scores at which the loss is least.")
        if variant.is_fitted:  # the constraint's own loss is 0, and the true one is its least value
            setting.hide(["train_loss", *["train_error"] * (variant.outputs > 1)])
        if variant.penalty.variant == "free" and shift_makes_zeros(self.problem):
            setting.hide(["nonzero_fraction"])
            setting.notes.append(_SHIFT_NOTE)
        with_one_kind(setting)
        graphs = [read(formula).graph for formula in (*simplest.losses, simplest.penalty) if formula.form != "scores"]
        return self._presented(variant, self._written(variant, halves, setting, graphs), setting, regime)

    def _written(self, problem: Problem, halves: list[Half], setting: Setting, graphs: list[Graph]) -> Written:
        result = Written(sp.S.Zero, [], [], [])
        for half in map(setting.applied, halves):
            if half.term.envelope.optimiser.is_commutative:
                result += written([(half, graphs[:-1] if half.term.name == "loss" else graphs[-1:])])
            else:
                part, notes = written_matrices(half, shown_functions(problem.loss, problem.penalty))
                result, setting.notes = result + part, [*dict.fromkeys([*setting.notes, *notes])]
        if not (problem.loss.variant or problem.penalty.variant):
            return result
        if isinstance(problem.mixture.moments, DenseMoments):
            return _with_dense_numbers(result)
        return with_numbers(result) if problem.outputs > 1 else result

    def _closed_form(self) -> Equations:
        """The square loss with ridge and Σ = ΔI: each equation gives an unknown from the ones before it."""
        problem = self.problem
        notes = [
            "Cluster $k$ has the weight $rho$, the target $y$, and the loadings $U$ on a basis of the means.",
            "That basis has the Gram matrix $Theta$, and the variance is $Delta$.",
            IDENTITY_NOTE,
            *[TEST_SHARE_NOTE] * bool(tested_shares(problem)),
            WRONG_NOTE,
        ]
        setting = Setting(plain_arrays(closed_form_data(problem)[0]) | tested_shares(problem), notes)
        result = solved_steps(*solved_in_closed_form(FREE_ENERGY, problem.fit_bias))
        title = "Square loss with ridge penalty, solved in closed form"
        return self._finished(title, result, setting, lambda: joined({"closed_form": closed_form_module(problem)}))

    def _presented(self, variant: Problem, result: Written, setting: Setting, regime: str) -> Equations:
        problem = self.problem
        *losses, penalty = (
            f"{f.name if f.role == 'loss' else f.given} {f.role}" if f.name else f"a typed {f.role}"
            for f in (*problem.losses, problem.penalty)
        )
        title = f"{losses[0] if len(losses) == 1 else 'a loss for each class'} with {penalty}".replace(
            "_", " "
        ).capitalize()
        if problem.outputs > 1:
            title += f", {problem.outputs}{' exchangeable' * ('e' in setting.values)} classes"
            title += ", one against the rest" * (problem.loss.form == "each")
            setting.notes += [_REST_NOTE] * (problem.loss.form == "each" and problem.penalty.form != "norm")
            setting.notes.append(WRONG_NOTE)
        else:
            result = result.mapped(lambda expr: substituted(expr, {y**2: sp.S.One}))
        if self.is_mirrored and "rho" in setting.values:
            setting.notes.append("The classes mirror each other, so the bias is 0.")
        title += ", on dense covariances" * isinstance(problem.mixture.moments, DenseMoments) + regime
        return self._finished(title, result, setting, lambda: joined(solver_for(self.solved).modules(variant)))

    def _finished(self, title: str, result: Written, setting: Setting, python: Callable[[], str]) -> Equations:
        problem = self.problem
        result = result.mapped(lambda expr: substituted(expr, {Total(entry("rho", k), k): sp.S.One}))
        result, values = with_parameters(with_test_error(result, setting.values), problem.params)
        names = symbol_names(result)
        if "R" in names and "R" not in setting.values:
            values["R"] = np.array(output_basis(problem).shape[1])
            setting.notes.append("The identity has the trace $R$.")
        if "P" in names:
            centring = np.eye(problem.outputs) - 1 / problem.outputs
            values["P"] = np.kron(centring, np.eye(int(setting.values.get("d", 1)))).astype(float)
        return Equations(
            title, *finished(result), python=python, notes=tuple(setting.notes), values=setting.values | values
        )
