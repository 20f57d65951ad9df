"""Real fits on part of the data, tested on the rest."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from saddlemix.arrays import Array, Indices
from saddlemix.data.dataset import Dataset
from saddlemix.errors import ConvergenceError

_MOST_TRAINED = 0.9  # of the rows
_MOST_TESTED = 20_000
_MOST_STEPS = 300
_TOLERANCE = 1e-4


def held_out_error(data: Dataset, size: int, C: float, fits: int) -> tuple[float, float]:
    """The mean test error over stratified splits and its standard error, or NaN if the data are too few."""
    rows, labels = len(data.features), data.class_index
    if not fits or size > _MOST_TRAINED * rows:
        return np.nan, np.nan
    deviations = data.features.std(axis=0)
    unit = np.median(deviations[deviations > 0])  # scikit-learn's tolerance is an absolute one
    rng, errors = np.random.default_rng(size), []
    for _ in range(fits):
        # Each class is spread evenly over the order, and starts at its front.
        places = np.empty(rows)
        for number, count in enumerate(np.bincount(labels)):
            ranks = rng.permutation(count)
            places[labels == number] = (ranks + rng.random()) / count * (ranks > 0)
        order = np.argsort(places, kind="stable")
        train, test = order[:size], order[size : size + _MOST_TESTED]
        model = _fitted(data.features[train] / unit, labels[train], C * unit**2)
        errors.append(1 - model.score(data.features[test] / unit, labels[test]))
    # The splits share their rows, so the noise of a test on that many rows never averages out.
    mean = float(np.mean(errors))
    return mean, float(np.sqrt(np.var(errors, ddof=1) / fits + mean * (1 - mean) / rows))


def _fitted(features: Array, labels: Indices, C: float) -> LogisticRegression:
    """A solver can stall where the features' scales differ, so the gradient is checked at each one's own scale."""
    targets, scales = np.eye(labels.max() + 1)[labels], np.sqrt((features**2).mean(axis=0) + 1 / (C * len(labels)))
    for solver in ("newton-cg", "newton-cholesky"):
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegression(C=C, solver=solver, tol=1e-6, max_iter=_MOST_STEPS).fit(features, labels)
        residuals = (model.predict_proba(features) - targets)[:, -len(model.coef_) :]
        if (np.abs(residuals.T @ features + model.coef_ / C) < _TOLERANCE * len(labels) * scales).all():
            return model
    raise ConvergenceError(f"A real fit on {len(labels):,} samples did not converge. Standardise the features.")
