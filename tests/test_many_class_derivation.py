"""The modules for many outputs follow from the free energy, and their differentials are right."""

import re
from dataclasses import replace

import numpy as np
import pytest

import saddlemix as sm
from saddlemix.derive import free_energy as spec
from saddlemix.derive.matrices import Matrix, SymmetricMatrix
from saddlemix.solve.many_class.setups import setup_of
from saddlemix.specialise.matrix_modules import matrix_files

RNG = np.random.default_rng(0)
DIAGONAL = sm.Mixture.diagonal(RNG.normal(size=(4, 3)), 0.3 + RNG.random((4, 3)), labels=[0, 1, 2, 0])
BLOCKS = sm.Mixture.blocks([sm.Block(0.3, [1, 2, 0.5], np.eye(3) + 1), sm.Block(0.7, 1, np.diag([1, 2, 3]))])
EXCHANGEABLE = sm.Mixture.orthogonal(3, 0.5).with_label_noise(0.1)
MIXTURES = pytest.mark.parametrize("mixture", [DIAGONAL, BLOCKS, EXCHANGEABLE], ids=["diagonal", "blocks", "alike"])
PAIRS = pytest.mark.parametrize(("loss", "penalty"), [("square", "ridge"), ("cross_entropy", "elastic_net")])


def setting(mixture, loss, penalty):
    """Both halves, a point at which no two matrices commute, and a direction."""
    weights = None if mixture is EXCHANGEABLE else {0: 2.0, 1: 1.0, 2: 0.5}
    setup = setup_of(sm.Model(mixture, loss, penalty, class_weight=weights).problem)
    rng = np.random.default_rng(1)
    at, direction = (setup.layout.split(rng.normal(size=(1, setup.layout.size)) / 2) for _ in range(2))
    at |= {name: at[name] @ at[name] + 0.5 * np.eye(setup.layout.outputs) for name in "QV"}
    for parts in (at, direction):
        parts |= {f"{name}_hat": parts[name] for name in ("m", "Q", "V")}
    return setup, at | {"alpha": 1.5, "lam": 0.4}, direction


def slope(function, at, direction):
    ahead, behind = (function(at | {n: at[n] + step * d for n, d in direction.items()}) for step in (1e-6, -1e-6))
    return {name: (ahead[name] - behind[name]) / 2e-6 for name in ahead}


@MIXTURES
@PAIRS
def test_differentials_match_finite_differences(mixture, loss, penalty):
    setup, at, direction = setting(mixture, loss, penalty)
    at |= {f"d{name}": value[None] for name, value in direction.items()}
    for half in (setup.loss, setup.penalty):
        found = half.linearised(at, 0)
        expected = slope(lambda given, half=half: half.linearised(given, 0), at, direction)
        for name in (name for name in found if not name.startswith("d")):
            np.testing.assert_allclose(found[f"d{name}"][0], expected[name], rtol=1e-4, atol=1e-5, err_msg=name)


@MIXTURES
@PAIRS
def test_the_equations_are_the_gradient_of_the_free_energy(mixture, loss, penalty):
    setup, at, direction = setting(mixture, loss, penalty)
    new = {**setup.loss.equations(at, 2), **setup.penalty.equations(at, 2)}
    energy = sum(
        slope(lambda given, half=half: half.equations(given, 2), at, direction)["free_energy"]
        for half in (setup.loss, setup.penalty)
    )
    partners = {"m": ("m_hat", 1), "Q": ("V_hat", -0.5), "V": ("Q_hat", 0.5)}
    partners |= {partner: (name, factor) for name, (partner, factor) in partners.items()}
    expected = sum(f * (direction[n] * (at[p] - new[f"new_{p}"])).sum() for n, (p, f) in partners.items())
    if setup.layout.bias:
        expected += (direction["b"] * new["new_b_condition"]).sum()
    assert energy.item() == pytest.approx(expected * (2 if mixture is EXCHANGEABLE else 1), rel=1e-5)


def test_changing_a_term_of_the_free_energy_changes_the_modules():
    energy, usual = spec.FREE_ENERGY, matrix_files()

    def changed(**terms):
        return {name for name, text in matrix_files(replace(energy, **terms)).items() if text != usual[name]}

    heavier = changed(loss=replace(energy.loss, weight=2 * energy.loss.weight))
    assert heavier == {name for name in usual if "loss" in name or "closed_form" in name}
    envelope = energy.penalty.envelope
    stiffer = replace(envelope, objective=envelope.objective.xreplace({spec.lam: 2 * spec.lam}))
    assert changed(penalty=replace(energy.penalty, envelope=stiffer)) == {
        name
        for name in usual
        if ("penalty" in name or "closed_form" in name) and not re.search("free|along", name)  # λ has dropped out
    }


def test_a_uniform_covariance_has_a_single_matrix_of_each_kind():
    shown = sm.Model(sm.Mixture.orthogonal(3, 0.5, weights=[0.2, 0.3, 0.5]), "cross_entropy").equations()
    assert {Matrix("m"), SymmetricMatrix("Q"), SymmetricMatrix("V_hat")} <= {equation.lhs for equation in shown}
