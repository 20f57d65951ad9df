"""The halves that a problem's solver runs, and the simplest form that its mixture allows them."""

from typing import Any

import numpy as np
import sympy as sp

from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.stationarity import Half, half_of
from saddlemix.describe.samples import TEST_SHARE_NOTE, tested_shares
from saddlemix.describe.simplest import Setting
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import BlockMoments, DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.solve.dense.bases import used_share
from saddlemix.solve.lookup import ignores_shift
from saddlemix.solve.many_class import setups
from saddlemix.solve.many_class.modules import quadratic_name, simplest_penalty
from saddlemix.solve.scalar.two_class import is_mirrored, reduction_of, sample_data
from saddlemix.specialise.dense_structures import dense, matrix_dense
from saddlemix.specialise.derivation import energy_of
from saddlemix.specialise.matrix_display import IDENTITY_NOTE, SUM_ZERO_NOTE
from saddlemix.specialise.matrix_modules import matrix_half
from saddlemix.specialise.matrix_structures import MATRIX_RULES, MATRIX_STRUCTURES
from saddlemix.specialise.structures import RULES, Rule, fewest_unknowns, g, i, j, k, y


def setting_of(problem: Problem, *, use_symmetry: bool = True) -> tuple[list[Half], Setting]:
    """The loss half and the penalty half."""
    if isinstance(moments := problem.mixture.moments, DenseMoments):
        halves, setting = _dense(problem, moments)
    else:
        halves, setting = _one_output(problem) if problem.outputs == 1 else _many_outputs(problem, use_symmetry)
    if "rho_test" in setting.values:
        setting.notes.insert(1, TEST_SHARE_NOTE)
    if np.all(setting.values["kappa"] == 1):
        setting.fix("kappa", 1)
    else:
        setting.notes.insert(1, "Its loss has the weight $kappa$.")
    if not problem.fit_bias:
        setting.fix("b", 0)
    if ignores_shift(problem.loss) and "e" not in setting.values:
        setting.notes.append(SUM_ZERO_NOTE)
    return halves, setting


def rules_of(problem: Problem) -> tuple[Rule, ...]:
    """Those that lead from `FREE_ENERGY` to the halves of `setting_of`."""
    if isinstance(problem.mixture.moments, DenseMoments):
        return fewest_unknowns, dense if problem.outputs == 1 else matrix_dense
    if problem.outputs == 1:
        return RULES[reduction_of(problem).structure]
    is_exchangeable = setups.uses_exchangeable(problem, setups.simplest_moments(problem))
    return MATRIX_RULES["exchangeable" if is_exchangeable else setups.reduction_of(problem).structure]


def has_mirror(problem: Problem) -> bool:
    """Whether turning every sample and its label over leaves the training set as it is."""
    if problem.outputs > 1 or problem.positive_loss or isinstance(problem.mixture.moments, DenseMoments):
        return False
    return is_mirrored(sample_data(problem, reduction_of(problem)))


def with_one_kind(setting: Setting) -> None:
    """Where all kinds of samples obey the same equations, one stands for them."""
    values = setting.values
    is_mirrored_pair = (
        "b" in setting.settled and len(values["rho"]) == 2 and np.ndim(values["y"]) == 1 and values["y"].sum() == 0
    )
    if (is_mirrored_pair and not values.keys() & {"U", "C", "kappa", "rho_test"} and setting.is_shared) or (
        "e" in values and len(values["rho"]) == 1
    ):
        values |= {name: values[name][0] for name in ("e", "y") if "e" in values}
        setting.drop(k)
        setting.fix("rho", 1)
        if is_mirrored_pair:
            setting.fix("y", 1)
            setting.notes[:] = [
                "The two clusters mirror each other, so the bias is 0 and one stands for both.",
                *(note for note in setting.notes if not note.startswith(("Cluster $k$", "Its mean", "All share"))),
            ]
        else:
            setting.notes[0] = "One cluster stands for all. Its target is $y$, and its centred target is $e$."
            setting.notes[:] = [note for note in setting.notes if not note.startswith("All share")]


def _scalar_half(formula: Formula, structure: str) -> Half:
    energy = energy_of(formula, structure)
    return half_of(energy, energy.named[formula.role])


def _margins(problem: Problem, values: dict[str, Any]) -> Setting:
    notes = ["Cluster $k$ has the weight $rho$ and the label $y$. Its mean margin is $M$."]
    if len(problem.training.share) > len(problem.mixture.weights):
        notes.append("Here each label and each scale of a cluster counts as a cluster.")
    return Setting(values | tested_shares(problem), notes)


def _one_output(problem: Problem) -> tuple[list[Half], Setting]:
    reduction = reduction_of(problem)
    setting = _margins(problem, sample_data(problem, reduction) | reduction.coordinates)
    values, basis = setting.values, setting.values["U"]
    if basis.shape[1] > 1:
        setting.by_sites("U", i, k)
    else:
        unit = np.abs(basis).max() * np.copysign(1, basis[:, 0] @ values["y"])
        values["U"], basis = basis[:, 0] / unit, np.array([unit])
        setting.drop(i)
        if np.allclose(values["U"], values["y"], rtol=0, atol=1e-12):
            setting.fix("U", y)
            setting.passes.append(lambda expr: sp.expand_mul(expr).xreplace({y**2: sp.S.One}) if expr.has(y) else expr)
        setting.notes.append(f"Its mean is ${'U' if 'U' in values else 'y'}$ times a shared one.")
    if "Theta" in values:
        values["Theta"] = basis @ values["Theta"] @ basis.T
    if "mu" in values:
        values["mu"] = values["mu"] @ basis.T
    _covariances(setting)
    _coordinates(setting)
    return [_scalar_half(problem.loss, "blocks"), _scalar_half(problem.penalty, reduction.structure)], setting


def _many_outputs(problem: Problem, use_symmetry: bool) -> tuple[list[Half], Setting]:
    moments = setups.simplest_moments(problem)
    if use_symmetry and setups.uses_exchangeable(problem, moments):
        assert isinstance(moments, BlockMoments)
        structure, setting = "exchangeable", _exchangeable(problem, moments)
    else:
        reduction = setups.reduction_of(problem)
        values = setups.training_data(problem, reduction) | setups.coordinate_data(reduction) | tested_shares(problem)
        notes = ["Cluster $k$ has the weight $rho$, the target $y$, and the loadings $U$ on a basis of the means."]
        structure, setting = reduction.structure, Setting(values, notes)
    _covariances(setting)
    _coordinates(setting)
    setting.values = plain_arrays(setting.values)
    setting.notes += [IDENTITY_NOTE] * (structure != "exchangeable")
    return _matrix_halves(problem, MATRIX_STRUCTURES[structure](FREE_ENERGY)), setting


def _matrix_halves(problem: Problem, energy: Any) -> list[Half]:
    functions = setups.loss_name(problem.loss), quadratic_name(problem.penalty)
    return [matrix_half(energy, "loss", functions[0]), matrix_half(energy, "penalty", functions[1])]


def _exchangeable(problem: Problem, moments: BlockMoments) -> Setting:
    samples, coordinates, labels = setups.exchangeable_data(problem, moments)
    values = samples | coordinates
    if not quadratic_name(problem.loss):
        values["y"] = values["y"] + 1 / problem.outputs
    if labels.any():  # a test sample has its true label, and any scale
        values["rho_test"] = (labels == 0) * ((samples["C"] == samples["C"].T) @ samples["rho"].ravel())
    notes = [
        "A kind of sample $k$ has the share $rho$. Its target is $y$, and its cluster's centred target is $e$.",
        "The order parameters are multiples of the identity on the $R$ outputs that sum to zero.",
    ]
    return Setting(values, notes)


def dense_inputs(problem: Problem, moments: DenseMoments) -> dict[str, Any]:
    """Those of `FREE_ENERGY` as it is written."""
    samples = problem.training
    return {
        "rho": samples.share,
        "kappa": samples.weight,
        "y": problem.encoded(samples.class_index),
        "mu": moments.means[samples.cluster],
        "Sigma": moments.covariances[samples.cluster] * samples.scale[:, None, None],
        "d": np.array(moments.means.shape[1]),
    }


def _dense(problem: Problem, moments: DenseMoments) -> tuple[list[Half], Setting]:
    values, d = dense_inputs(problem, moments), moments.means.shape[1]
    energy = fewest_unknowns(FREE_ENERGY)
    function = quadratic_name(simplest_penalty(problem.penalty))
    if function:  # it leaves a weight at 0 only where its coordinate is constant
        share = sp.Rational(round(used_share(moments, problem.fit_bias) * d), d)
        energy = energy.with_terms(penalty=energy.penalty.observing(nonzero_fraction=share))
    if problem.outputs == 1:
        setting = _margins(problem, values | {"y": values["y"][:, 0]})
        halves = [_scalar_half(problem.loss, "blocks"), matrix_half(dense(energy), "penalty", function)]
    else:
        notes = [
            "Cluster $k$ has the weight $rho$ and the target $y$.",
            "The vector $w$ joins the rows of the weights, and $I$ is the identity on the outputs.",
            "The trace over $d$ is partial: it leaves the outputs.",
        ]
        values |= setups.loss_inputs(problem)
        setting = Setting(values | {"I": np.eye(problem.outputs)} | tested_shares(problem), notes)
        halves = _matrix_halves(problem, matrix_dense(energy))
    setting.notes[1:1] = ["Its mean is $mu$ and its covariance $Sigma$, in $d$ dimensions.", IDENTITY_NOTE]
    setting.by_sites("U", i, k)
    setting.by_sites("C", g, k)
    return halves, setting


def _covariances(setting: Setting) -> None:
    values, loadings = setting.values, setting.values["C"]
    if loadings.shape[1] > 1:
        values["Delta"] = values["Delta"] @ loadings.T
        setting.by_sites("C", g, k)
        return
    values |= {"Delta": values["Delta"][:, 0], "C": loadings[:, 0]}
    setting.drop(g)
    if np.allclose(loadings, 1, rtol=0, atol=1e-12):
        setting.fix("C", 1)
    setting.notes.append("Its covariance is $C$ times a shared one." if "C" in values else "All share one covariance.")


def _coordinates(setting: Setting) -> None:
    values, notes = setting.values, setting.notes
    if "Theta" not in values:
        notes.append("Coordinate $j$ has the share $p$, the variance $Delta$ and the scaled means $mu$.")
        return
    notes += ["The scaled entries of the means are centred on $mu$."] * ("mu" in values)
    if len(values["p"]) > 1:
        notes.append("Block $j$ has the share $p$, the variance $Delta$ and the Gram matrix $Theta$.")
        return
    notes.append("The variance is $Delta$, and the means have the Gram matrix $Theta$.")
    values |= {name: values[name][0] for name in ("Delta", "Theta", "mu") if name in values}
    setting.drop(j)
    setting.fix("p", 1)


def plain_arrays(values: dict[str, Any]) -> dict[str, Any]:
    """Numbers and vectors without the axes that made them matrices."""
    extra = dict.fromkeys(["rho", "kappa", "p"], 2) | dict.fromkeys(["U", "y", "e", "mu"], 1)
    return {name: np.reshape(v, np.shape(v)[: np.ndim(v) - extra.get(name, 0)]) for name, v in values.items()}
