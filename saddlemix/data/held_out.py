"""Real fits on part of the data, tested on the rest."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from saddlemix.arrays import Array, Indices
from saddlemix.data.dataset import Dataset
from saddlemix.errors import ConvergenceError

MOST_PROBED = 4000  # rows of a fit that shapes the mixture
_STRONG, _WEAK = 0.1, 30.0  # C times the total variance
_MOST_TRAINED = 0.9  # of the rows
_MOST_TESTED = 20_000
_MOST_STEPS = 300
_TOLERANCE = 1e-4


def held_out_error(data: Dataset, size: int, C: float, fits: int) -> tuple[float, float]:
    """The mean test error over random splits and its standard error, or NaN if the data are too few."""
    rows, labels = len(data.features), data.class_index
    if not fits or size > _MOST_TRAINED * rows:
        return np.nan, np.nan
    unit, rng, errors, order = _unit(data), np.random.default_rng(size), [], np.arange(rows)
    # Small test sets take turns, so that every row counts equally. Larger ones could hold a whole class.
    turns = rows // (rows - size) if 3 * (rows - size) <= rows else 1
    for fit in range(fits):
        order = np.roll(order, rows - size) if fit % turns else (_stratified if turns > 1 else _shuffled)(labels, rng)
        train, test = order[:size], order[size : size + _MOST_TESTED]
        model = _fitted(data.features[train] / unit, labels[train], C * unit**2)
        model.coef_ /= unit
        errors.append(np.mean(model.predict(data.features[test]) != labels[test]))
    # The splits share their rows, so the noise of a test on that many rows never averages out.
    mean = float(np.mean(errors))
    return mean, float(np.sqrt(np.var(errors, ddof=1) / fits + mean * (1 - mean) / rows))


def probing_ridges(data: Dataset) -> tuple[float, float]:
    """The C of a strong and of a weak ridge."""
    total = float(data.features.var(axis=0).sum())
    return _STRONG / total, _WEAK / total


def real_weights(data: Dataset, C: float) -> Array:
    """Those of one fit, with a row for each output."""
    unit, train = _unit(data), _shuffled(data.class_index, np.random.default_rng(0))[:MOST_PROBED]
    features = data.features[train] - data.features.mean(axis=0)
    return np.asarray(_fitted(features / unit, data.class_index[train], C * unit**2).coef_ / unit)


def _unit(data: Dataset) -> float:
    """scikit-learn's tolerance is an absolute one."""
    deviations = data.features.std(axis=0)
    return float(np.median(deviations[deviations > 0]))


def _shuffled(labels: Indices, rng: np.random.Generator) -> Indices:
    """A random order of the rows, but for one of each class at its front."""
    order = rng.permutation(len(labels))
    firsts = np.unique(labels[order], return_index=True)[1]
    return np.concatenate([order[firsts], np.delete(order, firsts)])


def _stratified(labels: Indices, rng: np.random.Generator) -> Indices:
    """A random order of the rows. Each class is spread evenly over it, and starts at its front."""
    places = np.empty(len(labels))
    for number, count in enumerate(np.bincount(labels)):
        ranks = rng.permutation(count)
        places[labels == number] = (ranks + rng.random()) / count * (ranks > 0)
    return np.argsort(places, kind="stable")


def _fitted(features: Array, labels: Indices, C: float) -> LogisticRegression:
    """A solver can stall where the features' scales differ, so the gradient is checked at each one's own scale."""
    targets, scales = np.eye(labels.max() + 1)[labels], np.sqrt((features**2).mean(axis=0) + 1 / (C * len(labels)))
    for solver in ("newton-cg", "newton-cholesky"):
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegression(alpha=1 / C, solver=solver, tol=1e-6, max_iter=_MOST_STEPS).fit(features, labels)
        residuals = (model.predict_proba(features) - targets)[:, -len(model.coef_) :]
        if (np.abs(residuals.T @ features + model.coef_ / C) < _TOLERANCE * len(labels) * scales).all():
            return model
    raise ConvergenceError(f"A real fit on {len(labels):,} samples did not converge. Standardise the features.")
