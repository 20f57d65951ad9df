"""The time of a series and of a verdict, and the cost of design questions in plain curves."""

from functools import partial
from itertools import product
from math import inf

import numpy as np
from scipy.stats import invgamma
from timing import best_times

import saddlemix as sm

ALPHA = np.linspace(0.1, 6, 200)
UNEQUAL = sm.Mixture.opposite([1, 0.3], weights=[0.7, 0.3])
MODELS = {
    "square, ridge": sm.Model(sm.Mixture.opposite(0.5), "square"),
    "logistic, ridge": sm.Model(UNEQUAL, "logistic"),
    "hinge, lasso": sm.Model(sm.Mixture.sparse(0.1, 0.1), "hinge", "lasso"),
    "Student-t": sm.Model(sm.Mixture.opposite(0.5).with_scale(invgamma(3, scale=2)), "logistic"),
    "typed, curved": sm.Model(UNEQUAL, "log(cosh(1 - z))", "sqrt(1 + w**2)"),
}


def row(model):
    curve = model.solve(ALPHA, 0.1)
    series = best_times(
        lambda: model.series("test_error", "alpha", inf, lam=0.1),
        lambda: model.series("test_error", "lam", 0.1, alpha=2),
        rounds=1,
    )
    plain, *designs = best_times(
        lambda: model.solve(ALPHA, 0.1),
        lambda: curve.gradient("test_error", "lam"),
        lambda: model.solve_for("alpha", "test_error", curve.test_error[1:], lam=0.1),
        rounds=3,
    )
    return [*series, *np.divide(designs, plain)]


if __name__ == "__main__":
    print(f"{'':16}{'at inf, s':>12}{'at 0.1, s':>12}{'gradient':>12}{'solve_for':>12}")
    for name, model in MODELS.items():
        print(f"{name:16}" + "".join(f"{number:12.2g}" for number in row(model)))
    for name, alpha in product(MODELS, (ALPHA, 2.0)):
        found = MODELS[name].solve(alpha, 0.1)
        slopes = [partial(found.gradient, "test_error", by) for by in ("lam", "class_weight[1]", "label_noise")]
        plain, *times = best_times(partial(MODELS[name].solve, alpha, 0.1), *slopes, rounds=9)
        print(f"gradients of {name} at {np.size(alpha)} points: {np.round(np.divide(times, plain), 1)} solves")
    three = sm.Model(sm.Mixture.orthogonal(3, 0.5), "cross_entropy")
    curve, logistic = three.solve(ALPHA[::10], 0.1), MODELS["logistic, ridge"]
    slope, plain = best_times(lambda: curve.gradient("test_error", "lam"), lambda: three.solve(ALPHA[::10], 0.1))
    (series,) = best_times(lambda: three.series("test_error", "alpha", inf, lam=0.1), rounds=1)
    print(f"series of three-class cross-entropy: {series:.2g} s")
    print(f"gradient of three-class cross-entropy: {slope / plain:.2g} curves")
    verdict, optimum = best_times(
        lambda: MODELS["square, ridge"].verify("V_hat", "alpha/(1 + V)"),
        lambda: logistic.optimise("balanced_error", ["lam", "class_weight[1]"], alpha=ALPHA),
        rounds=1,
    )
    print(f"a verdict with its proof: {verdict:.2g} s; lam and a class weight along a curve: {optimum:.2g} s")
