"""Forecasts from a sample of a data set, against real fits on all of it.

    python benchmarks/forecasts.py [--cache FOLDER] [WORD ...]

runs the cases whose names hold one of the words. It needs Debian's dataset-fashion-mnist, and mlxtend for its data.
"""

from argparse import ArgumentParser
from functools import cache
from time import process_time
from typing import NamedTuple

import mlxtend.data
import numpy as np
from fashion import fashion
from joblib import Memory
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import saddlemix as sm

FASHION_SIZES = (196, 392, 784, 1568, 3136)


class Case(NamedTuple):
    source: str
    positive: tuple[int, ...] | None  # the classes that are merged into +1, or None to keep them all
    lam: float
    sizes: tuple[int, ...]
    rows: int  # that the forecast sees
    draws: int = 1  # of those rows
    first_seed: int = 0


CASES = {
    "fashion tops": Case("fashion", (0, 1, 2, 3, 4, 6), 1.0, FASHION_SIZES, 10_000),
    "fashion first five": Case("fashion", (0, 1, 2, 3, 4), 0.1, FASHION_SIZES, 10_000),
    "fashion even": Case("fashion", (0, 2, 4, 6, 8), 0.01, FASHION_SIZES, 10_000),
    "small digits, below five": Case("digits", (0, 1, 2, 3, 4), 0.01, (32, 64, 128, 256, 1024), 300, 10),
    "small digits, even": Case("digits", (0, 2, 4, 6, 8), 0.01, (32, 64, 128, 256, 1024), 300, 10),
    "small breast cancer": Case("breast_cancer", (1,), 0.03, (30, 60, 120, 240, 450), 150, 10),
    "small diabetes": Case("diabetes", (1,), 0.1, (20, 40, 80, 160, 320), 100, 10),
    "whole digits, below five": Case("digits", (0, 1, 2, 3, 4), 0.01, (32, 64, 128, 256, 1024), 1797),
    "whole digits, even": Case("digits", (0, 2, 4, 6, 8), 0.01, (32, 64, 128, 256, 1024), 1797),
    "whole breast cancer": Case("breast_cancer", (1,), 0.03, (30, 60, 120, 240, 450), 569),
    "whole diabetes": Case("diabetes", (1,), 0.1, (20, 40, 80, 160, 320), 442),
    "mnist even": Case("mnist", (0, 2, 4, 6, 8), 0.01, FASHION_SIZES, 1000),
    "ten digits": Case("digits", None, 0.01, (64, 128, 256, 1024), 1797),
    "ten garments": Case("fashion", None, 0.01, (196, 784, 3136), 10_000),
    # No constant of the default was chosen with these in view.
    "untuned fashion a": Case("fashion", (0, 1, 4, 5, 8), 0.1, FASHION_SIZES, 10_000, 1, 100),
    "untuned fashion b": Case("fashion", (2, 3, 7), 1.0, FASHION_SIZES, 10_000, 1, 101),
    "untuned fashion c": Case("fashion", (3, 4, 6, 9), 0.01, FASHION_SIZES, 10_000, 1, 102),
    "untuned mnist, below five": Case("mnist", (0, 1, 2, 3, 4), 0.1, FASHION_SIZES, 1000, 1, 103),
    "untuned mnist, primes": Case("mnist", (2, 3, 5, 7), 0.01, FASHION_SIZES, 2000, 1, 104),
    "untuned wine, second": Case("wine", (1,), 0.1, (15, 30, 60, 120), 178),
    "untuned wine, three": Case("wine", None, 0.1, (15, 30, 60, 120), 178),
    "untuned iris, third": Case("iris", (2,), 0.25, (15, 30, 60, 120), 150),
    "untuned iris, three": Case("iris", None, 0.25, (15, 30, 60, 120), 150),
    "untuned cars": Case("autompg", (1,), 0.1, (20, 40, 80, 160, 320), 150, 20, 100),
    "untuned housing": Case("boston_housing", (1,), 0.1, (20, 40, 80, 160, 320), 150, 20, 100),
}


@cache
def load(source):
    if source == "fashion":
        return fashion()
    if source == "mnist":
        images, digits = mlxtend.data.mnist_data()
        return images / 255, digits
    if source in ("autompg", "boston_housing"):
        X, y = getattr(mlxtend.data, f"{source}_data")()
        X = X[:, np.isfinite(X).all(axis=0)]  # without the cars' names
    else:
        X, y = getattr(datasets, f"load_{source}")(return_X_y=True)
    if source == "digits":
        return X / 16, y
    return (X - X.mean(axis=0)) / X.std(axis=0), (y > np.median(y)) * 1 if len(set(y)) > 10 else y


def labelled(source, positive):
    X, y = load(source)
    return X, y if positive is None else np.isin(y, positive)


def real_errors(source, positive, lam, sizes):
    """The mean test error of scikit-learn's fits at each size, and its standard error."""
    X, y = labelled(source, positive)
    rng, errors = np.random.default_rng(1), []
    for _ in range(20 if len(X) > 2000 else 100):
        order = rng.permutation(len(X))[:20_000]
        features, labels = X[order], y[order]
        model = LogisticRegression(alpha=lam * X.shape[1], tol=1e-5, max_iter=2000)
        errors.append([1 - model.fit(features[:n], labels[:n]).score(features[n:], labels[n:]) for n in sizes])
    return np.mean(errors, axis=0), np.std(errors, axis=0, ddof=1) / np.sqrt(len(errors))


def forecast_errors(case):
    X, y = labelled(case.source, case.positive)
    errors = []
    for draw in range(case.first_seed, case.first_seed + case.draws):
        rows = np.random.default_rng(draw).permutation(len(X))[: case.rows]
        found = sm.forecast(X[rows], y[rows], samples=case.sizes, lam=case.lam, fits=0)
        errors.append([found.mixture_error, found.test_error])
    return np.mean(errors, axis=0)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--cache", help="a folder that keeps the real fits")
    options = parser.parse_args()
    for name, case in CASES.items():
        if any(word in name for word in options.words):
            real, stderr = Memory(options.cache, verbose=0).cache(real_errors)(*case[:4])
            start = process_time()
            excesses = (forecast_errors(case) / real - 1).T
            print(f"{name}: {case.rows} rows, lam = {case.lam}, {process_time() - start:.0f} s", flush=True)
            for size, error, margin, (plain, whole) in zip(case.sizes, real, stderr, excesses, strict=True):
                print(f"  n = {size:5}  fits {error:.4f} ± {margin:.4f}  mixture {plain:+.1%}  forecast {whole:+.1%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
