"""Real fits on part of the data, tested on the rest."""

import warnings

import numpy as np
from sklearn.linear_model import LogisticRegression

from saddlemix.data.dataset import Dataset
from saddlemix.errors import ConvergenceError

_MOST_TRAINED = 0.9  # of the rows
_MOST_TESTED = 20_000
_MOST_STEPS = 1000


def held_out_error(data: Dataset, size: int, C: float, fits: int) -> tuple[float, float]:
    """The mean test error over stratified splits and its standard error, or NaN if the data are too few."""
    rows, labels = len(data.features), data.class_index
    if not fits or size > _MOST_TRAINED * rows:
        return np.nan, np.nan
    rng, errors = np.random.default_rng(size), []
    for _ in range(fits):
        # Each class is spread evenly over the order, and starts at its front.
        places = np.empty(rows)
        for number, count in enumerate(np.bincount(labels)):
            ranks = rng.permutation(count)
            places[labels == number] = (ranks + rng.random()) / count * (ranks > 0)
        order = np.argsort(places, kind="stable")
        train, test = order[:size], order[size : size + _MOST_TESTED]
        model = LogisticRegression(C=C, solver="newton-cg", tol=1e-6, max_iter=_MOST_STEPS)
        with warnings.catch_warnings(action="ignore"):  # its line search complains of rounding at the minimum
            model.fit(data.features[train], labels[train])
        if model.n_iter_.max() >= _MOST_STEPS:
            raise ConvergenceError(f"A real fit on {size:,} samples did not converge. Standardise the features.")
        errors.append(1 - model.score(data.features[test], labels[test]))
    # The splits share their rows, so the noise of a test on that many rows never averages out.
    mean = float(np.mean(errors))
    return mean, float(np.sqrt(np.var(errors, ddof=1) / fits + mean * (1 - mean) / rows))
