"""The share of points that converge, with floating-point warnings as errors, over the whole supported range."""

import runpy
import sys
import warnings
from collections import Counter
from itertools import product
from pathlib import Path
from time import process_time

import numpy as np
from joblib import Parallel, delayed

import saddlemix as sm

LOSSES = [
    "square",
    "logistic",
    "hinge",
    "squared_hinge",
    "exponential",
    "Piecewise((-4*z, z < -1), ((1 - z)**2, z < 1), (0, True))",
    "Max(0, 1 - z, 1 - 3*z)",
    "Abs(1 - z)",
    "Max(0, 1 - z) + Max(0, 0.5 - z)**2",
    "Piecewise(((1 - z)**2/2, Abs(1 - z) < 1/2), (Abs(1 - z)/2 - 1/8, True))",
    "Piecewise((1/2 - z, z < 0), ((1 - z)**2/2, z < 1), (0, True))",
]
PENALTIES = [
    "ridge",
    "lasso",
    "elastic_net",
    "Piecewise((Abs(w), Abs(w) < 1), ((w**2 + 1)/2, True))",
    "Piecewise((w**2/2, w >= 0), (oo, True))",
]

# Their pieces need a quadrature, which makes them slow, so they get fewer points.
CURVED = [
    ("Max(0, 1 - z)**3", "lasso"),
    ("Piecewise((exp(-z), z > 0), (1 - z, True))", "ridge"),
    ("logistic", "Abs(w)**1.5"),
    ("hinge", "Abs(w)**3"),
    ("Abs(1 - z)**1.5", "ridge"),
    ("hinge", "Abs(w) + w**4"),
    ("square", "Piecewise((w*log(w), w >= 0), (oo, True))"),
    ("Piecewise((1 - z, z < 1/2), (1/(4*z), True))", "elastic_net"),
    ("Piecewise((exp(-z), z > 0), (1 - z, True))", "lasso"),
]
EXAMPLES = [("adversarial", {"eps": 0.3}), ("teacher_student", {}), ("teacher_student", {"noise": 0})]


def log_uniform(random, low, high, size):
    """Half at random, and half on a coarse grid that has both ends."""
    exponents = random.uniform(0, 1, size)
    exponents = np.where(random.random(size) < 0.5, exponents, np.round(4 * exponents) / 4)
    return low * (high / low) ** exponents


def random_mixture(random):
    variances = log_uniform(random, 1e-2, 10, 2)
    weight = random.choice([0.02, 0.5, 0.98, random.uniform(0.02, 0.98), random.uniform(0.4, 0.6)])
    weights = [weight, 1 - weight]
    match random.integers(4):
        case 0:
            return sm.Mixture.opposite(variances[0], weights=weights)
        case 1:
            return sm.Mixture.sparse(0.1, variances, log_uniform(random, 1e-2, 10, 2), weights=weights)
        case 2:
            return sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], variances, weights=weights)
    return sm.Mixture.opposite(variances, weights=weights)


def sample(seed, points):
    """A mixture, and points of α and λ."""
    random = np.random.default_rng(seed)
    return random_mixture(random), log_uniform(random, 1e-2, 1e3, points), log_uniform(random, 1e-8, 1e4, points)


def failures(loss, penalty, seeds, points):
    warnings.simplefilter("error", RuntimeWarning)
    start, found = process_time(), []
    for seed in seeds:
        mixture, alpha, lam = sample(seed, points)
        solution = sm.Model(mixture, loss, penalty).solve(alpha, lam, on_failure="nan")
        found += [(seed, int(place)) for place in np.flatnonzero(~solution.converged)]
    return found, process_time() - start


def largest_fall(loss, penalty, seed):
    """Of the training loss or the free energy, relative above 1, as λ grows over its whole range."""
    mixture, (alpha,), _ = sample(seed, 1)
    found = sm.Model(mixture, loss, penalty).solve(alpha, np.geomspace(1e-8, 1e4, 100), on_failure="nan")
    return max(np.max(-np.diff(curve) / np.maximum(curve[1:], 1)) for curve in (found.train_loss, found.free_energy))


def example_failures(name, points, **changes):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    _, alpha, lam = sample(0, points)
    found = example["theory"].solve(alpha=alpha, lam=lam, on_failure="nan", **example["inputs"] | changes)
    return Counter(found.failure[~found.converged].tolist())


if __name__ == "__main__":
    mixtures = int(sys.argv[1]) if sys.argv[1:] else 20
    pairs = dict.fromkeys(product(LOSSES, PENALTIES), 300) | dict.fromkeys(CURVED, 50)
    jobs = (
        delayed(failures)(*pair, range(number * mixtures, (number + 1) * mixtures), points)
        for number, (pair, points) in enumerate(pairs.items())
    )
    failed = 0
    for pair, (found, seconds) in zip(pairs, Parallel(n_jobs=-1, return_as="generator")(jobs), strict=True):
        failed += len(found)
        cost = 1e3 * seconds / mixtures / pairs[pair]
        print(f"{pair[0][:24]:26}{pair[1][:24]:26}{cost:5.2f} ms a point, {len(found)} failed", *found[:4], flush=True)
    total = mixtures * sum(pairs.values())
    print(f"{total - failed:,} of {total:,} points converged")
    curves = list(product(LOSSES, PENALTIES, range(mixtures)))
    falls = np.array(Parallel(n_jobs=-1)(delayed(largest_fall)(*curve) for curve in curves))
    print(f"{np.sum(falls <= 1e-9):,} of {len(curves):,} curves rise with lam, to 1e-9. The worst:", end=" ")
    print(*curves[falls.argmax()], f"{falls.max():.1e}")
    for name, changes in EXAMPLES:
        reasons = example_failures(name, 2000, **changes)
        print(f"{name} {changes}: {reasons.total()} of 2,000 failed", *(f"{n} {why}" for why, n in reasons.items()))
