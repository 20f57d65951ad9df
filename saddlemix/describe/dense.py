"""The equations of one model on dense covariances."""

from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from saddlemix.arrays import Array
from saddlemix.derive import free_energy as spec
from saddlemix.derive.matrices import expanded
from saddlemix.derive.stationarity import loss_half
from saddlemix.derive.terms import FreeEnergy
from saddlemix.describe import two_class as describe
from saddlemix.describe.matrices import IDENTITY_NOTE, SUM_ZERO_NOTE, Setting, assembled, written_matrices
from saddlemix.describe.samples import tested_shares
from saddlemix.problem.module_names import half_name
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.solve.dense.bases import used_share
from saddlemix.solve.many_class.modules import quadratic_name
from saddlemix.specialise.dense_modules import jacobian_source, penalty_source
from saddlemix.specialise.dense_structures import dense, matrix_dense
from saddlemix.specialise.derivation import source
from saddlemix.specialise.display import Written, written_halves
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.matrix_modules import graph_source, half_of, half_source, joined_modules
from saddlemix.specialise.matrix_structures import MATRIX_STRUCTURES, unweighted
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import without_bias

_NOTES = ("Its mean is $mu$ and its covariance $Sigma$, in $d$ dimensions.", IDENTITY_NOTE)


def equations_of(problem: Problem, moments: DenseMoments) -> Equations:
    samples = problem.training
    values = {
        "mu": moments.means[samples.cluster],
        "Sigma": moments.covariances[samples.cluster] * samples.scale[:, None, None],
        "d": np.array(moments.means.shape[1]),
    }
    energy = unweighted(spec.FREE_ENERGY) if (samples.weight == 1).all() else spec.FREE_ENERGY
    energy = energy if problem.fit_bias else without_bias(energy)
    if quadratic_name(problem.penalty):  # it leaves a weight at 0 only where its coordinate is constant
        share = sp.Rational(round(used_share(moments, problem.fit_bias) * int(values["d"])), int(values["d"]))
        energy = energy.with_terms(penalty=energy.penalty.observing(nonzero_fraction=share))
    equations = (_one_output if problem.outputs == 1 else _many_outputs)(problem, energy, values)
    return replace(equations, title=f"{equations.title}, on dense covariances")


def _one_output(problem: Problem, energy: FreeEnergy, values: dict[str, Array]) -> Equations:
    """The loss half is that of every other structure."""
    setting, (*losses, penalty) = describe.sample_setting(problem), describe.graphs_of(problem)
    of_loss = written_halves([(loss_half(setting.energy), losses)])
    half = half_of(dense(energy), "penalty", quadratic_name(problem.penalty))
    result, notes = written_matrices([half], problem, penalty)
    result = Written(
        of_loss.free_energy + expanded(result.free_energy),
        of_loss.equations + result.equations,
        of_loss.observables + result.observables,
        of_loss.definitions + result.definitions,
    )
    first, *others = setting.notes
    setting = replace(setting, values={**setting.values, **values}, notes=(first, *_NOTES, *others, *notes))
    return replace(describe.presented(problem, setting, result, ""), python=partial(_source, problem))


def _many_outputs(problem: Problem, energy: FreeEnergy, values: dict[str, Array]) -> Equations:
    samples, is_weighted = problem.training, energy.loss.weight.has(spec.kappa)
    values |= {"rho": samples.share, "y": problem.encoded(samples.class_index), "I": np.eye(problem.outputs)}
    values |= tested_shares(problem) | ({"kappa": samples.weight} if is_weighted else {})
    notes = (
        "Cluster $k$ has the weight $rho$ and the target $y$.",
        *["Its loss has the weight $kappa$."] * is_weighted,
        *_NOTES,
        "The vector $w$ joins the rows of the weights, and $I$ is the identity on the outputs.",
        "The trace over $d$ is partial: it leaves the outputs.",
        *[SUM_ZERO_NOTE] * (problem.loss.name == "cross_entropy"),
    )
    title, source = f"{problem.outputs} classes", partial(_source, problem)
    return assembled(problem, Setting(matrix_dense(energy), values, notes, title, source, read(problem.penalty).graph))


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
