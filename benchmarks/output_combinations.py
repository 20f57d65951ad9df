"""Random combinations of the documented features: the share that solves, shows its equations and gives an observable.

`python benchmarks/output_combinations.py [first seed] [count]` prints each failure, and then the share and the slowest.
"""

import sys
from dataclasses import dataclass
from math import inf
from time import process_time

import numpy as np

import saddlemix as sm

MARGIN_LOSSES = ["square", "logistic", "hinge", "squared_hinge", "log(cosh(1 - z))"]
SCORE_LOSSES = [
    "cross_entropy",
    "log(Sum(exp(h))) - Sum((0.9*y + 0.1/Sum(1))*h)",
    "Sum((1 - y)*Max(0, 1 + h - Sum(y*h))**2)",
]
PENALTIES = ["ridge", "ridge", "lasso", "elastic_net", "Piecewise((w**2/2, w >= 0), (oo, True))", "group_lasso"]
OBSERVABLES = {
    "confusion": lambda found: found.confusion,
    "auc": lambda found: found.auc,
    "margin_cdf": lambda found: found.margin_cdf([0.0, 0.5]),
    "training margin_cdf": lambda found: found.margin_cdf([0.0, 0.5], train=True),
    "weight_cdf": lambda found: found.weight_cdf([0.0, 0.5]),
    "true_positive_rate": lambda found: found.true_positive_rate,
}
LAWS = [name for name in OBSERVABLES if "cdf" in name]


@dataclass(frozen=True)
class Combination:
    model: sm.Model
    alpha: float
    lam: float
    observable: str
    words: str

    def run(self):
        """Raises whatever stands in the way."""
        found = self.model.solve(self.alpha, self.lam)
        limit = {"alpha": inf} if self.alpha == inf else {"lam": self.lam} if self.lam in (0, inf) else {}
        equations = self.model.equations(**limit)
        assert str(equations)
        assert equations.latex()
        # Weights that diverge have no law.
        name = "auc" if self.observable in LAWS and np.isinf(found.Q).any() else self.observable
        values = np.append(OBSERVABLES[name](found), [found.test_error, found.train_error, found.nonzero_fraction])
        assert ((values > -1e-9) & (values < 1 + 1e-9)).all(), f"{name} and the errors are {values}"


def mixture_of(structure, classes, rng):
    weights, d = rng.dirichlet(np.full(classes, 8)), 8
    means = rng.normal(size=(classes, d)) / np.sqrt(d)
    match structure:
        case "exchangeable":
            return sm.Mixture.orthogonal(classes, rng.uniform(0.3, 1))
        case "isotropic":
            return sm.Mixture.isotropic(means @ means.T, rng.uniform(0.3, 1, classes), weights=weights)
        case "blocks":
            signal = sm.Block(0.3, rng.uniform(0.3, 1, classes), 3 * means @ means.T)
            return sm.Mixture.blocks([signal, sm.Block(0.7, 1.0, np.zeros((classes, classes)))], weights=weights)
        case "diagonal":
            return sm.Mixture.diagonal(means, rng.uniform(0.3, 1, (classes, d)), weights=weights)
    roots = rng.normal(size=(classes, d, 2 * d)) / np.sqrt(3 * d)
    if structure == "dense":
        return sm.Mixture.dense(means, roots @ roots.mT, weights=weights)
    labels = rng.choice(classes, 400, p=weights)
    rows = means[labels] + (roots[labels] @ rng.normal(size=(len(labels), 2 * d, 1)))[..., 0]
    return sm.Mixture.from_data(rows, labels)


def drawn(seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    classes, structure = (
        pick([2, 3, 4]),
        pick(["exchangeable", "isotropic", "blocks", "diagonal", "dense", "from_data"]),
    )
    mixture = mixture_of(structure, classes, rng)
    extra = pick(["", "", "label noise", "scales", "class weights"])
    mixture = mixture.with_label_noise(0.1) if extra == "label noise" else mixture
    mixture = mixture.with_scale([0.5, 1.5]) if extra == "scales" else mixture
    loss, penalty = pick(MARGIN_LOSSES + SCORE_LOSSES * (classes > 2)), pick(PENALTIES)
    model = sm.Model(mixture, loss, penalty, class_weight="balanced" if extra == "class weights" else None)
    alpha, lam = np.exp(rng.uniform(np.log([0.3, 0.02]), np.log([10, 1]))).tolist()
    alpha, lam = pick([(alpha, lam), (alpha, lam), (alpha, 0.0), (alpha, inf), (inf, lam)])
    observable = pick([*OBSERVABLES])
    words = (
        f"{classes} classes, {structure}, {loss}, {penalty}, alpha={alpha:.3g}, lam={lam:.3g}, {extra}, {observable}"
    )
    return Combination(model, alpha, lam, observable, words)


def trial(seed):
    """Its time, its description, and what went wrong."""
    combination, start, fault = drawn(seed), process_time(), None
    try:
        combination.run()
    except (sm.InputError, sm.ConvergenceError, AssertionError) as error:
        fault = f"{type(error).__name__}: {error}"
    return process_time() - start, f"{seed}: {combination.words}", fault


if __name__ == "__main__":
    first, count = [*map(int, sys.argv[1:]), 0, 300][:2] if len(sys.argv) != 2 else (int(sys.argv[1]), 300)
    trials = []
    for seed in range(first, first + count):
        trials.append(found := trial(seed))
        if found[2]:
            print(f"{found[1]}\n    {found[2]}", flush=True)
    times = [seconds for seconds, *_ in trials]
    print(f"{sum(not fault for *_, fault in trials)} of {count} work. The median takes {np.median(times):.2g} s.")
    for seconds, words, _ in sorted(trials, key=lambda one: -one[0])[:5]:
        print(f"{seconds:6.1f} s  {words}")
