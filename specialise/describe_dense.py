"""The equations of one model on dense covariances."""

from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from saddlemix.derive import free_energy as spec
from saddlemix.derive.indices import entry
from saddlemix.derive.matrices import expanded
from saddlemix.derive.stationarity import loss_half
from saddlemix.derive.terms import FreeEnergy
from saddlemix.many_class.modules import half_name, quadratic_name
from saddlemix.moments import DenseMoments
from saddlemix.problem import Problem
from saddlemix.specialise import describe
from saddlemix.specialise.dense_modules import jacobian_source, penalty_source
from saddlemix.specialise.dense_structures import dense, matrix_dense
from saddlemix.specialise.derivation import source
from saddlemix.specialise.describe_matrices import assembled, equalities, sampling_notes, shown_half
from saddlemix.specialise.display import written_halves
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.matrix_modules import graph_source, half_of, half_source, joined_modules
from saddlemix.specialise.matrix_structures import MATRIX_STRUCTURES, unweighted
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import without_bias

_NOTES = (
    "Its mean is $mu$ and its covariance $Sigma$, in $d$ dimensions.",
    "A number that is added to a matrix is that multiple of the identity.",
)


def equations_of(problem: Problem, moments: DenseMoments) -> Equations:
    samples = problem.training
    values = {
        "mu": moments.means[samples.cluster],
        "Sigma": moments.covariances[samples.cluster] * samples.scale[:, None, None],
        "d": np.array(moments.means.shape[1]),
    }
    energy = unweighted(spec.FREE_ENERGY) if (samples.weight == 1).all() else spec.FREE_ENERGY
    energy = energy if problem.fit_bias else without_bias(energy)
    equations = (_one_output if problem.outputs == 1 else _many_outputs)(problem, energy)
    return replace(equations, title=f"{equations.title}, on dense covariances", values={**equations.values, **values})


def _one_output(problem: Problem, energy: FreeEnergy) -> Equations:
    """The loss half is that of every other structure."""
    setting, half = describe.sample_setting(problem), half_of(dense(energy), "penalty", quadratic_name(problem.penalty))
    result = written_halves([(loss_half(setting.energy), describe.graphs_of(problem)[:-1])])
    of_loss = describe.presented(problem, setting, result, "")
    share, *sections = shown_half(half)
    equations, definitions, observables = map(equalities, sections)
    (with_share,) = equalities([(entry("f"), expanded(share))])
    return replace(
        of_loss,
        free_energy=sp.Eq(entry("f"), of_loss.free_energy.rhs + with_share.rhs, evaluate=False),
        equations=of_loss.equations + equations,
        definitions=of_loss.definitions + definitions,
        observables=of_loss.observables + observables,
        python=partial(_source, problem),
        notes=(setting.notes[0], *_NOTES, *setting.notes[1:], *sampling_notes([half])),
    )


def _many_outputs(problem: Problem, energy: FreeEnergy) -> Equations:
    samples = problem.training
    values = {"rho": samples.share, "y": problem.encoded(samples.class_index), "kappa": samples.weight}
    notes = [
        "Cluster $k$ has the weight $rho$ and the target $y$.",
        *_NOTES,
        "The vector $w$ joins the rows of $W$. The trace over $d$ is partial: it leaves the outputs.",
        *["Vectors and matrices live on the outputs that sum to zero."] * (problem.loss.name == "cross_entropy"),
    ]
    return assembled(
        problem, matrix_dense(energy), values, notes, f"{problem.outputs} classes", partial(_source, problem)
    )


def _source(problem: Problem) -> str:
    function, energy = quadratic_name(problem.penalty), spec.FREE_ENERGY
    if problem.outputs == 1:
        sources = {f"loss {number + 1}": source(loss, "diagonal") for number, loss in enumerate(problem.losses)}
        sources["dense_jacobian"] = jacobian_source(energy)
    else:
        loss = quadratic_name(problem.loss)
        code = half_source(MATRIX_STRUCTURES["diagonal"](energy), "loss", loss, "diagonal")
        sources = {half_name("loss", loss, "diagonal"): code}
    sources["dense_penalty"] = penalty_source(energy, function)
    if not function:
        sources["the penalty's pieces"] = graph_source(read(problem.penalty).graph)
    return joined_modules(sources)
