"""The cost of the optimal λ along a curve, as a multiple of a plain curve: at λ = 0.1, or at the λ that it finds.

It also looks for a better λ by brute force, for the test error and for other observables, and times two quantities.
"""

from functools import partial
from itertools import product

import numpy as np
from timing import best_times

import saddlemix as sm
from saddlemix.results.columns import columns_of

ALPHA = np.linspace(0.1, 6, 200)
PAIRS = list(product(["square", "hinge", "logistic"], ["ridge", "lasso"]))
OBSERVABLES = ["balanced_error", "auc", "class_error[1]", "train_error", "train_loss"]
MIXTURES = {
    "balanced": sm.Mixture.opposite(0.5),
    "sparse": sm.Mixture.sparse(0.1, 0.1),
    "unbalanced": sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3]),
}


def ratios(*arguments, alpha=ALPHA):
    found = sm.Model(*arguments).optimal_lam(alpha).lam
    best, *plain = best_times(
        lambda: sm.Model(*arguments).optimal_lam(alpha),
        lambda: sm.Model(*arguments).solve(alpha, 0.1),
        lambda: sm.Model(*arguments).solve(alpha, found),
        rounds=3,
    )
    return best / np.array(plain)


def shortfall(model, alpha=ALPHA[::10, None]):
    """How much better the best of 150 spread values of λ is, or of 50 that close in on the one found."""
    best, steps = model.optimal_lam(alpha), np.geomspace(1e-5, 1, 25)
    near = np.where(np.isfinite(best.lam) & (best.lam > 0), best.lam, 1) * np.exp([*-steps, *steps])
    errors = [model.solve(alpha, lam, on_failure="nan").test_error for lam in (near, np.geomspace(1e-4, 1e2, 150))]
    return best.test_error[:, 0] - np.nanmin(np.hstack(errors), axis=1)


def other_shortfalls(model):
    """For each of `OBSERVABLES`, at every tenth point of the curve."""
    lam = np.geomspace(1e-4, 1e2, 300)
    scan = model.solve(ALPHA[4::10, None], lam, on_failure="nan")
    for name in OBSERVABLES:
        best, sign = model.optimise(name, "lam", alpha=ALPHA, on_failure="nan"), -1 if name == "auc" else 1
        scanned = sign * columns_of(scan, name)[name].reshape(-1, len(lam))
        yield sign * columns_of(best, name)[name][4::10] - np.nanmin(scanned, axis=1)


def random_mixture(random):
    variances, weight = np.exp(random.uniform(-2, 1, 2)), random.choice([0.5, random.uniform(0.1, 0.9)])
    weights = [weight, 1 - weight]
    if random.random() < 0.3:
        return sm.Mixture.sparse(random.uniform(0.1, 0.9), *variances, weights=weights)
    return sm.Mixture.opposite(variances if random.random() < 0.5 else variances[0], weights=weights)


if __name__ == "__main__":
    print(f"{'':16}" + "".join(f"{name:>12}" for name in MIXTURES))
    for pair in PAIRS:
        print(f"{' '.join(pair):16}" + "".join(f"{ratios(mixture, *pair)[0]:12.0f}" for mixture in MIXTURES.values()))
    random = np.random.default_rng(2027)
    table = np.array([ratios(random_mixture(random), *pair) for pair in 40 * PAIRS])
    for name, column in zip(("λ = 0.1", "the λ found", "the dearer"), (*table.T, table.min(axis=1)), strict=True):
        summary = f"median {np.median(column):.1f}, worst {column.max():.0f}, {(column > 30).sum()} above 30"
        print(f"{len(table)} random problems, against {name}: {summary}")
    flat = ratios(sm.Mixture.opposite([0.15, 0.1503]), "hinge")
    print(f"a flat bias at every optimum: {flat[0]:.0f}, or {flat[1]:.0f} against the λ found")
    for loss in ("square", "cross_entropy"):
        print(f"3 classes, {loss}: {ratios(sm.Mixture.orthogonal(3, 0.5), loss, alpha=ALPHA[::5])[0]:.0f}")
    misses = np.concatenate([shortfall(sm.Model(random_mixture(random), *pair)) for pair in 40 * PAIRS])
    print(f"{(misses > 2e-8).sum()} of {len(misses):,} optima are beaten by over 2e-8, at most {misses.max():.0e}")
    misses = np.ravel([[*other_shortfalls(sm.Model(random_mixture(random), *pair))] for pair in 5 * PAIRS])
    print(f"other observables: {(~(misses <= 2e-8)).sum()} of {len(misses):,} are beaten by over 2e-8, or not found")
    for pair in PAIRS:
        model, both = sm.Model(MIXTURES["unbalanced"], *pair), ["lam", "class_weight[1]"]
        job = partial(model.optimise, "balanced_error", both, alpha=ALPHA, on_failure="nan")
        print(f"λ and a class weight, {' '.join(pair)}: {best_times(job, rounds=1)[0]:.1f} s")
