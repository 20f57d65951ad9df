"""The error of double precision against 20 digits, on a sample of the sweep in convergence.py."""

from itertools import product

import numpy as np
from convergence import LOSSES, PENALTIES, sample

import saddlemix as sm
from saddlemix.results.results import OBSERVABLES

if __name__ == "__main__":
    worst, polished, refused = 0.0, 0, 0
    for seed, pair in enumerate(2 * list(product(LOSSES, PENALTIES))):
        mixture, alpha, lam = sample(seed, 50)
        model = sm.Model(mixture, *pair)
        try:
            fine = model.solve(alpha[0], lam[0], digits=20)
        except sm.ConvergenceError:  # W is 0, or the bias is too flat
            refused += 1
            continue
        rough, polished = model.solve(alpha, lam), polished + 1  # among other points, as in a grid
        exact = np.array([float(getattr(fine, name)) for name in OBSERVABLES])
        worst = max(worst, *np.abs([getattr(rough, name)[0] for name in OBSERVABLES] - exact) / np.maximum(1, exact))
    print(f"{polished} points polished and {refused} refused. Largest error, relative above 1: {worst:.1e}")
