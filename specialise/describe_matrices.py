"""The equations of one model with matrix order parameters, in the simplest form that its mixture allows."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from saddlemix.arrays import Array
from saddlemix.derive import free_energy as spec
from saddlemix.derive.indices import Index, Total, entry, indices_of, name_of
from saddlemix.derive.matrices import (
    Matrix,
    SymmetricMatrix,
    expanded,
    is_symbol,
    renamed,
    substituted,
    summed,
)
from saddlemix.derive.matrix_envelope import Average, Expect, Steps, derivative_symbol, replaced, square_root
from saddlemix.derive.matrix_stationarity import MatrixHalf
from saddlemix.derive.outright import positive_root
from saddlemix.derive.terms import FreeEnergy
from saddlemix.formula import Role
from saddlemix.many_class import setups
from saddlemix.many_class.modules import half_name, quadratic_name
from saddlemix.many_class.outright import is_outright, outright_data
from saddlemix.moments import BlockMoments
from saddlemix.problem import Problem
from saddlemix.reduction import reduced
from saddlemix.specialise import matrix_structures as matrices
from saddlemix.specialise import structures
from saddlemix.specialise.display import Pairs
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.matrix_modules import (
    graph_source,
    half_of,
    half_source,
    joined_modules,
    outright_source,
    solved_outright,
)
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import COVARIANCES, j, k

# The letters under which each term's steps are shown.
_LETTERS = {
    "loss": {
        "x": "h",
        "height": "loss",
        "g_response": "G",
        "loss_response": "A",
        "loss_slope": "g",
        "loss_optimum": "h",
    },
    "penalty": {"x": "w", "g": "s", "height": "penalty", "x_response": "S", "penalty_response": "S"}
    | {"penalty_slope": "s", "penalty_optimum": "w"},
}
_SAMPLED = {
    "loss": "The loss has the gradient $g$ = softmax($h$) - $y$ and the Hessian $H$ at $h$.",
    "penalty": "The penalty has the subgradient $s$ at the weights $w$, and $S$ is their response to the field.",
}
_WHOLE = {Total(spec.rho, k): sp.S.One, Total(structures.p, j): sp.S.One}
_ERRORS = (
    "wrong(mean, covariance) is the chance that such Gaussian scores miss the label.",
    "The test error is the mean of $error$ over the test set's clusters.",
)
_MAX_MARGIN = (
    "The loss is 0 where the label's output leads every other by 1, and infinite elsewhere.",
    "It has the subgradient $g$ at $h$, and $G$ is the response of $g$ to the field.",
)


class Setting(NamedTuple):
    """The arguments of `assembled`."""

    energy: FreeEnergy
    values: Mapping[str, Array]
    notes: list[str]
    title: str
    python: Callable[[], str]


def equations_of(problem: Problem) -> Equations:
    """For many outputs, or for any number where `is_outright` holds."""
    return solved_equations(problem) if is_outright(problem) else assembled(problem, *setting_of(problem))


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
    return Setting(energy, values, notes, title, python)


def assembled(
    problem: Problem,
    energy: FreeEnergy,
    values: Mapping[str, Array],
    notes: list[str],
    setting: str,
    python: Callable[[], str],
    halves: list[MatrixHalf] | None = None,
    known: Mapping[str, int] | None = None,
) -> Equations:
    """Both halves of a free energy in matrices. `setting` ends the title.

    A limit gives its own `halves`, and the numbers that it puts for some symbols.
    """
    halves = halves or [half_of(energy, f.role, quadratic_name(f)) for f in (problem.loss, problem.penalty)]
    penalty = f"{problem.penalty.name} penalty" if problem.penalty.name else "a typed penalty"
    energies, *sections = zip(*map(shown_half, halves), strict=True)
    pairs = [[(entry("f"), sum(energies))], *([pair for half in section for pair in half] for section in sections)]
    explained = sampling_notes(halves)
    if problem.loss.variant and halves[0].means.setting:  # a constraint has no Hessian
        pairs[2] = [pair for pair in pairs[2] if not (is_symbol(pair[0]) and name_of(pair[0]) == "G")]
        explained[:1] = _MAX_MARGIN
    (total,), equations, definitions, observables = map(equalities, _with_numbers(pairs, known) if known else pairs)
    return Equations(
        f"{problem.loss.name} loss with {penalty}, {setting}".capitalize().replace("_", " "),
        total,
        equations,
        definitions,
        observables,
        python=python,
        notes=(*notes, *explained, *_ERRORS),
        values=values,
    )


def _with_numbers(sections: list[Pairs], known: Mapping[str, int]) -> list[Pairs]:
    """Put in the known symbols, and then every definition that has become a number."""
    numbers = {name: sp.Integer(value) for name, value in known.items()}

    def rule(node: sp.Expr) -> sp.Expr | None:
        if isinstance(node, Root | Expect | Average) and substituted(node.args[0], rule) == 0:
            return sp.S.Zero
        if isinstance(node, Total):
            body = substituted(node.body, rule)
            return body if body == 0 else replaced(summed(body, node.index), _WHOLE)
        return numbers.get(name_of(node)) if is_symbol(node) else None

    while True:
        sections = [
            [(substituted(s, rule), substituted(v, rule)) for s, v in pairs if not is_symbol(s) or rule(s) is None]
            for pairs in sections
        ]
        found = {name_of(s): value for s, value in sections[2] if is_symbol(s) and value.is_Number}
        if not found:
            return sections
        numbers |= found


def sampling_notes(halves: list[MatrixHalf]) -> list[str]:
    notes = [_SAMPLED[half.term.name] for half in halves if half.means.setting]
    return notes + ["E is the mean over the standard normal vector $xi$."] * bool(notes)


def solved_equations(problem: Problem) -> Equations:
    """The square loss with ridge and Σ = ΔI: each equation gives an unknown from the ones before it."""
    loss, penalty, solution, steps = solved_outright(spec.FREE_ENERGY, problem.fit_bias)
    letters = _LETTERS["loss"] | _LETTERS["penalty"]
    shown = _inlined(solution | steps, [loss, penalty], letters)
    unknowns = {name_of(symbol) for symbol in solution}
    observed = {name_of(symbol) for half in (loss, penalty) for symbol in half.observables}
    energy = shown.pop(entry("free_energy"))
    shown.pop(Matrix("b_condition"), None)
    sections = [
        [(s, value if s in solution else expanded(value)) for s, value in shown.items() if wanted(name_of(s))]
        for wanted in (unknowns.__contains__, lambda name: name not in unknowns | observed, observed.__contains__)
    ]
    equations, definitions, observables = map(equalities, sections)
    notes = (
        "Cluster $k$ has the weight $rho$, the target $y$, and the loadings $U$ on a basis of the means.",
        "That basis has the Gram matrix $Theta$, and the variance is $Delta$.",
        "A number that is added to a matrix is that multiple of the identity, whose trace is $R$.",
        *_ERRORS,
    )
    return Equations(
        "Square loss with ridge penalty, solved outright",
        equalities([(entry("f"), energy)])[0],
        equations,
        definitions,
        observables,
        python=lambda: outright_source(spec.FREE_ENERGY, problem.fit_bias),
        notes=notes,
        values=_arrays(outright_data(problem)[0]) | {"R": np.array(problem.outputs)},
    )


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
    reduction = reduced(moments)
    values = setups.training_data(problem, reduction) | setups.coordinate_data(reduction)
    notes = ["Cluster $k$ has the weight $rho$, the target $y$, and the loadings $U$ on a basis of the means."]
    energy = _on_samples(problem, values, notes)
    if isinstance(moments, BlockMoments):
        means = matrices.gaussian_means if moments.offsets is None else matrices.shifted_gaussian_means
        energy = means(matrices.matrix_form(energy, _blocks(values, notes)))
        notes += ["The scaled entries of the means are centred on $mu$."] * (moments.offsets is not None)
    else:
        energy = matrices.matrix_form(energy)
        notes.append("Coordinate $j$ has the share $p$, the variance $Delta$ and the scaled means $mu$.")
    notes.append("A number that is added to a matrix is that multiple of the identity.")
    if problem.loss.name == "cross_entropy":
        notes.append("Vectors and matrices live on the outputs that sum to zero.")
    return energy, _arrays(values), notes


def _exchangeable(problem: Problem, moments: Any) -> tuple[FreeEnergy, dict[str, Array], list[str]]:
    samples, coordinates, _ = setups.exchangeable_data(problem, moments)
    values = samples | coordinates
    notes = [
        "The order parameters are multiples of the identity on the $R$ outputs that sum to zero.",
        "A kind of sample $k$ has the share $rho$. Its cluster's centred target is $e$, and its own is $y$.",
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


def shown_half(half: MatrixHalf) -> tuple[sp.Expr, Pairs, Pairs, Pairs]:
    """A half's share of the free energy, and its equations, definitions and observables."""
    steps = half.steps
    if half.means.setting:
        mean, root, x_weight, g_weight = half.means.setting
        x, g, xi = (Matrix(name, *indices_of(root)) for name in ("x", "g", "xi"))
        steps = steps | {x_weight * x + g_weight * g: mean + root * xi}
        if half.term.name == "loss":
            hessian, response = (SymmetricMatrix(name, *indices_of(root)) for name in ("H", "g_response"))
            steps[response] = (x_weight + hessian * g_weight) ** -1 * hessian
    shown = _inlined(steps, [half], _LETTERS[half.term.name])
    energy = shown.pop(entry("free_energy"))
    equations = [
        (sp.S.Zero if name_of(s).endswith("_condition") else s, expanded(shown.pop(s))) for s in half.equations
    ]
    observables = [(symbol, shown.pop(symbol)) for symbol in half.observables if symbol in shown]
    return energy, equations, list(shown.items()), observables


def _inlined(steps: Steps, halves: list[MatrixHalf], letters: Mapping[str, str]) -> Steps:
    """The steps in short letters, with gradients, roots and mere copies written in place."""
    gradients = {name_of(derivative_symbol(half.term, by)) for half in halves for by in half.term.arguments}
    arguments = {name_of(symbol) for half in halves for symbol in half.term.arguments}
    in_place = {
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
        return renamed(node, letters[name_of(node)]) if is_symbol(node) and name_of(node) in letters else None

    return {substituted(s, rule): substituted(value, rule) for s, value in steps.items() if s not in in_place}


class Root(sp.Function):
    """The symmetric square root."""

    def _latex(self, printer: Any, exp: Any = None) -> str:
        return f"{{{printer._print(self.args[0])}}}^{{{exp or 1}/2}}"

    def _sympystr(self, printer: Any) -> str:
        return f"sqrt({printer._print(self.args[0])})"


def equalities(pairs: Pairs) -> tuple[sp.Eq, ...]:
    def in_sums(expr: sp.Expr) -> sp.Expr:
        return expr.replace(lambda n: isinstance(n, Total) and n.is_commutative, lambda n: n.as_sum())

    return tuple(sp.Eq(left, in_sums(right), evaluate=False) for left, right in pairs)
