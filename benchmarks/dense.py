"""Dense covariances: the cost of a point in inversions of its size, and the memory at d = 4000.

It needs Debian's dataset-fashion-mnist.
"""

import resource
from functools import partial

import numpy as np
from fashion import fashion
from timing import best_times

import saddlemix as sm

ALPHAS = np.linspace(0.25, 4, 20)


def curve(mixture, alphas=ALPHAS):
    return sm.Model(mixture, "logistic").solve(alphas, 0.1)


def peak_memory(d=4000):
    """The whole process, the user's own copy of the covariances included."""
    rng, covariances = np.random.default_rng(0), np.empty((2, d, d))
    for covariance in covariances:
        factor = rng.normal(size=(d, d // 2)) / np.sqrt(d * np.arange(1, d + 1) / 100)[:, None]
        np.matmul(factor, factor.T, out=covariance)
    del factor
    mixture = sm.Mixture.dense(rng.normal(size=(2, d)) / np.sqrt(d), covariances)
    (seconds,) = best_times(partial(curve, mixture, 2.0), rounds=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"d = {d}, 2 clusters: one cold point takes {seconds:.0f} s, and the process {peak / 1e9:.2f} GB")


def inversions():
    images, garments = (part[:10_000] for part in fashion())
    for clusters in (1, "auto"):
        mixture = sm.Mixture.from_data(images, garments < 5, clusters)
        matrix = mixture.moments.covariances[0] + np.eye(784)
        whole, inverse = best_times(partial(curve, mixture), partial(np.linalg.inv, matrix), rounds=2)
        each = whole / len(ALPHAS)
        print(f"d = 784, {len(mixture.weights)} clusters: {each:.2f} s a point, or {each / inverse:.1f} inversions")


if __name__ == "__main__":
    peak_memory()  # first, since the peak is that of the process
    inversions()
