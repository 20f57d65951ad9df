"""The equations of one two-class model, in the simplest form that its mixture allows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from saddlemix.arrays import Array
from saddlemix.derive import free_energy as spec
from saddlemix.derive.indices import entry
from saddlemix.derive.pieces import Graph
from saddlemix.derive.terms import FreeEnergy
from saddlemix.describe.matrices import solved_equations
from saddlemix.describe.samples import TEST_SHARE_NOTE, problem_parameters, tested_shares
from saddlemix.problem.moments import BlockMoments, DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.solve.many_class import has_closed_form
from saddlemix.solve.scalar.two_class import reduction_of, sample_data
from saddlemix.specialise import structures
from saddlemix.specialise.derivation import joined_source
from saddlemix.specialise.display import Written, finished, substituted, with_parameters, with_test_error, written
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import k, y


@dataclass(frozen=True)
class Setting:
    """The free energy on one mixture, with the values of its symbols and notes on their meaning."""

    energy: FreeEnergy
    structure: str
    values: Mapping[str, Array]
    notes: tuple[str, ...]


def equations_of(problem: Problem) -> Equations:
    setting = setting_of(problem)
    result = written(setting.energy, *graphs_of(problem))
    equations = presented(problem, setting, result, "")
    return replace(equations, solved=solved_equations(problem)) if has_closed_form(problem) else equations


def graphs_of(problem: Problem) -> list[Graph]:
    return [read(formula).graph for formula in (*problem.losses, problem.penalty)]


def presented(problem: Problem, setting: Setting, result: Written, regime: str) -> Equations:
    formulas = *problem.losses, problem.penalty
    result = with_test_error(result, setting.values).mapped(lambda expr: substituted(expr, {y**2: sp.S.One}))
    result, values = with_parameters(result, problem_parameters(problem))
    *losses, penalty = (f"{f.name} {f.role}" if f.name else f"a typed {f.role}" for f in formulas)
    loss = losses[0] if len(losses) == 1 else "a loss for each class"
    title = f"{loss[0].upper()}{loss[1:]} with {penalty}{regime}".replace("_", " ")
    return Equations(
        title,
        *finished(result),
        python=lambda: joined_source(formulas, setting.structure),
        notes=setting.notes,
        values={**setting.values, **values},
    )


def sample_setting(problem: Problem) -> Setting:
    """What the samples' labels and weights settle, whatever their moments."""
    mixture, samples = problem.mixture, problem.training
    values = {"rho": samples.share, "y": problem.encoded(samples.class_index)[:, 0]}
    energy = structures.one_output(spec.FREE_ENERGY)
    notes = ["Cluster $k$ has the weight $rho$ and the label $y$. Its mean margin is $M$."]
    if len(samples.share) > len(mixture.weights):
        notes.append("Here each label and each scale of a cluster counts as a cluster.")
    if tested := tested_shares(problem):
        values |= tested
        notes.append(TEST_SHARE_NOTE)
    if (samples.weight == 1).all():
        energy = energy.rewritten(lambda expr: expr.xreplace({spec.kappa: sp.S.One}))
    else:
        values["kappa"] = samples.weight
        notes.append("Its loss has the weight $kappa$.")
    if not problem.fit_bias:
        energy = structures.without_bias(energy)
    return Setting(energy, "", values, tuple(notes))


def setting_of(problem: Problem) -> Setting:
    moments, plain = problem.mixture.moments, sample_setting(problem)
    assert not isinstance(moments, DenseMoments)
    reduction, energy, values, notes = reduction_of(problem), plain.energy, dict(plain.values), list(plain.notes)
    data, coordinates = sample_data(problem, reduction), dict(reduction.coordinates)

    basis = data["U"]
    if basis.shape[1] == 1:
        unit = np.abs(basis).max() * np.copysign(1, basis[:, 0] @ data["y"])
        opposite = np.allclose(basis[:, 0] / unit, data["y"], rtol=0, atol=1e-12)
        values |= {} if opposite else {"U": basis[:, 0] / unit}
        energy = structures.spanned(energy, structures.MEANS, y if opposite else entry("U", k), None)
        if opposite:
            energy = energy.rewritten(
                lambda expr: sp.expand_mul(expr).xreplace({y**2: sp.S.One}) if expr.has(y) else expr
            )
        notes.append(f"Its mean is ${'y' if opposite else 'U'}$ times a shared one.")
        basis = np.array([unit])
    if data["C"].shape[1] == 1:
        uniform = np.allclose(data["C"], 1, rtol=0, atol=1e-12)
        values |= {} if uniform else {"C": data["C"][:, 0]}
        energy = structures.spanned(energy, structures.COVARIANCES, sp.S.One if uniform else entry("C", k), None)
        notes.append("All share one covariance." if uniform else "Its covariance is $C$ times a shared one.")
        coordinates["Delta"] = coordinates["Delta"][:, 0]
    else:
        coordinates["Delta"] = coordinates["Delta"] @ data["C"].T

    if isinstance(moments, BlockMoments):
        coordinates["Theta"] = basis @ coordinates["Theta"] @ basis.T
        isotropic = len(moments.fractions) == 1
        energy = structures.diagonal(energy, None if isotropic else structures.j)
        if moments.offsets is None:
            energy = structures.gaussian_means(energy)
        else:
            coordinates["mu"] = coordinates["mu"] @ basis.T
            energy = structures.shifted_gaussian_means(energy)
            notes.append("The scaled entries of the means are centred on $mu$.")
        if isotropic:
            coordinates = {name: value[0] for name, value in coordinates.items() if name != "p"}
            notes.append("The variance is $Delta$, and the means have the Gram matrix $Theta$.")
        else:
            notes.append("Block $j$ has the share $p$, the variance $Delta$ and the Gram matrix $Theta$.")
    else:
        coordinates["mu"] = coordinates["mu"] @ basis.T
        energy = structures.diagonal(energy)
        notes.append("Coordinate $j$ has the share $p$, the variance $Delta$ and the scaled mean $mu$.")
    return Setting(energy, reduction.structure, values | coordinates, tuple(notes))
