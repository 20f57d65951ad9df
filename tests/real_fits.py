"""Classifiers fitted to samples of a `direct.Task`, by solvers that owe nothing to saddlemix."""

from itertools import product
from typing import NamedTuple

import numpy as np
from direct import MARGINS, WEIGHTS, of_weights, on_gaussian_training, on_new_samples
from scipy.optimize import linprog, nnls
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import Lasso


class Data(NamedTuple):
    x: np.ndarray  # divided by √d
    label: np.ndarray
    y: np.ndarray
    weight: np.ndarray


# Each smooth loss gives its value, gradient and Hessian in the outputs h, for each sample.
def square(y, h):
    return ((y - h) ** 2).sum(axis=1) / 2, h - y, np.tile(np.eye(h.shape[1]), (len(h), 1, 1))


def logistic(y, h):
    return np.logaddexp(0, -y * h)[:, 0], -y * expit(-y * h), (expit(h) * expit(-h))[..., None]


def cross_entropy(y, h):
    p = softmax(h, axis=1)
    return logsumexp(h, axis=1) - (y * h).sum(axis=1), p - y, p[..., None] * (np.eye(h.shape[1]) - p[:, None])


def sample(task, alpha, d, rng):
    """Each kind of sample comes in its share, rounded at random, which spares the fits most of their noise."""
    kinds, repeats = task.kinds, d // task.means.shape[1]
    counts = np.diff(np.floor(alpha * d * np.cumsum(kinds.share) + rng.random()), prepend=0).astype(int)
    cluster, scale, label, _, weight = (column.repeat(counts) for column in kinds)
    means, variances = (array.repeat(repeats, axis=1)[cluster] for array in (task.entries, task.variances))
    x = means / np.sqrt(d) + np.sqrt(scale[:, None] * variances) * rng.normal(size=means.shape)
    return Data(x / np.sqrt(d), label, task.targets(label), weight)


def newton(task, data, loss, lam):
    """A smooth loss with a ridge: the weights, the bias, and the weights' block of the risk's inverse Hessian."""
    d, outputs = data.x.shape[1], task.outputs
    x = np.column_stack([data.x, np.ones(len(data.x))])[:, : d + task.fit_bias]
    ridge, theta = lam * (np.arange(x.shape[1]) < d), np.zeros((x.shape[1], outputs))
    # Cross-entropy ignores a constant added to all outputs, so the weights stay on those that sum to zero.
    basis = np.linalg.svd(np.eye(outputs) - 1 / outputs)[0][:, :-1] if loss is cross_entropy else np.eye(outputs)
    pairs = range(basis.shape[1])
    for _ in range(30):
        _, slope, curvature = loss(data.y, x @ theta)
        gradient, curvature = (x.T * data.weight @ slope + ridge[:, None] * theta) @ basis, basis.T @ curvature @ basis
        blocks = [[x.T * (data.weight * curvature[:, a, b]) @ x for b in pairs] for a in pairs]
        hessian = np.block(blocks) + np.diag(np.tile(ridge, len(pairs)))
        step = np.linalg.solve(hessian, gradient.T.ravel()).reshape(len(pairs), -1).T @ basis.T
        theta -= step
        if np.abs(step[:d]).max() < 1e-5 * np.abs(theta[:d]).max():
            inverse = np.linalg.inv(hessian).reshape(len(pairs), len(theta), len(pairs), len(theta))
            return theta[:d], theta[d:].sum(axis=0), basis @ np.einsum("aibi->iab", inverse)[:d] @ basis.T
    raise RuntimeError("Newton's method did not converge.")


def of_fit(task, data, w, bias):
    """The observables that need no loss. Those of new samples are exact for the fitted weights."""
    (d, _), size = w.shape, task.means.shape[1]
    by_kind, h = w.reshape(size, d // size, -1), data.x @ w + bias
    m = task.entries @ by_kind.sum(axis=1) / d
    found = on_new_samples(task, m, np.tensordot(task.variances, by_kind.mT @ by_kind, 1) / d, bias)
    found["train_error"] = np.mean((h @ task.scores().T).argmax(axis=1) != data.label)
    if task.outputs == 1:
        found["train_margin_cdf"] = np.mean(data.y * h <= MARGINS, axis=0)
    return found | of_weights(task, np.mean(by_kind <= WEIGHTS, axis=1), np.mean(by_kind != 0, axis=(1, 2)))


def of_risk(data, losses, penalty):
    return {
        "train_loss": np.mean(data.weight * losses),
        "free_energy": (data.weight @ losses + penalty) / data.x.shape[1],
    }


def smooth_fit(loss, task, data, lam):
    w, bias, response = newton(task, data, loss, lam)
    V = np.tensordot(task.variances.repeat(len(w) // task.means.shape[1], axis=1), response, 1) / len(w)
    risk = of_risk(data, loss(data.y, data.x @ w + bias)[0], lam * (w**2).sum() / 2)
    return of_fit(task, data, w, bias) | risk | {"V": V}


def lasso_fit(task, data, lam):
    fit = Lasso(lam / data.weight.sum(), fit_intercept=task.fit_bias, tol=1e-7, max_iter=10_000)
    fit.fit(data.x, data.y[:, 0], data.weight)
    w, bias = fit.coef_[:, None], np.atleast_1d(fit.intercept_)
    return of_fit(task, data, w, bias) | of_risk(data, square(data.y, data.x @ w + bias)[0], lam * np.abs(w).sum())


def basis_pursuit(task, data, _):
    """The interpolator of least ‖w‖₁."""
    n, d = data.x.shape
    matrix, bounds = np.column_stack([data.x, -data.x, np.ones(n)]), [(0, None)] * 2 * d + [(None, None)]
    found = linprog(np.append(np.ones(2 * d), 0), A_eq=matrix, b_eq=data.y[:, 0], bounds=bounds).x
    return of_fit(task, data, (found[:d] - found[d:-1])[:, None], found[-1:]) | of_risk(data, np.zeros(n), 0)


def non_negative_fit(task, data, _):
    """Least squares with w ≥ 0."""
    x_mean, y_mean = (np.average(each, axis=0, weights=data.weight) for each in (data.x, data.y))
    root = np.sqrt(data.weight)[:, None]
    w = nnls(root * (data.x - x_mean), (root * (data.y - y_mean))[:, 0])[0][:, None]
    bias = y_mean - x_mean @ w
    return of_fit(task, data, w, bias) | of_risk(data, square(data.y, data.x @ w + bias)[0], 0)


def max_margin(task, data, _):
    """The least ‖W‖ at which each sample's class leads every other by 1, by Lawson and Hanson's reduction to NNLS."""
    free = 100  # a feature so large that its weight, the bias, costs next to nothing
    x, scores = np.column_stack([data.x, np.full(len(data.x), free)]), task.scores()
    leads = [scores[data.label] - scores[(data.label + shift) % task.classes] for shift in range(1, task.classes)]
    rows = np.vstack([np.einsum("ni,na->nia", x, lead).reshape(len(x), -1) for lead in leads])
    matrix, target = np.vstack([rows.T, np.ones(len(rows))]), np.append(np.zeros(rows.shape[1]), 1)
    residual = matrix @ nnls(matrix, target)[0] - target
    theta = (-residual[:-1] / residual[-1]).reshape(-1, task.outputs)
    return of_fit(task, data, theta[:-1], free * theta[-1]) | of_risk(data, np.zeros(len(x)), 0)


def population_fit(loss, task):
    """α = ∞, exactly: a Gauss–Hermite rule on one coordinate of each kind stands for endless samples."""
    kinds, size = task.kinds, task.means.shape[1]
    # The noise coordinate gets no weight by symmetry, so two nodes do for it.
    rules = [np.column_stack(np.polynomial.hermite_e.hermegauss(count)) for count in [40] * (size - 1) + [2]]
    nodes, masses = np.array(list(product(*rules))).transpose(2, 0, 1)
    cluster, scale, label, share, weight = (column.repeat(len(nodes)) for column in kinds)
    x = task.means[cluster] + np.sqrt(scale[:, None] * task.variances[cluster]) * np.tile(nodes, (len(kinds.share), 1))
    mass = np.tile(masses.prod(axis=1) / masses.prod(axis=1).sum(), len(kinds.share))
    data = Data(x / np.sqrt(size), label, task.targets(label), share * weight * mass)
    w, bias, _ = newton(task, data, loss, 0)
    m, Q = task.entries @ w / size, np.einsum("kj,ja,jb->kab", task.variances, w, w) / size
    return {
        **on_new_samples(task, m, Q, bias),
        **on_gaussian_training(task, m[kinds.cluster] + bias, kinds.scale[:, None, None] * Q[kinds.cluster]),
        **of_weights(task, w[:, :1] <= WEIGHTS, np.ones(size)),  # at any finite α, no weight is exactly 0
        "V": 0 * Q,
        "train_loss": data.weight @ loss(data.y, data.x @ w + bias)[0],
        "free_energy": np.inf,
    }
