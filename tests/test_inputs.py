"""Inputs in the forms in which users have them: printed notation, single precision and SciPy's laws."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtr

import saddlemix as sm

MIXTURE = sm.Mixture.opposite([0.5, 1.2], weights=[0.6, 0.4])


def energies(loss="logistic", penalty="ridge", **params):
    return sm.Model(MIXTURE, loss, penalty, params=params).solve([0.5, 3], 0.2).free_energy


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("(1 − z)²/2", "square"),
        ("log(1 + e^−z)", "logistic"),
        ("max(0, 1 − z)", "hinge"),
        ("max(0, 1 − z)²", "squared_hinge"),
        ("e^−z", "exponential"),
        ("e⁻ᶻ", "exponential"),
        ("e^{-z}", "exponential"),
        ("ln(1 + np.e**-z)", "logistic"),
        ("softplus(-z)", "logistic"),
        ("np.logaddexp(0, -z)", "logistic"),
        ("-log(sigmoid(z))", "logistic"),
        ("-torch.nn.functional.logsigmoid(z)", "logistic"),
        ("math.log(2) × log2(1 + exp(-z))", "logistic"),
        ("ReLU(1 - z)", "hinge"),
        ("np.maximum(0, 1 - z)", "hinge"),
        ("np.where(z ≤ 1, 1 - z, 0)", "hinge"),
        ("np.clip(1 - z, 0, np.inf)", "hinge"),
        ("(|1 - z| + 1 – z) ÷ 2", "hinge"),
        ("Piecewise((1 - z, (z < 0) | (|z| < 1)), (0, True))", "hinge"),
        ("np.square(1 - np.minimum(1, z))", "squared_hinge"),
        ("np.expm1(-z) + 1", "exponential"),
        ("(np.power(1 - z, 2) / √2) / √(2)", "square"),
        ("logcosh(z/2) + ln(10)·log10(2) - z/2", "logistic"),
    ],
)
def test_spellings_of_a_loss(text, plain):
    assert energies(text) == pytest.approx(energies(plain), abs=1e-9)


@pytest.mark.parametrize(
    ("text", "plain", "params"),
    [
        ("w²/2", "ridge", {}),
        ("0.5·w^2", "ridge", {}),
        ("w²·2⁻¹", "ridge", {}),
        ("|w|", "lasso", {}),
        ("np.abs(w)", "lasso", {}),
        ("hypot(w, 0)", "lasso", {}),
        ("l1_ratio·|w| + (1 − l1_ratio)·w²/2", "elastic_net", {"l1_ratio": 0.3}),
        ("|w|/2 + |w|²/4", "elastic_net", {}),
    ],
)
def test_spellings_of_a_penalty(text, plain, params):
    assert energies(penalty=text, **params) == pytest.approx(energies(penalty=plain, **params), abs=1e-9)


@pytest.mark.parametrize(
    ("loss", "penalty", "hint"),
    [
        ("0.5(1-z)^2", "ridge", "`*` is missing between '0.5' and '('"),
        ("(1-z)(1-z)", "ridge", "`*` is missing between ')' and '('"),
        ("exp(-2z)", "ridge", "`*` is missing between '2' and 'z'"),
        ("z(z - 2)", "ridge", "`*` is missing between 'z' and '('"),
        ("square", "0.5|w|", "`*` is missing between '0.5' and '|'"),
        ("square", "(1/2)|w|", "`*` is missing between ')' and '|'"),
        ("square", "2 w^2", "`*` is missing between '2' and 'w'"),
        ("max(0, 1-x)", "ridge", "the margin is z"),
        ("max(0, 1 - y*h)", "ridge", "the margin is z"),
        ("max(0, 1 - y*z)", "ridge", "the margin z holds it already"),
        ("square", "x^2", "the weight is w"),
        ("square", "lambda*w^2", "lam multiplies that"),
        ("square", "||w||", "holds a norm"),
        ("square", "‖w‖²", "holds a norm"),
        ("(1 - z)_+", "ridge", "Max(0, 1 - z)"),
        ("exp -z", "ridge", "brackets around the argument of exp"),
        ("square", "log cosh(w)", "brackets around the argument of log"),
        ("softpuls(-z)", "ridge", "Did you mean 'softplus'"),
        ("os.exp(-z)", "ridge", "not arithmetic"),
    ],
)
def test_a_hint_names_the_mistake(loss, penalty, hint):
    with pytest.raises(sm.InputError) as error:
        sm.Model(MIXTURE, loss, penalty)
    assert hint in str(error.value)


def embedded(seed, rank, d):
    """Moments in `rank` dimensions, and a linear map from those to `d` features of unlike sizes."""
    random = np.random.default_rng(seed)
    roots = random.normal(size=(2, rank, 3 * rank)) / np.sqrt(3 * rank)
    lift = random.normal(size=(d, rank)) * np.geomspace(0.1, 10, d)[:, None]
    return random.normal(size=(2, rank)) / np.sqrt(2 * rank), roots @ roots.mT, lift


@pytest.mark.parametrize(("seed", "rank", "d"), [(0, 2, 3), (1, 2, 3), (2, 5, 6), (3, 10, 40)])
@pytest.mark.parametrize("summed", [np.float64, np.float32])
def test_singular_covariances_in_single_precision(seed, rank, d, summed):
    means, covariances, lift = embedded(seed, rank, d)
    rounded = (lift.astype(summed) @ covariances.astype(summed) @ lift.T.astype(summed)).astype(np.float32)
    single = sm.Model(sm.Mixture.dense((means @ lift.T).astype(np.float32), rounded), "square")
    double = sm.Model(sm.Mixture.dense(means @ lift.T, lift @ covariances @ lift.T), "square")
    assert single.solve(2, 0.1).test_error == pytest.approx(double.solve(2, 0.1).test_error, abs=1e-5)
    # With no penalty only the span of the features counts, so the rank must be right.
    small = sm.Model(sm.Mixture.dense(means, covariances), "square").solve([2 * d / rank, np.inf], 0)
    assert single.solve([2, np.inf], 0).test_error == pytest.approx(small.test_error, abs=1e-5)


def test_a_small_variance_in_single_precision_is_no_rounding():
    means, variances = np.float32([[1, 1e-5], [-1, -1e-5]]), np.float32([1, 1e-10])
    mixture = sm.Mixture.dense(means, [np.diag(variances)] * 2)
    assert sm.Model(mixture, "square").solve(np.inf, 0).test_error == pytest.approx(ndtr(-np.sqrt(2)), abs=1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_a_singular_gram_matrix_in_single_precision(seed):
    means = np.random.default_rng(seed).normal(size=(4, 2))
    single, double = (
        sm.Model(sm.Mixture.isotropic(gram, 1, labels=[0, 0, 1, 1]), "logistic").solve(2, 0.1).test_error
        for gram in (np.float32(means) @ np.float32(means).T, means @ means.T)
    )
    assert single == pytest.approx(double, abs=1e-6)


def test_single_precision_excuses_no_real_negative_eigenvalue():
    with pytest.raises(sm.InputError, match=r"eigenvalue -0\.001"):
        sm.Mixture.isotropic(np.float32([[1, 1.001], [1.001, 1]]), 1)


WHOLE = np.arange(1.0, 3e5)
LISTED = stats.rv_discrete(values=([0.5, 4], [0.8, 0.2]))
LAWS = {
    "listed": (LISTED, [0.5, 4], [0.8, 0.2]),
    "listed and shifted": (LISTED(loc=0.1), [0.6, 4.1], [0.8, 0.2]),
    "shifted": (stats.poisson(3, loc=0.1), WHOLE - 0.9, stats.poisson(3).pmf(WHOLE - 1)),
    "far from 0": (stats.poisson(2000), WHOLE, stats.poisson(2000).pmf(WHOLE)),
    "wide": (stats.geom(0.001), WHOLE, 0.001 * 0.999 ** (WHOLE - 1)),
    "flat": (stats.randint(1, 200_001), WHOLE[:200_000], np.full(200_000, 5e-6)),
    "heavy": (stats.zipf(3), WHOLE, WHOLE**-3 / 1.2020569031595942),
}
if hasattr(stats, "Binomial"):  # from SciPy 1.16
    LAWS["newer family"] = (stats.Binomial(n=2, p=0.5), [1e-99, 1, 2], [0.25, 0.5, 0.25])


@pytest.mark.parametrize("name", LAWS)
def test_a_discrete_law_of_scales(name):
    """With endless samples the classifier is μ, and a sample of scale s is wrong with the chance Φ(−1/√(sΔ))."""
    law, values, chances = LAWS[name]
    variance = 1 / law.median()
    found = sm.Model(sm.Mixture.opposite(variance).with_scale(law), "square").solve(np.inf, 0)
    assert found.test_error == pytest.approx(chances @ ndtr(-1 / np.sqrt(variance * np.array(values))), abs=1e-9)


@pytest.mark.parametrize(
    ("law", "cause"),
    [
        (stats.gamma([1, 2]), "arrays as parameters"),
        (stats.gamma(2, scale=[1, 2]), "arrays as parameters"),
        (stats.poisson([1, 2]), "arrays as parameters"),
        (stats.Uniform(a=[1, 2], b=3), "arrays as parameters"),
        (stats.gamma(-1), "outside their range"),
        (stats.Uniform, "its parameters"),
        (stats.bernoulli(0), "Every scale is 0"),
        (stats.skellam(1, 1), "below 0"),
    ],
)
def test_a_bad_law_of_scales_is_refused(law, cause):
    with pytest.raises(sm.InputError, match=cause):
        MIXTURE.with_scale(law)


def test_a_solution_with_digits_can_be_pickled():
    solution = sm.Model(MIXTURE, "square").solve([1, 2], 0.1, digits=40)
    again = pickle.loads(pickle.dumps(solution))
    assert (again.Q == solution.Q).all()
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).test_error[1] / 3)"
    elsewhere = subprocess.run([sys.executable, "-c", code], input=pickle.dumps(solution), capture_output=True)
    assert elsewhere.stdout.decode().strip() == str(solution.test_error[1] / 3)
    assert len(str(solution.test_error[1] / 3)) > 38
