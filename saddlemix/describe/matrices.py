"""The equations of one model with matrix order parameters, in the simplest form that its mixture allows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.arrays import Array
from saddlemix.derive import free_energy as spec
from saddlemix.derive.closed_root import positive_root
from saddlemix.derive.functions import Parameter
from saddlemix.derive.indices import Index, Total, entry, name_of
from saddlemix.derive.matrices import Matrix, expanded, is_symbol, renamed, substituted, summed
from saddlemix.derive.matrix_envelope import Average, Expect, Steps, derivative_symbol, replaced, square_root, wrong
from saddlemix.derive.matrix_stationarity import MatrixHalf
from saddlemix.derive.pieces import Graph
from saddlemix.derive.terms import FreeEnergy
from saddlemix.describe.optimum import ShownOptimum, shown_optimum
from saddlemix.describe.samples import TEST_SHARE_NOTE, problem_parameters, tested_shares
from saddlemix.problem.formula import Role
from saddlemix.problem.module_names import half_name
from saddlemix.problem.moments import BlockMoments
from saddlemix.problem.problem import Problem
from saddlemix.solve.many_class import setups
from saddlemix.solve.many_class.closed_form import closed_form_data, has_closed_form
from saddlemix.solve.many_class.modules import quadratic_name
from saddlemix.solve.reduction import reduced, without_idle
from saddlemix.specialise import matrix_structures as matrices
from saddlemix.specialise import structures
from saddlemix.specialise.display import Pairs, Written, finished, with_parameters, with_test_error
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.matrix_modules import (
    closed_form_source,
    graph_source,
    half_of,
    half_source,
    joined_modules,
    solved_in_closed_form,
)
from saddlemix.specialise.operators import Root
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import COVARIANCES, j, k

# The letters under which each term's steps are shown.
_LETTERS = {
    "loss": {
        "x": "h",
        "g_response": "G",
        "loss_response": "A",
        "loss_slope": "g",
        "loss_optimum": "h",
        "variable": "x",
    },
    "penalty": {"x": "w", "g": "s", "x_response": "S", "variable": "x"}
    | {"penalty_response": "S", "penalty_slope": "s", "penalty_optimum": "w"},
}
_WHOLE = {Total(spec.rho, k): sp.S.One}
IDENTITY_NOTE = "A number that is added to a matrix is that multiple of the identity."
SUM_ZERO_NOTE = "Vectors and matrices live on the outputs that sum to zero, and are inverted there."
_WRONG_NOTE = "wrong(mean, covariance, $y$) is the chance that the largest of such Gaussian scores is not the target's."


@dataclass(frozen=True)
class Setting:
    """The free energy on one mixture, with the values of its symbols and notes on their meaning."""

    energy: FreeEnergy
    values: Mapping[str, Array]
    notes: tuple[str, ...]
    title: str  # it ends that of the equations
    python: Callable[[], str]
    penalty: Graph


def equations_of(problem: Problem) -> Equations:
    """For many outputs, or for any number where `has_closed_form` holds."""
    return solved_equations(problem) if has_closed_form(problem) else assembled(problem, setting_of(problem))


def setting_of(problem: Problem, *, use_symmetry: bool = True) -> Setting:
    moments = setups.simplest_moments(problem)
    exchangeable = use_symmetry and setups.uses_exchangeable(problem, moments)
    energy, values, notes = (_exchangeable if exchangeable else _general)(problem, moments)
    structure = "exchangeable" if exchangeable else reduced(moments).structure
    functions: dict[Role, str | None] = {"loss": setups.loss_name(problem), "penalty": quadratic_name(problem.penalty)}

    def python() -> str:
        generic = matrices.MATRIX_STRUCTURES[structure](spec.FREE_ENERGY)
        sources = {
            half_name(role, function, structure): half_source(generic, role, function, structure)
            for role, function in functions.items()
        }
        if not quadratic_name(problem.penalty):
            sources["the penalty's pieces"] = graph_source(read(problem.penalty).graph)
        return joined_modules(sources)

    title = f"{problem.outputs}{' exchangeable' * exchangeable} classes"
    return Setting(energy, values, tuple(notes), title, python, read(problem.penalty).graph)


def assembled(
    problem: Problem, setting: Setting, halves: list[MatrixHalf] | None = None, known: Mapping[str, int] | None = None
) -> Equations:
    """Both halves of a free energy in matrices. A limit gives its own, and numbers for some symbols."""
    halves = halves or [half_of(setting.energy, f.role, quadratic_name(f)) for f in (problem.loss, problem.penalty)]
    result, notes = written_matrices(halves, problem, setting.penalty, at_field="V" in (known or {}))
    penalty = f"{problem.penalty.name} penalty" if problem.penalty.name else "a typed penalty"
    title = f"{problem.loss.name} loss with {penalty}, {setting.title}".capitalize().replace("_", " ")
    setting = replace(setting, title=title, notes=(*setting.notes, *notes))
    return _presented(problem, setting, _with_numbers(result, known) if known else result)


def _presented(problem: Problem, setting: Setting, result: Written) -> Equations:
    result, values = with_parameters(with_test_error(result, setting.values), problem_parameters(problem))
    names = {name_of(symbol) for part in result.parts() for symbol in part.atoms(sp.Symbol, Matrix)}
    notes = [*setting.notes, *[TEST_SHARE_NOTE] * ("rho_test" in setting.values), _WRONG_NOTE]
    if "R" in names and "R" not in setting.values:
        values["R"] = np.array(setups.output_basis(problem).shape[1])
        notes.append("The identity has the trace $R$.")
    if "P" in names:
        centring = np.eye(problem.outputs) - 1 / problem.outputs
        values["P"] = np.kron(centring, np.eye(int(setting.values.get("d", 1)))).astype(float)
    return Equations(
        setting.title, *finished(result), python=setting.python, notes=tuple(notes), values={**setting.values, **values}
    )


def _with_numbers(result: Written, known: Mapping[str, int]) -> Written:
    """Put in the known symbols, and then every definition that has become a number."""
    numbers = {name: sp.Integer(value) for name, value in known.items()}

    def rule(node: sp.Expr) -> sp.Expr | None:
        if isinstance(node, Root | Expect | Average) and substituted(node.args[0], rule) == 0:
            return sp.S.Zero
        if isinstance(node, Total):
            body = substituted(node.body, rule)
            return body if body == 0 else replaced(summed(body, node.index), _WHOLE)
        return numbers.get(name_of(node)) if _is_ours(node) else None

    def kept(pairs: Pairs) -> Pairs:
        return [(left, right) for left, right in pairs if not is_symbol(left) or rule(left) is None]

    while True:
        result = replace(result, equations=kept(result.equations), definitions=kept(result.definitions))
        result = result.mapped(lambda expr: substituted(expr, rule))
        if not (found := {name_of(s): value for s, value in result.definitions if is_symbol(s) and value.is_Number}):
            return result
        numbers |= found


def _is_ours(node: sp.Expr) -> bool:
    return is_symbol(node) and not isinstance(node, Parameter)


def solved_equations(problem: Problem) -> Equations:
    """The square loss with ridge and Σ = ΔI: each equation gives an unknown from the ones before it."""
    loss, penalty, solution, steps = solved_in_closed_form(spec.FREE_ENERGY, problem.fit_bias)
    shown = _inlined(solution | steps, [loss, penalty], _LETTERS["loss"] | _LETTERS["penalty"], {})
    unknowns = {name_of(symbol) for symbol in solution}
    observed = {name_of(symbol) for half in (loss, penalty) for symbol in half.observables}
    energy = shown.pop(entry("free_energy"))
    shown.pop(Matrix("b_condition"), None)
    sections = [
        [(s, value if s in solution else expanded(value)) for s, value in shown.items() if wanted(name_of(s))]
        for wanted in (unknowns.__contains__, observed.__contains__, lambda name: name not in unknowns | observed)
    ]
    notes = (
        "Cluster $k$ has the weight $rho$, the target $y$, and the loadings $U$ on a basis of the means.",
        "That basis has the Gram matrix $Theta$, and the variance is $Delta$.",
        IDENTITY_NOTE,
    )
    setting = Setting(
        spec.FREE_ENERGY,
        _arrays(closed_form_data(problem)[0]) | tested_shares(problem),
        notes,
        "Square loss with ridge penalty, solved in closed form",
        lambda: closed_form_source(spec.FREE_ENERGY, problem.fit_bias),
        read(problem.penalty).graph,
    )
    return _presented(problem, setting, Written(energy, *sections))


def _on_samples(problem: Problem, values: dict[str, Any], notes: list[str]) -> FreeEnergy:
    """The free energy with the fewest covariances, and only the weights that it needs. Updates its arguments."""
    energy = spec.FREE_ENERGY if problem.fit_bias else structures.without_bias(spec.FREE_ENERGY)
    if np.all(values["kappa"] == 1):
        energy = matrices.unweighted(energy)
        del values["kappa"]
    else:
        notes.append("Its loss has the weight $kappa$.")
    loadings = values.pop("C")
    if loadings.shape[1] > 1:
        values["Delta"] = values["Delta"] @ loadings.T
        return energy
    values["Delta"] = values["Delta"][:, 0]
    if np.allclose(loadings, 1, rtol=0, atol=1e-12):
        notes.append("All share one covariance.")
        return structures.spanned(energy, COVARIANCES, sp.S.One, None)
    values["C"] = loadings[:, 0]
    notes.append("Its covariance is $C$ times a shared one.")
    return structures.spanned(energy, COVARIANCES, entry("C", k), None)


def _general(problem: Problem, moments: Any) -> tuple[FreeEnergy, dict[str, Array], list[str]]:
    reduction = without_idle(reduced(moments), moments, problem)
    values = setups.training_data(problem, reduction) | setups.coordinate_data(reduction) | tested_shares(problem)
    notes = ["Cluster $k$ has the weight $rho$, the target $y$, and the loadings $U$ on a basis of the means."]
    energy = _on_samples(problem, values, notes)
    if isinstance(moments, BlockMoments):
        means = matrices.gaussian_means if moments.offsets is None else matrices.shifted_gaussian_means
        energy = means(matrices.matrix_form(energy, _blocks(values, notes)))
        notes += ["The scaled entries of the means are centred on $mu$."] * (moments.offsets is not None)
    else:
        energy = matrices.matrix_form(energy)
        notes.append("Coordinate $j$ has the share $p$, the variance $Delta$ and the scaled means $mu$.")
    notes.append(IDENTITY_NOTE)
    if problem.loss.name == "cross_entropy":
        notes.append(SUM_ZERO_NOTE)
    return energy, _arrays(values), notes


def _exchangeable(problem: Problem, moments: Any) -> tuple[FreeEnergy, dict[str, Array], list[str]]:
    samples, coordinates, labels = setups.exchangeable_data(problem, moments)
    values = samples | coordinates
    if problem.loss.name == "cross_entropy":
        values["y"] = values["y"] + 1 / problem.outputs
    if labels.any():  # a test sample has its true label, and any scale
        values["rho_test"] = (labels == 0) * ((samples["C"] == samples["C"].T) @ samples["rho"].ravel())
    notes = [
        "The order parameters are multiples of the identity on the $R$ outputs that sum to zero.",
        "A kind of sample $k$ has the share $rho$. Its target is $y$, and its cluster's centred target is $e$.",
    ]
    energy = _on_samples(problem, values, notes)
    return matrices.exchangeable(energy, _blocks(values, notes)), _arrays(values), notes


def _blocks(values: dict[str, Any], notes: list[str]) -> Index | None:
    """The index of the blocks, or None if there is only one. Updates its arguments."""
    if len(values["p"]) > 1:
        notes.append("Block $j$ has the share $p$, the variance $Delta$ and the Gram matrix $Theta$.")
        return j
    notes.append("The variance is $Delta$, and the means have the Gram matrix $Theta$.")
    del values["p"]
    values |= {name: values[name][0] for name in ("Delta", "Theta", "mu") if name in values}
    return None


def _arrays(values: Mapping[str, Any]) -> dict[str, Array]:
    """Numbers and vectors without the axes that made them matrices."""
    extra = dict.fromkeys(["rho", "kappa", "p"], 2) | dict.fromkeys(["U", "y", "e", "mu"], 1)
    return {name: np.reshape(v, np.shape(v)[: np.ndim(v) - extra.get(name, 0)]) for name, v in values.items()}


def written_matrices(
    halves: list[MatrixHalf], problem: Problem, penalty: Graph, *, at_field: bool = False
) -> tuple[Written, tuple[str, ...]]:
    """These halves' share of the free energy and their equations, with the notes that they need."""
    energy, notes = sp.S.Zero, list[str]()
    equations, observables, definitions = Pairs(), Pairs(), Pairs()
    for half in halves:
        own = (
            shown_optimum(half, problem, penalty, at_field=at_field) if half.means.setting else ShownOptimum({}, {}, ())
        )
        shown = _inlined(
            {**half.term.arguments, **own.steps, **half.steps}, [half], _LETTERS[half.term.name], own.meanings
        )
        energy += shown.pop(entry("free_energy"))
        equations += [
            (sp.S.Zero if name_of(s).endswith("_condition") else s, expanded(shown.pop(s))) for s in half.equations
        ]
        observables += [(symbol, shown.pop(symbol)) for symbol in half.observables if symbol in shown]
        definitions += shown.items()
        notes += own.notes
    return Written(energy, equations, observables, definitions), tuple(dict.fromkeys(notes))


def _inlined(
    steps: Steps, halves: list[MatrixHalf], letters: Mapping[str, str], meanings: Mapping[sp.Expr, sp.Expr]
) -> Steps:
    """The steps in short letters, with gradients, roots, mere copies and these meanings written in place."""
    gradients = {name_of(derivative_symbol(half.term, by)) for half in halves for by in half.term.arguments}
    arguments = {name_of(symbol) for half in halves for symbol in half.term.arguments}
    in_place = dict(meanings) | {
        symbol: value
        for symbol, value in steps.items()
        if is_symbol(symbol)
        and (name_of(symbol) in {*gradients, "root"} or (name_of(symbol) in arguments and is_symbol(value)))
    }

    def rule(node: sp.Expr) -> sp.Expr | None:
        if node in in_place:
            return substituted(in_place[node], rule)
        if isinstance(node, Total):
            return replaced(summed(expanded(substituted(node.body, rule)), node.index), _WHOLE)
        if isinstance(node, positive_root):
            return node.textbook()
        if isinstance(node, square_root):
            return Root(substituted(node.args[0], rule))
        if isinstance(node, wrong):
            return wrong(*(substituted(part, rule) for part in node.args), Matrix("y", k))
        return renamed(node, letters[name_of(node)]) if _is_ours(node) and name_of(node) in letters else None

    return {substituted(s, rule): substituted(value, rule) for s, value in steps.items() if s not in in_place}
