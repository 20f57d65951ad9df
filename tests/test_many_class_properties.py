"""Random mixtures of many classes, against the general solver, the two-class solver and the Bayes error."""

from functools import partial

import numpy as np
import pytest
from claims import OBSERVABLES
from hypothesis import given
from hypothesis import strategies as st
from strategies import examples

import saddlemix as sm

LOSSES = st.sampled_from(["square", "cross_entropy"])
ALPHAS, LAMS = st.floats(0.3, 6), st.floats(0.05, 3)


def generator(draw):
    return np.random.default_rng(draw(st.integers(0, 2**16)))


def gram_and_weights(rng, clusters):
    means = rng.normal(size=(clusters, clusters)) / np.sqrt(clusters)
    return means @ means.T, rng.dirichlet(np.full(clusters, 5))


@st.composite
def relabelled(draw, classes):
    """A function from new names for the classes to a mixture."""
    rng, clusters = generator(draw), classes + draw(st.integers(0, 1))
    gram, weights = gram_and_weights(rng, clusters)
    if draw(st.booleans()):
        build = partial(sm.Mixture.diagonal, rng.normal(size=(clusters, 5)) / 2, rng.uniform(0.2, 2, (clusters, 5)))
    else:
        blocks = [sm.Block(0.4, rng.uniform(0.2, 2, clusters), 2 * gram), sm.Block(0.6, 1.0, gram / 3)]
        build = partial(sm.Mixture.blocks, blocks)
    return lambda names: build(weights=weights, labels=np.resize(names, clusters))


def mixtures(classes):
    return relabelled(classes).map(lambda build: build(np.arange(classes)))


@st.composite
def models(draw, classes):
    """A function from a loss to a model, with label noise, scales and class weights now and then."""
    mixture = draw(mixtures(classes)).with_label_noise(draw(st.sampled_from([0, 0, 0.2])))
    mixture = mixture.with_scale(draw(st.sampled_from([[1.0], [1.0], [0.5, 2.0]])))
    options = {"fit_bias": draw(st.booleans()), "class_weight": draw(st.sampled_from([None, "balanced"]))}
    return partial(sm.Model, mixture, **options)


def assert_close(found, expected, names, tolerance):
    for name in names:
        assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=tolerance, abs=tolerance), name


@examples(0.5)
@given(st.integers(3, 4).flatmap(models), ALPHAS, LAMS)
def test_the_square_loss_agrees_with_the_general_solver(build, alpha, lam):
    model = build("square")
    names = *OBSERVABLES, "m", "Q", "V", "bias", "class_errors"
    assert_close(model.solve(alpha, lam), model.solve(alpha, lam, solver="general"), names, 1e-6)


@examples(0.2)
@given(models(3), ALPHAS, LAMS)
def test_cross_entropy_agrees_with_the_general_solver(build, alpha, lam):
    model = build("cross_entropy")
    found, expected = model.solve(alpha, lam), model.solve(alpha, lam, solver="general")
    assert_close(found, expected, ("test_error", "train_loss", "free_energy", "class_errors"), 1e-4)
    assert_close(found, expected, ["train_error"], 3e-4)


@examples(2)
@given(models(2), ALPHAS, LAMS)
def test_two_outputs_agree_with_the_two_class_solver(build, alpha, lam):
    found, expected = build("cross_entropy").solve(alpha, lam, accuracy=1e-7), build("logistic").solve(alpha, lam / 2)
    assert_close(found, expected, (*OBSERVABLES, "class_errors"), 1e-6)


@examples(2)
@given(st.data(), LOSSES, ALPHAS, LAMS)
def test_no_classifier_beats_the_bayes_error(data, loss, alpha, lam):
    rng = generator(data.draw)
    gram, weights = gram_and_weights(rng, data.draw(st.integers(3, 5 if loss == "square" else 3)))
    mixture = sm.Mixture.isotropic(gram, rng.uniform(0.2, 2), weights=weights)
    found = sm.Model(mixture, loss).solve(alpha, lam)
    assert found.test_error >= sm.bayes_error(mixture, alpha) - 1e-7 - found.accuracy


@examples(2)
@given(st.integers(3, 12), LOSSES, ALPHAS, st.floats(0.2, 2))
def test_strong_ridge_on_exchangeable_classes_reaches_the_bayes_error(classes, loss, alpha, variance):
    mixture = sm.Mixture.orthogonal(classes, variance)
    assert sm.Model(mixture, loss).solve(alpha, 1e5).test_error == pytest.approx(
        sm.bayes_error(mixture, alpha), abs=1e-5
    )


@examples(0.4)
@given(relabelled(3), LOSSES, ALPHAS, LAMS, st.permutations(range(3)))
def test_renaming_the_classes_changes_nothing(build, loss, alpha, lam, order):
    found, expected = (sm.Model(build(names), loss).solve(alpha, lam) for names in (order, range(3)))
    assert_close(found, expected, OBSERVABLES, 1e-8 if loss == "square" else 2e-4)
    assert found.class_errors[order] == pytest.approx(expected.class_errors, abs=2e-4)


@examples(0.4)
@given(mixtures(3), LOSSES, ALPHAS, LAMS)
def test_the_free_energy_is_the_risk(mixture, loss, alpha, lam):
    """Its slope in λ is the penalty, by the envelope theorem."""
    found = sm.Model(mixture, loss).solve(alpha, lam * np.array([0.99, 1, 1.01]))
    penalty = (found.free_energy[2] - found.free_energy[0]) / 0.02
    assert found.free_energy[1] == pytest.approx(alpha * found.train_loss[1] + penalty, rel=5e-4)
    assert (np.diff(found.train_loss) > 0).all()
