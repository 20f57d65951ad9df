"""saddlemix against a hand-written SciPy solver: a point, a curve and a grid, from Model(...) to test_error."""

from functools import partial
from itertools import product

import baseline
import numpy as np
from timing import best_times

import saddlemix as sm

FRACTIONS, VARIANCES, SIGNALS, WEIGHT = [0.25, 0.75], [0.5, 1.0], [3.0, 0.2], 0.7
JOBS = {
    "point": (np.array([2.0]), np.array([0.1])),
    "200-point curve": (np.linspace(0.1, 6, 200), np.array([0.1])),
    "10,000-point grid": (np.linspace(0.3, 6, 200), np.geomspace(0.02, 0.2, 50)),
}
BASELINE_ROWS = 3  # the baseline solves a grid a row at a time, so a few rows give its cost a point


def ours(loss, penalty, alphas, lams):
    opposite = np.array([[1, -1], [-1, 1]])
    blocks = [sm.Block(*block[:2], block[2] * opposite) for block in zip(FRACTIONS, VARIANCES, SIGNALS, strict=True)]
    mixture = sm.Mixture.blocks(blocks, weights=[WEIGHT, 1 - WEIGHT])
    return sm.Model(mixture, loss, penalty).solve(alphas, lams[:, None]).test_error


def theirs(loss, penalty, alphas, lams):
    functions = getattr(baseline, loss), getattr(baseline, penalty)
    return np.array(
        [baseline.learning_curve(*functions, alphas, x, FRACTIONS, VARIANCES, SIGNALS, WEIGHT) for x in lams]
    )


if __name__ == "__main__":
    print(f"{'':18}" + "".join(f"{job:>30}" for job in JOBS) + "   largest difference")
    for pair in product(["square", "hinge", "logistic"], ["ridge", "lasso"]):
        cells, difference = [], 0.0
        for alphas, lams in JOBS.values():
            rows = np.unique(np.linspace(0, len(lams) - 1, BASELINE_ROWS).astype(int))
            fast, slow = partial(ours, *pair, alphas, lams), partial(theirs, *pair, alphas, lams[rows])
            difference = max(difference, np.abs(fast()[rows] - slow()).max())
            mine, other = best_times(fast, slow, rounds=30 if len(alphas) == 1 else 3)
            cells.append(f"{1e3 * mine:.1f} ms, {other * len(lams) / len(rows) / mine:.1f} times")
        print(f"{' '.join(pair):18}" + "".join(f"{cell:>30}" for cell in cells) + f"{difference:21.0e}")
