"""The cost of the optimal λ along a curve, as a multiple of that curve at one λ."""

from itertools import product

import numpy as np
from timing import best_times

import saddlemix as sm

ALPHA = np.linspace(0.1, 6, 200)
MIXTURES = {
    "balanced": sm.Mixture.opposite(0.5),
    "sparse": sm.Mixture.sparse(0.1, 0.1),
    "unbalanced": sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3]),
}


def ratio(*arguments):
    plain, best = best_times(
        lambda: sm.Model(*arguments).solve(ALPHA, 0.1), lambda: sm.Model(*arguments).optimal_lam(ALPHA), rounds=3
    )
    return best / plain


if __name__ == "__main__":
    print(f"{'':16}" + "".join(f"{name:>12}" for name in MIXTURES))
    for pair in product(["square", "hinge", "logistic"], ["ridge", "lasso"]):
        print(f"{' '.join(pair):16}" + "".join(f"{ratio(mixture, *pair):12.0f}" for mixture in MIXTURES.values()))
