"""Hypothesis strategies: random mixtures, and random convex functions written as users write them."""

from dataclasses import dataclass, field

import numpy as np
import sympy as sp
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from scipy import stats

import saddlemix as sm
from saddlemix.generated import CATALOGUE

OF_ONE_NUMBER = {
    role: {name: entry for name, entry in entries.items() if not entry.is_of_vector}
    for role, entries in CATALOGUE.items()
}
# Convex functions of u that grow for u > 0. Those of BOWLS grow on both sides, and are even.
HUBER = "Piecewise(({u}**2/2, Abs({u}) <= 1/2), (Abs({u})/2 - 1/8, True))"
BOWLS = ["Abs({u})", "{u}**2", HUBER, "Max(Abs({u}), 2*Abs({u}) - 1)"]
RAMPS = ["Max(0, {u})", "Max(0, {u})**2", "Max(0, {u}, 2*{u} - 1)", "Piecewise((0, {u} < 0), ({u}^2 + {u}, True))"]
CURVED_BOWLS = ["log(cosh({u}))", "{u}**4", "sqrt(1 + {u}**2)"]
CURVED_RAMPS = ["log(1 + exp({u}))", "exp({u})", "Max(0, {u})**3"]
CONSTRAINTS = ["w >= 0", "Abs(w) <= 3/2", "w <= 1"]
# Penalties with r(sw) = s^degree·r(w) for s > 0.
HOMOGENEOUS = {
    "ridge": 2,
    "lasso": 1,
    "Max(w, -2*w)": 1,
    "w**2 + Max(0, w)**2": 2,
    "Abs(w)**3": 3,
    "Piecewise((w, w >= 0), (oo, True))": 1,
}


def examples(share):
    """Settings that draw a multiple of the profile's examples, which are 25 by default.

    A test whose example costs under 20 ms takes a share of at least 2. A slower one takes what CI can afford.
    """
    count = max(2, round(share * settings.default.max_examples))
    # A smaller seed is no simpler example, so shrinking would only cost minutes.
    phases = [Phase.explicit, Phase.generate]
    return settings(max_examples=count, phases=phases, suppress_health_check=[HealthCheck.too_slow])


@dataclass(frozen=True)
class Typed:
    text: str
    params: dict = field(default_factory=dict)

    def expression(self):
        """As SymPy reads it, with the parameters' values put in."""
        entry = (CATALOGUE["loss"] | CATALOGUE["penalty"]).get(self.text)
        text, params = (entry.definition, entry.defaults) if entry else (self.text, self.params)
        variables = {name: sp.Symbol(name, real=True) for name in "zw"}
        return sp.sympify(text, variables | {name: sp.Rational(value) for name, value in params.items()})


# Hypothesis favours simple draws. With few examples to spend, a seeded generator spreads them better.
generators = st.integers(0, 2**32).map(np.random.default_rng)
# A derivation is the dear part, and is cached. So the tests of a quick profile share a small pool of functions.
pooled = st.integers(0, settings.default.max_examples**2 // 40).map(np.random.default_rng)


def log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_loss(rng, curved=True):
    """A function that punishes margins below a threshold t > 0, maybe with a second one added."""
    text = pick(rng, RAMPS + BOWLS + CURVED_RAMPS * curved).format(u="(t - z)")
    if rng.random() < 0.6:
        place = f"({rng.integers(-3, 10)}/4 - z)"
        text += f" + {rng.integers(1, 12)}/8*" + pick(rng, RAMPS + BOWLS).format(u=place)
    return Typed(text, {"t": float(rng.integers(2, 7) / 4)})


def random_penalty(rng, curved=True, even=False):
    """A function with a single minimum, so that the estimator is unique: slopes of 1/2 and odd/16 never cancel."""
    centre = "w" if even or rng.random() < 0.6 else f"(w - {pick(rng, [-1, 1, 2])}/4)"
    text = "g*" + pick(rng, BOWLS + CURVED_BOWLS * curved).format(u=centre)
    if rng.random() < 0.6:
        place = f"({'Abs(w)' if even else 'w'} - {rng.integers(0 if even else -3, 5)}/4)"
        text += f" + {pick(rng, [1, 3, 5, 9])}/16*" + pick(rng, RAMPS[:3]).format(u=place)
    if rng.random() < 0.25:
        text = f"Piecewise(({text}, {CONSTRAINTS[1] if even else pick(rng, CONSTRAINTS)}), (oo, True))"
    return Typed(text, {"g": float(pick(rng, [1, 2]))})


def random_score_loss(rng):
    """A smooth convex loss that favours the label. Some ignore a shift of the scores, and some have joints."""
    gap = "(t + h - Sum(y*h))"
    ramp = pick(rng, ["Max(0, {u})**2", "Max(0, {u})**3", "exp({u})", "log(1 + exp({u}))"]).format(u=gap)
    forms = [
        f"Sum((1 - y)*{ramp})",
        f"log(1 + Sum((1 - y)*exp{gap}))",
        f"log(Sum(exp(t*h))) - t*Sum(({rng.integers(5, 9)}/8*(y - 1/3) + 1/3)*h)",
        "sqrt(t + Sum((h - y)**2))",
        "log(t + Sum(exp(h))) - 3/4*Sum(y*h)",
    ]
    # A term that sees a shift must also hold it, or the bias would run away.
    more = pick(rng, ["", "", " + Sum(h**2)/8", " + Sum(h)**2/4", " + Max(0, 1 - Sum(y*h))**2/2 + Sum(h)**2/8"])
    return Typed(pick(rng, forms) + more, {"t": float(rng.integers(2, 7) / 4)})


def random_rest_loss(rng):
    """A loss of each output's margin. The label's may differ from the rivals'."""
    own = random_loss(rng)
    if rng.random() < 0.5:
        return own
    rival = pick(rng, RAMPS + CURVED_RAMPS).format(u=f"(h + {rng.integers(1, 5)}/4)")
    return Typed(f"Sum(y*({own.text.replace('- z', '- h')}) + (1 - y)*({rival}))", own.params)


def random_norm_penalty(rng):
    """A function of a feature's norm, maybe with one of single weights added, or with a wall."""
    norm = "sqrt(Sum(w**2))"
    forms = [norm, norm, f"{norm}**3", "sqrt(1 + Sum(w**2))", f"Max({norm}, 2*{norm} - 1)", f"({norm} + Sum(w**2)/2)"]
    single = pick(rng, ["Abs(w)", "Max(0, w)", "Max(0, w)**2", "w**4", "Piecewise((0, w >= -1/2), (oo, True))"])
    more = f" + Sum({single})/{pick(rng, [2, 4])}" if rng.random() < 0.6 else ""
    return Typed(f"g*{pick(rng, forms)}{more}", {"g": float(pick(rng, [0.5, 1]))})


def losses(curved=True):
    return pooled.map(lambda rng: _or_built_in(rng, "loss", curved, random_loss(rng, curved)))


def penalties(curved=True, even=False):
    return pooled.map(lambda rng: _or_built_in(rng, "penalty", curved, random_penalty(rng, curved, even)))


def _or_built_in(rng, role, curved, typed):
    names = [name for name, entry in OF_ONE_NUMBER[role].items() if curved or "exp" not in entry.definition]
    return Typed(pick(rng, names)) if rng.random() < 0.25 else typed


@dataclass(frozen=True)
class Recipe:
    """A mixture as plain arrays, which a test can rearrange before it builds it.

    `means` is (K, J) for diagonal mixtures. For blocks it is (K, J, rank), a factor of each Gram matrix.
    """

    means: np.ndarray
    variances: np.ndarray  # (K, J)
    fractions: np.ndarray
    weights: np.ndarray
    labels: np.ndarray
    test_weights: np.ndarray
    label_noise: float = 0.0
    scales: tuple | float = (1.0,)  # a list, or the degrees of freedom of Student-t clusters
    class_weight: dict | None = None
    fit_bias: bool = True

    def mixture(self):
        shared = {"weights": self.weights, "labels": self.labels}
        if self.means.ndim == 2:
            mixture = sm.Mixture.diagonal(self.means, self.variances, **shared)
        else:
            parts = zip(self.fractions, self.variances.T, self.means.swapaxes(0, 1), strict=True)
            mixture = sm.Mixture.blocks([sm.Block(p, variance, a @ a.T) for p, variance, a in parts], **shared)
        scales = self.scales if isinstance(self.scales, tuple) else student_scale(self.scales)
        return mixture.with_scale(scales).with_label_noise(self.label_noise).with_test_weights(self.test_weights)

    def model(self, loss, penalty):
        options = {"params": loss.params | penalty.params, "fit_bias": self.fit_bias, "class_weight": self.class_weight}
        return sm.Model(self.mixture(), loss.text, penalty.text, **options)


def student_scale(freedom):
    return stats.invgamma(freedom / 2, scale=freedom / 2)


def random_recipe(rng, kinds=("isotropic", "blocks", "diagonal"), extensions=True, student=True):
    """Two classes of 2 to 4 clusters. Each symmetry that the solver exploits is present some of the time."""
    kind, count = pick(rng, kinds), pick(rng, [2, 2, 3, 4])
    size = {"isotropic": 1, "blocks": rng.integers(2, 4), "diagonal": rng.integers(1, 6)}[kind]
    labels = np.append([1, -1], rng.choice([1, -1], count - 2))
    shape = (count, size) if kind == "diagonal" else (count, size, rng.integers(1, count + 1))
    means = rng.normal(size=shape) / np.sqrt(shape[-1])
    if rng.random() < 0.3:
        means = np.multiply.outer(labels, means[0])
    if size > 1 and rng.random() < 0.3:
        means[:, -1] = 0
    variances = np.broadcast_to(
        pick(
            rng,
            [
                log_uniform(rng, 0.1, 3, (count, size)),
                log_uniform(rng, 0.1, 3, size),
                np.outer(log_uniform(rng, 0.3, 2, count), log_uniform(rng, 0.3, 2, size)),
            ],
        ),
        (count, size),
    )
    weights = np.full(count, 1 / count) if rng.random() < 0.3 else rng.dirichlet(np.full(count, 4))
    options = {
        "label_noise": rng.uniform(0.02, 0.3),
        "scales": pick(rng, [tuple(log_uniform(rng, 0.2, 4, 2).tolist())] * 3 + [rng.uniform(5, 12)] * student),
        "class_weight": {1: log_uniform(rng, 0.3, 3).item(), -1: log_uniform(rng, 0.3, 3).item()},
        "test_weights": rng.dirichlet(np.ones(count)),
    }
    chosen = {"test_weights": weights} | {k: v for k, v in options.items() if extensions and rng.random() < 0.25}
    fractions = rng.dirichlet(np.full(size, 4))
    return Recipe(means, variances, fractions, weights, labels, **chosen, fit_bias=bool(rng.random() < 0.7))


def recipes(**options):
    return generators.map(lambda rng: random_recipe(rng, **options))


def random_point(rng):
    return log_uniform(rng, 0.2, 10).item(), log_uniform(rng, 0.01, 2).item()


points = generators.map(random_point)
