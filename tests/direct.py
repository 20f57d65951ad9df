"""A classification task in plain arrays, and its observables straight from their definitions.

Nothing here asks saddlemix for a number. Results are dictionaries, with the names that `observed` reads.
"""

from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.integrate import simpson
from scipy.special import expit, logit, logsumexp, ndtr
from scipy.stats import norm

import saddlemix as sm

CHANCES, MARGINS, WEIGHTS = np.array([0.3, 0.55, 0.8]), np.array([-0.45, 0.25, 0.7, 1.3]), np.array([-0.5, -0.1, 0.6])


def observed(solution, name):
    calls = {
        "calibration": lambda: solution.calibration(CHANCES),
        "margin_cdf": lambda: solution.margin_cdf(MARGINS),
        "train_margin_cdf": lambda: solution.margin_cdf(MARGINS, train=True),
        "weight_cdf": lambda: solution.weight_cdf(WEIGHTS),
    }
    return calls[name]() if name in calls else getattr(solution, name)


class Kinds(NamedTuple):
    """Training samples, by cluster, scale and the label that they carry."""

    cluster: np.ndarray
    scale: np.ndarray
    label: np.ndarray
    share: np.ndarray
    weight: np.ndarray


@dataclass(frozen=True)
class Task:
    """K clusters on J kinds of coordinates, with the labels 0, 1, … and one output or one for each class."""

    means: np.ndarray
    variances: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    test_weights: np.ndarray
    class_weights: np.ndarray
    outputs: int
    label_noise: float = 0.1
    scales: tuple = (0.6, 1.6)
    scale_weights: tuple = (0.7, 0.3)
    fit_bias: bool = True

    def mixture(self):
        mixture = sm.Mixture.diagonal(self.means, self.variances, weights=self.weights, labels=self.labels)
        mixture = mixture.with_scale(self.scales, self.scale_weights).with_test_weights(self.test_weights)
        return mixture.with_label_noise(self.label_noise)

    def model(self, loss, penalty="ridge"):
        by_label = dict(enumerate(self.class_weights))
        return sm.Model(self.mixture(), loss, penalty, fit_bias=self.fit_bias, class_weight=by_label)

    def balanced(self):
        """With classes that weigh the same in the risk, so that the best constant classifier is a tie."""
        kinds = self.kinds
        return replace(self, class_weights=1 / (self.classes * np.bincount(kinds.label, kinds.share)))

    def plain(self):
        return replace(self, label_noise=0, scales=(1.0,), scale_weights=(1.0,))

    @property
    def classes(self):
        return len(self.class_weights)

    @property
    def entries(self):
        """√d times the means' entries."""
        return np.sqrt(self.means.shape[1]) * self.means

    @property
    def kinds(self):
        rows = []
        for k, s, label in product(range(len(self.labels)), range(len(self.scales)), range(self.classes)):
            chance = 1 - self.label_noise if label == self.labels[k] else self.label_noise / (self.classes - 1)
            share = self.weights[k] * self.scale_weights[s] * chance
            rows += [(k, self.scales[s], label, share, self.class_weights[label])] * bool(share)
        return Kinds(*map(np.array, zip(*rows, strict=True)))

    def targets(self, labels):
        return 2.0 * labels[:, None] - 1 if self.outputs == 1 else np.eye(self.outputs)[labels]

    def scores(self):
        """The matrix that turns outputs into a score for each class."""
        return np.array([[0.0], [1.0]]) if self.outputs == 1 else np.eye(self.outputs)


# Nothing is equal to anything else, so that no slip hides in a symmetry. The last coordinate is noise.
TWO = Task(
    means=np.array([[0.9, 0.2, 0], [-0.6, -0.4, 0], [0.1, 0.8, 0]]),
    variances=np.array([[0.4, 0.9, 0.7], [1.5, 0.6, 1.2], [0.8, 0.3, 0.5]]),
    labels=np.array([1, 0, 1]),
    weights=np.array([0.4, 0.35, 0.25]),
    test_weights=np.array([0.15, 0.45, 0.4]),
    class_weights=np.array([1.4, 0.9]),
    outputs=1,
)
THREE = Task(
    means=np.array([[1.0, 0.2, 0], [-0.7, -0.6, 0], [-0.3, 0.9, 0], [0.5, -0.7, 0]]),
    variances=np.array([[0.4, 0.9, 0.7], [1.1, 0.6, 1.2], [0.8, 0.3, 0.5], [0.3, 0.5, 0.9]]),
    labels=np.array([0, 1, 2, 0]),
    weights=np.array([0.3, 0.3, 0.25, 0.15]),
    test_weights=np.array([0.1, 0.2, 0.4, 0.3]),
    class_weights=np.array([0.9, 1.1, 1.3]),
    outputs=3,
)


def picks(task, mean, covariance):
    """The chance that each class has the highest score, for Gaussian outputs. Up to three classes."""
    scores, chances = task.scores(), []
    for chosen in range(task.classes):
        leads = scores[chosen] - np.delete(scores, chosen, axis=0)
        spread = leads @ covariance @ leads.T
        depth = leads @ mean / np.sqrt(np.diag(spread))
        if task.classes == 2:
            chances.append(ndtr(depth[0]))
            continue
        correlation = spread[0, 1] / np.sqrt(spread[0, 0] * spread[1, 1])
        first = np.linspace(np.clip(-depth[0], -9, 9), 9, 1001)
        second = ndtr((depth[1] + correlation * first) / np.sqrt(1 - correlation**2))
        chances.append(simpson(np.exp(-(first**2) / 2) * second, x=first) / np.sqrt(2 * np.pi))
    return np.array(chances)


def on_new_samples(task, m, Q, bias):
    """Every test observable of a classifier whose outputs on cluster k are N(m_k + bias, scale·Q_k)."""
    cluster, scale = np.divmod(np.arange(len(m) * len(task.scales)), len(task.scales))
    label, means, covariances = task.labels[cluster], m[cluster], (np.take(task.scales, scale) * Q[cluster].T).T
    share = task.test_weights[cluster] * np.take(task.scale_weights, scale)
    members = (label == np.arange(task.classes)[:, None]) * share
    within = members / members.sum(axis=1, keepdims=True)
    confusion = within @ [picks(task, *each) for each in zip(means + bias, covariances, strict=True)]
    errors = 1 - np.diag(confusion)
    found = {"m": m, "Q": Q, "bias": bias, "confusion": confusion, "class_errors": errors}
    found |= {"test_error": members.sum(axis=1) @ errors, "balanced_error": errors.mean()}

    areas = []
    for low, high in combinations(range(task.classes), 2):
        lead = task.scores()[high] - task.scores()[low]
        centre, spread = means @ lead, np.sqrt(covariances @ lead @ lead)
        grid = np.linspace((centre - 9 * spread).min(), (centre + 9 * spread).max(), 8001)
        law = norm(centre[:, None], spread[:, None])
        densities = law.pdf(grid)
        areas.append(simpson((within[low] @ law.cdf(grid)) * (within[high] @ densities), x=grid))
    found["auc"] = np.mean(areas)
    if task.classes == 2:
        offset, sign = bias @ lead, 2 * label[:, None] - 1
        logs = law.logpdf(logit(CHANCES) - offset) + np.log(share)[:, None]
        found["calibration"] = expit(logsumexp(logs[label == 1], axis=0) - logsumexp(logs[label == 0], axis=0))
        gap = members[1] @ densities - expit(grid + offset) * (share @ densities)
        found["calibration_error"] = simpson(np.abs(gap), x=grid)
        found["margin_cdf"] = share @ ndtr((MARGINS - sign * (centre[:, None] + offset)) / spread[:, None])
    return found


def on_gaussian_training(task, means, covariances):
    """The training observables, where the outputs on each kind of training sample are Gaussian."""
    kinds = task.kinds
    right = [picks(task, *law)[label] for label, *law in zip(kinds.label, means, covariances, strict=True)]
    found = {"train_error": 1 - kinds.share @ right}
    if task.outputs == 1:
        margins = task.targets(kinds.label) * means
        found["train_margin_cdf"] = kinds.share @ ndtr((MARGINS - margins) / np.sqrt(covariances[:, 0]))
    return found


def of_weights(task, below, nonzero):
    """From the chance that a weight is at most each of WEIGHTS, and that it is not 0, by kind of coordinate."""
    found = {"nonzero_fraction": np.mean(nonzero)}
    if task.outputs == 1:
        found |= {"weight_cdf": np.mean(below, axis=0)}
        found |= {"true_positive_rate": np.mean(nonzero[:-1]), "false_positive_rate": nonzero[-1]}
    return found


def ridge_regression(task, alpha, lam):
    """Every observable of the square loss with a ridge. Given one resolvent for each coordinate, all is linear."""
    kinds, (clusters, size) = task.kinds, task.means.shape
    y, variances = task.targets(kinds.label), kinds.scale[:, None] * task.variances[kinds.cluster]
    resolvent = np.full(size, 1 / lam)
    for _ in range(1000):
        left = 1 / (1 + kinds.weight * (variances @ resolvent) / size)  # of a sample's residual, once it is trained on
        pull = alpha * kinds.share * kinds.weight * left
        resolvent = 1 / (lam + pull @ variances)

    # The weights' means solve a regression on the clusters' centres.
    design = np.column_stack([task.entries[kinds.cluster] / size, np.ones(len(y))])[:, : size + task.fit_bias]
    stiffness = np.diag(np.append(1 / (size * resolvent), [0] * task.fit_bias))
    solved = np.linalg.solve(design.T * pull @ design + stiffness, design.T * pull @ y)
    mean, bias = solved[:size], solved[size:].sum(axis=0)
    misfit = y - design @ solved

    # Their second moments are those of the means, plus the noise that the residuals feed back.
    gain = resolvent[:, None] ** 2 * variances.T * (pull * kinds.weight * left)
    squares = np.einsum("ja,jb->jab", mean, mean)
    source = squares + np.einsum("jt,ta,tb->jab", gain, misfit, misfit)
    second = np.tensordot(np.linalg.inv(np.eye(size) - gain @ variances / size), source, 1)
    spread = np.tensordot(variances / size, second, 1)

    residuals = left**2 * ((misfit**2).sum(axis=1) + np.einsum("taa->t", spread))
    train_loss = (kinds.share * kinds.weight) @ residuals / 2
    below = ndtr((WEIGHTS - mean[:, :1]) / np.sqrt(np.maximum(second - squares, 1e-300)[:, :1, 0]))
    return {
        **on_new_samples(task, task.entries @ mean / size, np.tensordot(task.variances / size, second, 1), bias),
        **on_gaussian_training(task, y - left[:, None] * misfit, left[:, None, None] ** 2 * spread),
        **of_weights(task, below, np.ones(size)),
        "V": (task.variances @ resolvent / size).reshape(clusters, 1, 1) * np.eye(task.outputs),
        "train_loss": train_loss,
        "free_energy": alpha * train_loss + lam * np.einsum("jaa->", second) / (2 * size),
    }
