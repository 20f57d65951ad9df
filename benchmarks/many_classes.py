"""Time a point of a many-class learning curve against one scikit-learn fit, on one thread.

Run `python benchmarks/many_classes.py`. It exits with 1 if a target is missed.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import saddlemix as sm

LAM, ALPHAS = 1e-4, np.linspace(0.25, 10, 40)
NEW = {
    "smoothed labels": ["log(Sum(exp(h))) - Sum((0.8*y + 0.2/3)*h)"],
    "squared hinge of the leads": ["Sum((1 - y)*Max(0, 1 + h - Sum(y*h))**2)"],
    "typed, one against the rest": ["Max(0, 1 - z)**3"],
    "cross-entropy, group lasso": ["cross_entropy", "group_lasso"],
}
CURVES = {  # the variances, and how many times faster than a fit a point must be
    "3 classes": ([0.6] * 3, 100),
    "5 classes": ([0.6] * 5, 100),
    "3 classes, unequal variances": ([0.3, 0.6, 1.0], 20),
}


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def fit_seconds(variances: list[float], d: int = 1000, alpha: int = 4) -> float:
    rng = np.random.default_rng(0)
    labels = np.arange(alpha * d) % len(variances)
    means = rng.normal(size=(len(variances), d)) / np.sqrt(d)
    x = means[labels] + np.sqrt(variances)[labels, None] * rng.normal(size=(alpha * d, d))
    return seconds(lambda: LogisticRegression(alpha=LAM, tol=1e-6, max_iter=10**6).fit(x / np.sqrt(d), labels))


def point_seconds(model: sm.Model) -> float:
    model.solve(1.0, 1.0)  # imports
    return seconds(lambda: model.solve(ALPHAS, LAM)) / len(ALPHAS)


def error_of(model: sm.Model) -> float:
    """The curve's worst test error, against the finest quadrature that reaches each point."""
    usual = model.solve(ALPHAS, LAM)
    finer = model.solve(ALPHAS, LAM, accuracy=2e-5, on_failure="nan").test_error
    missed = np.isnan(finer)  # next to the cusp, where the free energy is the observable that falls short
    if missed.any():
        finer[missed] = model.solve(ALPHAS[missed], LAM, accuracy=2e-4).test_error
    return float(np.abs(usual.test_error - finer).max())


def new_functions() -> None:
    """The first solve derives the function. The points are then solved one at a time."""
    mixture = sm.Mixture.isotropic(np.eye(3), [0.3, 0.6, 1], weights=[0.5, 0.3, 0.2])
    for name, functions in NEW.items():
        first = seconds(lambda functions=functions: sm.Model(mixture, *functions).solve(2, 0.3))
        model = sm.Model(mixture, *functions)
        point = np.median([seconds(partial(model.solve, alpha, 0.1)) for alpha in ALPHAS[::5]])
        print(f"{name}: {first:.2g} s with its derivation, and then {1e3 * point:.0f} ms a point")


def main() -> bool:
    new_functions()
    met, fits = True, {}
    for name, (variances, target) in CURVES.items():
        model = sm.Model(sm.Mixture.orthogonal(len(variances), variances), "cross_entropy")
        fits[name], point, error = fit_seconds(variances), point_seconds(model), error_of(model)
        ratio = fits[name] / point
        print(f"{name}: {1e3 * point:.1f} ms a point, good to {error:.0e}; fit {fits[name]:.1f} s; {ratio:.0f} times")
        met &= ratio >= target and error < 1e-4

    model = sm.Model(sm.Mixture.orthogonal(100, 0.6), "cross_entropy")
    tracemalloc.start()
    point = point_seconds(model)
    peak, ratio = tracemalloc.get_traced_memory()[1], fits["3 classes"] / point
    print(f"100 classes: {1e3 * point:.0f} ms a point, {ratio:.0f} times the 3-class fit; {peak / 1e6:.0f} MB at most")
    return met and ratio > 1 and peak < 1e9


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(not main())
