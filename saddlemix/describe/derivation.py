"""A model's derivation, from its estimator to the equations that are solved."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from math import inf

import numpy as np
import sympy as sp

from saddlemix.derive import free_energy as spec
from saddlemix.derive import limits
from saddlemix.derive.indices import entry
from saddlemix.derive.matrices import Matrix, SymmetricMatrix, transposed
from saddlemix.derive.pieces import Graph
from saddlemix.derive.rescaling import Scaling
from saddlemix.derive.terms import FreeEnergy
from saddlemix.describe import steps
from saddlemix.describe.equations import equations_for, threshold_equations
from saddlemix.describe.samples import shown
from saddlemix.describe.settings import rules_of, setting_of
from saddlemix.describe.steps import equal
from saddlemix.problem.problem import Problem
from saddlemix.solve import regimes
from saddlemix.solve.backends import solver_for
from saddlemix.solve.lookup import shape
from saddlemix.solve.many_class.modules import simplest_penalty
from saddlemix.specialise import operators
from saddlemix.specialise.appendix import Block, Derivation, Section
from saddlemix.specialise.equations import Equations, asked_limit
from saddlemix.specialise.matrix_structures import QUADRATICS
from saddlemix.specialise.reading import read
from saddlemix.specialise.shown_optima import loss_lines, penalty_lines

_ORDER_PARAMETERS = (
    "As $n$ and $d$ grow at a fixed $alpha$, the scores of a new sample from cluster $k$ are normal, with the mean "
    "$m_k$ + $b$ and the covariance $Q_k$. So $m$ is the overlap of the weights with a cluster's mean, and $Q$ "
    "their norm in its covariance:",
    "The third order parameter $V_k$ is the response of a sample's scores to a force on them. It is the step size "
    "of the proximal that takes a new sample's scores to those that it would have had in the training set. The "
    "conjugates $m_hat$, $Q_hat$ and $V_hat$ are the mean, the variance and the stiffness of the force that the "
    "samples put on a weight.",
)
_FREE_ENERGY = (
    "The least risk per dimension is the value at a saddle point of the replica-symmetric free energy (Loureiro et "
    "al., arXiv:2106.03791, equation 168, with its signs mended). It holds for every convex loss and penalty:"
)


def derivation_for(problem: Problem, alpha: float | None, lam: float | None) -> Derivation:
    asked, equations, problem = asked_limit(alpha, lam), equations_for(problem, alpha, lam), shown(problem)
    rules = rules_of(problem)
    energies = [*accumulate(rules, lambda energy, rule: rule(energy), initial=spec.FREE_ENERGY)]
    specialised: list[Block] = []
    for rule, before, after in zip(rules, energies, energies[1:], strict=False):
        specialised += [_meaning(rule), steps.changed_lines(before, after)]
    sections = [
        _estimator(problem),
        Section("The order parameters", [_ORDER_PARAMETERS[0], _overlaps(), _ORDER_PARAMETERS[1]]),
        Section("The free energy", [_FREE_ENERGY, steps.energy_lines(spec.FREE_ENERGY)]),
        Section("This case", specialised),
    ]
    if asked is None:
        sections += _solved(problem, equations)
    else:
        sections += _of_limit(problem, energies[-1], equations, asked)
    if equations.solved:
        sections.append(steps.final(equations.solved, "Their solution"))
    return Derivation(equations.title.partition(", where")[0], sections)


def _meaning(rule: object) -> str:
    """A rule's docstring would be too terse."""
    return _MEANINGS[getattr(rule, "__name__", "")]


_MEANINGS = {
    "one_output": "Two classes need one output, with the labels $y$ = 1 and -1. Every matrix over the outputs is "
    "then a number, and the loss is a function of the margin.",
    "fewest_unknowns": "Write each cluster's mean in a basis of the means, with the loadings $U$, and its "
    "covariance in a basis of the covariances, with the loadings $C$. The order parameters combine in the same way.",
    "shared_covariances": "Write each cluster's covariance in a basis of the covariances, with the loadings $C$. "
    "Then $Q$ and $V$ combine in the same way.",
    "diagonal": "The covariances are diagonal, so the penalty term splits into coordinates. Those of the kind $j$ have "
    "the share $p$, the variance $Delta$ and the mean entries $mu$, times the root of $d$.",
    "matrix_form": "The covariances are diagonal, so the penalty term splits into coordinates of the kinds $j$, "
    "with the shares $p$ and the variances $Delta$. The columns of $m$ belong to a basis of the means, with the "
    "loadings $U$.",
    "gaussian_means": "The entries of the means are normal, with the Gram matrix $Theta$. Their part of the field "
    "joins its variance.",
    "shifted_gaussian_means": "The entries of the means are normal about $mu$, with the Gram matrix $Theta$. That "
    "part of the field joins its variance.",
    "exchangeable": "Any permutation of the classes leaves the data as they are. On the $R$ outputs that sum to "
    "zero, every matrix is then a multiple of the identity, the bias is 0, and a cluster's mean scores lie along "
    "its centred target $e$. The covariances are diagonal, and the entries of the means are normal with the "
    "variance $Theta$.",
    "dense": "With one output, the order parameters are numbers. The penalty term keeps its matrices over the "
    "coordinates.",
    "matrix_dense": "The rows of the weights are joined into one vector, on which Kronecker products act.",
}
_GROUP = sp.Function("group", commutative=True)  # a penalty on all the weights of the feature i


def _estimator(problem: Problem) -> Section:
    mixture, sample = problem.mixture, operators.SAMPLE
    scores = operators.SCORES
    risk = operators.Across(sp.Function("loss", commutative=True)(scores), sample) + spec.lam * operators.Across(
        (_GROUP if problem.penalty.form == "norm" else operators.penalty)(operators.WEIGHT), operators.ENTRY
    )
    data = (
        f"There are $n$ = $alpha$ $d$ samples in $d$ dimensions, from {len(mixture.weights)} Gaussian clusters in "
        f"{len(mixture.classes)} classes. Cluster $k$ has the share $rho_k$, a mean $mu_k$ whose norm is of order 1, "
        "and the covariance $Sigma_k$. Its loss has the weight $kappa_k$. The weights $W$ and the bias $b$ "
        "minimise the risk"
    )
    kinds = ["A cluster with noisy labels or random scales counts as several."] * (
        len(problem.training.share) > len(mixture.weights)
    )
    functions = _vector_functions(problem) if problem.outputs > 1 else []
    meaning = (
        "Here the loss sees a sample's one-hot target $y$"
        if functions
        else "Here the loss sees a sample's scores times its label"
    )
    params = [
        equal(sp.Symbol(n), sp.Float(repr(v), ""))
        for f in (*problem.losses, problem.penalty)
        for n, v in f.params.items()
    ]
    lines = [*functions, *_function_lines(problem), *params]
    return Section(
        "The estimator and the data", [data, [equal(entry("risk"), risk)], " ".join([*kinds, f"{meaning}, and"]), lines]
    )


def _vector_functions(problem: Problem) -> list[sp.Eq]:
    h, w = Matrix("h"), Matrix("w")
    is_square = problem.loss.name == "square"
    lines = (
        {operators.loss(h): QUADRATICS["square"].xreplace({Matrix("x"): h})}
        if is_square
        else loss_lines(problem.loss, h, ())
    )
    if problem.penalty.form == "norm":
        value, parts = penalty_lines(problem.penalty, w)
        lines |= {_GROUP(w): value, **parts}
    return [equal(left, right) for left, right in lines.items()]


def _overlaps() -> list[sp.Eq]:
    W, k = Matrix("W"), spec.k
    return [
        equal(Matrix("m", k), W * Matrix("mu", k) / sp.sqrt(spec.d)),
        equal(Matrix("Q", k), W * SymmetricMatrix("Sigma", k) * transposed(W) / spec.d),
    ]


def _graphs(problem: Problem) -> dict[str, Graph]:
    names = ["loss", "positive"][: len(problem.losses)]
    graphs = {name: read(loss).graph for name, loss in zip(names, problem.losses, strict=True) if problem.outputs == 1}
    return graphs | {"penalty": read(problem.penalty).graph}


def _function_lines(problem: Problem) -> list[sp.Eq]:
    """Those of one number."""
    return [] if problem.penalty.form == "norm" else steps.function_lines(_graphs(problem))


def _solved(problem: Problem, equations: Equations, unit: str = "") -> Iterator[Section]:
    simplest = replace(problem, penalty=simplest_penalty(problem.penalty)) if problem.outputs > 1 else problem
    return steps.common_sections(setting_of(simplest)[0], _graphs(simplest), equations, unit)


def _of_limit(
    problem: Problem, energy: FreeEnergy, equations: Equations, asked: tuple[str, float]
) -> Iterator[Section]:
    def rescaled(heading: str, scaling: Scaling, variant: Problem) -> Section:
        known = _function_lines(problem)
        functions = [line for line in _function_lines(variant) if line not in known]
        becomes: list[Block] = ["In these units the functions become", functions] if functions else []
        return Section(heading, [*steps.rescaling(energy, scaling), *becomes])

    if asked == ("alpha", inf):
        yield rescaled("Infinitely many samples", spec.POPULATION, variant := regimes.population(problem))
        yield from _solved(variant, equations, asked[0])
    elif asked == ("lam", inf):
        variant, degree = regimes.strongly_penalised(problem), sp.nsimplify(shape(problem.penalty).degree_at_zero)
        yield rescaled(
            "An infinite penalty", spec.STIFF if variant.penalty.variant == "stiff" else spec.vanishing(degree), variant
        )
        yield from _solved(variant, equations, asked[0])
    else:
        if equations.otherwise:
            variant = regimes.fitted(problem)
            yield rescaled("No penalty, on data that can be fitted", _fitted_scaling(variant), variant)
            yield from _solved(variant, equations, asked[0])
        yield rescaled(
            "No penalty, on data that cannot be fitted", spec.UNREGULARISED, variant := regimes.unregularised(problem)
        )
        *earlier, last = _solved(variant, equations.otherwise or equations, asked[0])
        yield from earlier[: 1 if equations.otherwise else None]
        yield last
        if equations.otherwise:
            yield _threshold(problem)


def _fitted_scaling(problem: Problem) -> Scaling:
    if not regimes.margins_diverge(problem):
        return spec.FITTED
    far = read(problem.penalty)
    return spec.diverging(next(power.degree for power in limits.leading_powers(far.graph, sp.oo, far.values) if power))


def _threshold(problem: Problem) -> Section:
    value, equations = solver_for(problem).threshold, threshold_equations(problem)
    text = (
        "The two branches meet where $V$ vanishes on the fitted one. By the scaling of its equations, that is the "
        "same as holding $V$ at 1 while the penalty, for which any ridge will do, vanishes. The weights then "
        "outgrow every margin that the loss asks for. "
    )
    found = (
        f"The threshold is $alpha$ = {value:.5g}."
        if np.isfinite(value)
        else "Here the data can be fitted at any $alpha$."
    )
    if equations is None:
        return Section(
            "The threshold", [text + "So $alpha$ takes the place of the size of $V$ among the unknowns.", found]
        )
    homogeneous = "These hold for any sizes of $Q$ and $V$. With both set to 1, they fix $alpha$."
    return Section(
        "The threshold",
        [text + "That leaves", equations.equations, "where", equations.relevant_definitions(), homogeneous, found],
    )
