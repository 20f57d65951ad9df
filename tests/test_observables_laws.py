"""The laws of margins and weights with many outputs and dense covariances, against real fits."""

import numpy as np
import pytest
from direct import MARGINS, WEIGHTS, observed
from numpy import inf
from scipy.optimize import nnls
from scipy.special import softmax

import saddlemix as sm

NON_NEGATIVE = "Piecewise((w**2/2, w >= 0), (oo, True))"
LAWS = ("margin_cdf", "train_margin_cdf", "weight_cdf", "true_positive_rate", "false_positive_rate")

# The means agree in the last of the three features, which is correlated with the others.
MEANS = np.array([[1.0, 0.2, 0], [-0.7, -0.6, 0], [-0.3, 0.9, 0]])
ROOTS = np.eye(3) * [0.7, 0.9, 0.8] + np.random.default_rng(0).normal(size=(3, 3, 3)) / 4
SHARES = np.array([0.4, 0.35, 0.25])
VARIANCES = (ROOTS**2).sum(axis=2)


def mixture(kind, classes=3):
    """With the roots of its covariances."""
    means, options = (
        MEANS[:classes],
        {"weights": SHARES[:classes] / SHARES[:classes].sum(), "labels": np.arange(classes)},
    )
    if kind == "dense":
        return sm.Mixture.dense(means, (ROOTS @ ROOTS.mT)[:classes], **options), ROOTS
    return sm.Mixture.diagonal(means, VARIANCES[:classes], **options), np.sqrt(VARIANCES)[..., None] * np.eye(3)


def drawn(shares, roots, count, copies, rng):
    labels = np.searchsorted(np.cumsum(shares), (np.arange(count) + rng.random()) / count)
    x = MEANS[labels, None] / np.sqrt(copies) + rng.normal(size=(count, copies, 3)) @ roots[labels].mT
    return x.reshape(count, -1) / np.sqrt(3 * copies), labels


SLOPES = {
    "square": lambda y, h: h - y,
    "cross_entropy": lambda y, h: softmax(h, axis=1) - y,
    "squared_hinge": lambda y, h: -2 * (2 * y - 1) * np.maximum(1 - (2 * y - 1) * h, 0),
}
PROXIMALS = {
    "ridge": lambda w, t: w / (1 + t),
    "lasso": lambda w, t: w - w.clip(-t, t),
    "group_lasso": lambda w, t: w * (1 - t / np.maximum(np.linalg.norm(w, axis=1, keepdims=True), t)),
    NON_NEGATIVE: lambda w, t: np.maximum(w, 0) / (1 + t),
}


def fitted(x, y, loss, penalty, lam):
    """By accelerated proximal gradients, with restarts. The last row is the bias, in a unit like the features'."""
    unit = 1 / np.sqrt(x.shape[1])
    design = np.column_stack([x, np.full(len(x), unit)])
    step = 1 / (np.linalg.norm(design, 2) ** 2 * {"square": 1, "cross_entropy": 0.5, "squared_hinge": 2}[loss])
    theta = ahead = np.zeros((design.shape[1], y.shape[1]))
    age = 0
    for _ in range(5000):
        new = ahead - step * design.T @ SLOPES[loss](y, design @ ahead)
        new[:-1] = PROXIMALS[penalty](new[:-1], step * lam)
        if np.abs(new - ahead).max() < 1e-6:
            return new[:-1], unit * new[-1]
        age = 0 if np.vdot(ahead - new, new - theta) > 0 else age + 1
        theta, ahead = new, new + age / (age + 3) * (new - theta)
    raise RuntimeError("The fit did not converge.")


def margins(scores, labels):
    if scores.shape[1] == 1:
        return (2 * labels - 1) * scores[:, 0]
    own = labels[:, None] == np.arange(scores.shape[1])
    return scores[own] - np.where(own, -inf, scores).max(axis=1)


def laws_of(w, bias, train, test):
    used = (w != 0).reshape(-1, 3, w.shape[1]).mean(axis=(0, 2))
    new, old = (np.mean(margins(x @ w + bias, labels)[:, None] <= MARGINS, axis=0) for x, labels in (test, train))
    return dict(
        zip(LAWS, [new, old, np.mean(w.reshape(-1, 1) <= WEIGHTS, axis=0), used[:2].mean(), used[2]], strict=True)
    )


@pytest.mark.parametrize(
    ("kind", "classes", "loss", "penalty", "alpha", "lam"),
    [
        ("diagonal", 3, "square", "ridge", 1.5, 0.3),
        ("diagonal", 3, "cross_entropy", "lasso", 2, 0.3),
        ("diagonal", 3, "squared_hinge", "lasso", 2, 0.8),
        ("diagonal", 3, "square", "group_lasso", 2, 0.6),
        ("dense", 3, "cross_entropy", "ridge", 2, 0.3),
        ("dense", 3, "cross_entropy", "lasso", 2, 0.3),
        ("dense", 3, "square", "ridge", 3, 0),
        ("dense", 2, "squared_hinge", "lasso", 2, 0.8),
        ("dense", 2, "squared_hinge", NON_NEGATIVE, 6, 0),
    ],
)
def test_real_fits_have_the_same_laws(kind, classes, loss, penalty, alpha, lam):
    """Within four standard errors, and the bias of order 1/d that a finite dimension leaves."""
    (data, roots), rng, copies, runs = mixture(kind, classes), np.random.default_rng(0), 50, []
    test = drawn(data.weights, roots, 20_000, copies, rng)
    for _ in range(16):
        x, labels = train = drawn(data.weights, roots, round(3 * copies * alpha), copies, rng)
        y = np.eye(3)[labels] if classes == 3 else 1.0 * labels[:, None]
        runs.append(laws_of(*fitted(x, y, loss, penalty, lam), train, test))
    solution = sm.Model(data, loss, penalty).solve(alpha, lam)
    for name in LAWS:
        values = np.array([run[name] for run in runs])
        allowed = 4 * values.std(axis=0, ddof=1) / np.sqrt(len(runs)) + 1 / (3 * copies)
        assert (np.abs(observed(solution, name) - values.mean(axis=0)) <= allowed).all(), name


def test_the_weights_on_endless_samples_are_the_populations_least_squares():
    """They are a few values, so their law is a staircase."""
    data, _ = mixture("dense")
    centred, targets = MEANS - SHARES @ MEANS, np.eye(3) - SHARES
    covariance = np.tensordot(SHARES, ROOTS @ ROOTS.mT, 1) + centred.T * SHARES @ centred
    root = np.linalg.cholesky(covariance)
    whitened = np.linalg.solve(root, np.sqrt(3) * centred.T * SHARES @ targets)
    exact = {"ridge": np.linalg.solve(root.T, whitened), NON_NEGATIVE: [nnls(root.T, b)[0] for b in whitened.T]}
    for penalty, w in exact.items():
        at = np.add.outer([-1e-3, 1e-3], np.ravel(w))
        expected = np.mean(np.ravel(w) <= at[..., None], axis=-1)
        assert sm.Model(data, "square", penalty).solve(inf, 1).weight_cdf(at) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("loss", "penalty", "alpha", "lam"),
    [
        ("square", "ridge", 0.5, 0),
        ("cross_entropy", "lasso", 12, 0),
        ("cross_entropy", "lasso", inf, 0.1),
        ("hinge", "ridge", 4.5, 0),
    ],
)
def test_the_laws_of_a_limit_are_approached(loss, penalty, alpha, lam):
    data = sm.Mixture.isotropic(MEANS @ MEANS.T, [0.3, 0.6, 1], weights=SHARES)
    found = sm.Model(data, loss, penalty).solve([alpha, min(alpha, 1e5)], [lam, max(lam, 1e-5)])
    for name in LAWS[:3]:
        limit, close = observed(found, name)
        assert limit == pytest.approx(close, abs=2e-3), name


@pytest.mark.parametrize("loss", ["square", "cross_entropy", "hinge"])
def test_a_margin_below_0_is_an_error(loss):
    found = sm.Model(sm.Mixture.orthogonal(4, 0.5).with_label_noise(0.1), loss).solve([3, 3, inf], [0.2, inf, 0.2])
    assert found.margin_cdf(0) == pytest.approx(found.test_error, abs=1e-7)
    assert found.margin_cdf(0, train=True) == pytest.approx(found.train_error, abs=2e-3)


def test_exchangeable_classes_have_the_weights_of_nearly_exchangeable_ones():
    for penalty, tolerance in [("ridge", 1e-4), ("lasso", 2e-3)]:
        mixtures = sm.Mixture.orthogonal(3, 0.5), sm.Mixture.orthogonal(3, [0.5, 0.5, 0.500001])
        first, second = (
            sm.Model(each, "cross_entropy", penalty).solve(2, 0.2).weight_cdf(WEIGHTS) for each in mixtures
        )
        assert first == pytest.approx(second, abs=tolerance)


def test_a_constant_feature_has_no_weight_and_copies_share_one():
    widened = np.array([[1.0, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 1, 0]])
    data = sm.Mixture.dense(MEANS @ widened + [0, 0, 0, 0, 2], widened.T @ ROOTS @ ROOTS.mT @ widened, weights=SHARES)
    limit, close = sm.Model(data, "square").solve(3, [0, 1e-7]).weight_cdf([*WEIGHTS, -1e-9, 0])
    assert limit == pytest.approx(close, abs=1e-5)
    assert limit[-1] - limit[-2] == pytest.approx(1 / 5, abs=1e-6)
    with pytest.raises(sm.InputError, match="combinations of others"):
        sm.Model(data, "cross_entropy", "lasso").solve(inf, 0.1).weight_cdf(0)


@pytest.mark.parametrize("kind", ["diagonal", "dense"])
def test_confusion_and_auc_between_two_thresholds_are_those_of_a_weak_ridge(kind):
    found = sm.Model(mixture(kind)[0], "squared_hinge").solve(3.5, [0, 1e-8])
    assert np.isinf(found.V[0]).any()
    assert found.train_loss[0] > 0.01
    assert found.confusion[0] == pytest.approx(found.confusion[1], abs=1e-5)
    assert found.auc[0] == pytest.approx(found.auc[1], abs=1e-5)
