"""Each entry of docs/errata.md: the mended form holds, and the printed one fails."""

from functools import cache
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import paper
import pytest
import sympy as sp
from planting import WithThePapersBias
from real_fits import cross_entropy
from scipy.linalg import null_space, sqrtm
from scipy.special import ndtr, softmax

import saddlemix as sm
from saddlemix.figures import figure_08, figure_09


def gap(one, other):
    """The largest difference, as a share of the largest entry of `other`."""
    one, other = np.array(one, dtype=float), np.array(other, dtype=float)
    return np.abs(one - other).max() / np.abs(other).max()


def assert_erratum(truth, mended, printed, tolerance=1e-7):
    assert gap(mended, truth) < tolerance
    assert gap(printed, truth) > max(1e-2, 5 * tolerance)


@pytest.mark.parametrize(
    ("loss", "right", "printed"), [("log(1 + exp(-z))", 0.2065, 0.3334), ("(1 - z)**2/2", 0.2366, 0.2257)]
)
def test_bias_condition_of_theorem_1_and_169d(loss, right, printed):
    model = sm.Model(sm.Mixture.opposite([2, 0.2]), loss)
    fits = sm.Model(model.mixture, "logistic" if "log" in loss else "square").simulate(1.5, 0.1, d=300, seeds=60)
    ours = model.solve(1.5, 0.1)
    equal_variances = sm.Model(sm.Mixture.opposite(1, weights=[0.7, 0.3]), loss)
    shared = equal_variances.solve(1.5, 0.1).bias
    theirs = WithThePapersBias(model.mixture, loss).solve(1.5, 0.1)
    assert (ours.test_error, theirs.test_error) == pytest.approx((right, printed), abs=5e-5)
    for name in ("test_error", "bias"):
        scores = [
            abs(getattr(each, name) - getattr(fits, name)) / getattr(fits.stderr, name) for each in (ours, theirs)
        ]
        assert scores[0] < 3
        assert scores[1] > 5
    assert WithThePapersBias(equal_variances.mixture, loss).solve(1.5, 0.1).bias == pytest.approx(shared)


def test_figure_4_has_no_finite_optimal_lam():
    mixture, alpha, lam = sm.Mixture.opposite([0.1, 0.01]), np.array([0.25, 0.5, 1.2, 4]), np.geomspace(1e-4, 100, 61)
    model, marked = sm.Model(mixture, "(1 - z)**2/2"), [0.1, 1, 100]
    fits = sm.Model(mixture, "square").simulate(1.2, marked, d=200, seeds=20)
    assert (abs(model.solve(1.2, marked).test_error - fits.test_error) < 4 * fits.stderr.test_error).all()
    assert np.isinf(model.optimal_lam(alpha).lam).all()
    assert 0 < sm.Model(mixture, "logistic").optimal_lam(1.2).lam < 0.1

    model = WithThePapersBias(mixture, "square")
    optima = lam[model.solve(alpha[:, None], lam).test_error.argmin(axis=1)]
    np.testing.assert_allclose(optima, [0.14, 0.28, 0.68, 2.2], rtol=0.15)
    assert (abs(model.solve(1.2, marked).test_error - fits.test_error) > 10 * fits.stderr.test_error).all()


def test_figure_9_has_one_curve_for_xor():
    labels, means = figure_08.LABELS["XOR"], figure_08.MEANS
    four = sm.Model(sm.Mixture.isotropic(means @ means.T, 0.5, labels=labels), "logistic")
    theory = four.solve(5, 1e-4)
    assert (theory.test_error, theory.train_error) == pytest.approx((0.5, 0.3080), abs=1e-4)
    for model in (four, sm.Model(figure_09.matched(labels, 200), "logistic")):
        fits = model.simulate(5, 1e-4, d=200, seeds=10)
        assert fits.test_error == pytest.approx(0.5, abs=0.003)
        assert fits.train_error == pytest.approx(theory.train_error, abs=4 * fits.stderr.train_error)


@pytest.mark.parametrize("misprint", ["B lacks √d", "r lacks λ"])
def test_matrix_proximal_of_theorem_1(misprint):
    """m = E G·μ/√d for ridge, where G = B/(λ + V̂Δ). The square loss has its conjugates in closed form."""
    alpha, lam, variance, d = 2, 0.3, 0.5, 400
    found = sm.Model(sm.Mixture.opposite(variance), "square").solve(alpha, lam)
    m, V, mu = found.m[0, 0], found.V[0, 0, 0], np.full(d, d**-0.5)

    def overlap(gain, strength):
        field = gain * mu * alpha * (1 - m) / (1 + V)
        return field / (strength + alpha * variance / (1 + V)) @ mu / np.sqrt(d)

    assert_erratum(m, overlap(np.sqrt(d), lam), overlap(1, lam) if "√d" in misprint else overlap(np.sqrt(d), 1))


VARIANCES, MEANS = np.array([[2, 0.2], [0.3, 0.4], [0.2, 1.5]]), np.array([[1, 0], [-0.3, 1], [-0.5, -0.2]])


@cache
def three_classes():
    """Cross-entropy with ridge on unequal classes, where no two of the matrices commute. They are 2 × 2 here.

    Returns Q, the conjugates at the solution, and −αρ E f ξᵀ.
    """
    rho, basis = np.array([0.6, 0.3, 0.1]), null_space(np.ones((1, 3)))
    found = sm.Model(sm.Mixture.diagonal(MEANS, VARIANCES, weights=rho), "cross_entropy").solve(
        2, 0.3, solver="general"
    )
    Q, V = basis.T @ found.Q @ basis, basis.T @ found.V @ basis
    line = np.linspace(-8, 8, 129)
    xi = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    rows = []
    for k, weights in enumerate(2 * np.outer(rho, softmax(-(xi**2).sum(axis=1) / 2))):
        omega, f = (found.m[k] + found.bias) @ basis + xi @ sqrtm(Q[k]), np.zeros_like(xi)
        for _ in range(40):  # half steps of Newton's method for f = −∇ℓ(ω + Vf)
            _, slope, curvature = cross_entropy(np.eye(3)[k], (omega + f @ V[k]) @ basis.T)
            curvature = basis.T @ curvature @ basis
            inverse = np.linalg.inv(np.eye(2) + curvature @ V[k])
            f -= np.einsum("nab,nb->na", inverse, f + slope @ basis) / 2
        response = np.tensordot(weights, inverse @ curvature, 1)
        rows.append((weights @ f, f.T * weights @ f, response, -f.T * weights @ xi))
    *hats, moment = map(np.array, zip(*rows, strict=True))
    return Q, SimpleNamespace(**dict(zip("mQV", hats, strict=True))), moment


@pytest.mark.parametrize("misprint", ["order", "indices"])
def test_11(misprint):
    Q, hats, _ = three_classes()

    def overlaps(k, printed=None):
        total = 0
        for sigma, mu in zip(VARIANCES.T, np.sqrt(2) * MEANS.T, strict=True):
            index = [k] * 3 if printed == "indices" else [0, 1, 2]
            S = np.linalg.inv(0.3 * np.eye(2) + np.tensordot(sigma, hats.V[index], 1))
            field = np.outer(mu @ hats.m, mu @ hats.m) + np.tensordot(sigma, hats.Q[index], 1)
            total += sigma[k] * (S @ S @ field if printed == "order" else S @ field @ S) / 2
        return total

    printed = np.array([overlaps(k, misprint) for k in range(3)])
    assert_erratum(Q, [overlaps(k) for k in range(3)], printed)
    assert gap(printed.mT, printed) > 1e-2 or misprint == "indices"  # and W Σ Wᵀ is symmetric


def test_169b():
    Q, hats, moment = three_classes()
    whiten = np.linalg.inv([sqrtm(each) for each in Q])
    assert_erratum(hats.V, moment @ whiten, whiten @ moment, 1e-6)
    assert gap((whiten @ moment).mT, whiten @ moment) > 1e-2  # and V̂ is symmetric


@pytest.mark.parametrize(("sign", "stray"), [(-1, 0), (1, 1), (-1, 1)], ids=["signs", "stray term", "both"])
def test_168(sign, stray):
    """The square loss with ridge on opposite means. Both forms take their conjugates from (169)."""
    alpha, lam, variance = 2, 0.3, 0.5
    found = sm.Model(sm.Mixture.opposite(variance), "square").solve(alpha, lam)
    m, Q, V, m_hat, Q_hat, V_hat = unknowns = sp.symbols("m Q V m_hat Q_hat V_hat")
    point = {m: found.m[0, 0], Q: found.Q[0, 0, 0], V: found.V[0, 0, 0]}
    hats = {m_hat: (1 - m) / (1 + V), Q_hat: (Q + (1 - m) ** 2) / (1 + V) ** 2, V_hat: 1 / (1 + V)}
    point |= {hat: alpha * value.subs(point) for hat, value in hats.items()}
    psi_out, psi_w = -(Q + (1 - m) ** 2) / (2 + 2 * V), (m_hat**2 + variance * Q_hat) / (2 * (lam + variance * V_hat))

    def gradient(sign, stray):
        f = m_hat * m + sign * (Q_hat * V - V_hat * Q) / 2 - stray * V_hat * V / 2 - alpha * psi_out - psi_w
        return np.array([float(f.diff(x).subs(point)) for x in unknowns])

    assert np.abs(gradient(1, 0)).max() < 1e-8
    assert np.abs(gradient(sign, stray)).max() > 0.1


GRAM, RHO, DELTA = np.eye(3) + 0.2, np.array([0.5, 0.3, 0.2]), 0.5


@cache
def least_squares(alpha, lam):
    found = sm.Model(sm.Mixture.isotropic(GRAM, DELTA, weights=RHO), "square").solve(alpha, lam, solver="general")
    misfit = np.eye(3) - found.m.T - found.bias[:, None]
    return found.m.T, found.Q[0], found.V[0, 0, 0], misfit * RHO, (misfit * RHO) @ misfit.T + found.Q[0]


def test_the_quadratic_before_190():
    alpha, lam = 2, 0.3
    V = least_squares(alpha, lam)[2]
    assert_erratum(DELTA, *(lam * V**2 + (a + lam - DELTA) * V for a in (alpha * DELTA, alpha)))
    root = np.sqrt((DELTA - alpha * DELTA - lam) ** 2 + 4 * DELTA * lam)
    assert (DELTA * (1 - alpha) - lam + root) / (2 * lam) == pytest.approx(V)  # (190) itself is right


@pytest.mark.parametrize("misprint", [{"noise": 1}, {"sign": -1}, {"twice": DELTA}], ids=str)
def test_189_and_191(misprint):
    alpha, lam = 2, 0.3
    M, Q, V, force, square = least_squares(alpha, lam)

    def overlaps(noise=DELTA, sign=1, twice=1):
        Q_hat, M_hat = alpha * noise * square / (1 + V) ** 2, sign * alpha * force / (1 + V)
        stiffness = lam + twice * alpha * DELTA / (1 + V)
        return M_hat @ GRAM / stiffness, DELTA * (Q_hat + M_hat @ GRAM @ M_hat.T) / stiffness**2

    assert_erratum((M, Q), overlaps(), overlaps(**misprint))


@pytest.mark.parametrize("misprint", [{"power": 2}, {"sign": -1}], ids=str)
def test_192(misprint):
    alpha = 0.5
    M, Q, _, force, square = least_squares(alpha, 1e-7)

    def overlaps(power=1, sign=1):
        Q_hat, M_hat = alpha * square / (DELTA**power * (1 - alpha) ** 2), sign * alpha * force / (DELTA * (1 - alpha))
        return (1 - alpha) * M_hat @ GRAM, DELTA * (1 - alpha) ** 2 * (Q_hat + M_hat @ GRAM @ M_hat.T)

    assert_erratum((M, Q), overlaps(), overlaps(**misprint), 1e-5)


def test_198():
    """Against (197) at a small λ, for a sample of class 0 that class 1 would claim."""
    lam, V, omega = 1e-4, np.array([[1, 0.2, 0], [0.2, 2, 0], [0, 0, 1]]), np.array([0, 0.6, -1])
    leads, x = np.eye(3) - np.eye(3)[0], cp.Variable(3)

    def force(loss):
        cp.Problem(cp.Minimize(cp.quad_form(x, V) / 2 + loss(leads @ (V @ x + omega)))).solve(cp.CLARABEL)
        return x.value.copy()

    limit = force(lambda lead: lam * cp.log_sum_exp(lead / lam))
    with_min = -leads[np.argmin([lead @ omega - lead @ V @ lead / 2 for lead in leads])]  # the best of three parabolas
    assert_erratum(limit, force(cp.max), with_min, 1e-3)


def test_200():
    model = sm.Model(sm.Mixture.opposite(0.5), "square")
    forms = [
        paper.errors_200(model.solve(2, 0.3), [0.5, 0.5], *paper.SQUARE, printed)[2]
        for printed in ([], ["200: (−1)^k"])
    ]
    assert_erratum(model.simulate(2, 0.3, d=200, seeds=20).train_loss, *forms, 0.05)


HAT = paper.Hats(m=0.8, q=0.6, V=1.3, lam=0.8)


@pytest.mark.parametrize("misprint", ["208: v ± λ", "209: σq"])
def test_208_and_209(misprint):
    forms = [paper.lasso_209(HAT, 0.9, 2, printed) for printed in ([], [misprint])]
    assert_erratum(paper.lasso_205_to_207(HAT, 0.9, 2), *forms)


def test_210():
    derived = HAT.derived(sm.Model(sm.Mixture.opposite(0.5), "square", "lasso"))
    assert_erratum(derived, *(paper.lasso_210(HAT, 0.5, printed) for printed in ([], ["210: no Δq̂·erfc"])))


@pytest.mark.parametrize("misprint", ["210: no Δq̂·erfc", "213: no 2/(Δ₀V̂²)", "213: Δ₀q"])
def test_213(misprint):
    derived = HAT.derived(sm.Model(sm.Mixture.sparse(0.3, 0.5, 2), "square", "lasso"))
    assert_erratum(derived, *(paper.lasso_212_to_214(HAT, 0.3, 0.5, 2, printed) for printed in ([], [misprint])))


def test_the_penalty_before_215():
    forms = [HAT.derived(sm.Model(sm.Mixture.sparse(0.3, 0.5, 2), "square", r)) for r in ("w**2/2", "w**2")]
    assert_erratum(paper.ridge_216(HAT, 0.3, 0.5, 2), *forms)


def bayes_227(gram, rho, variance, alpha):
    """For two classes, where the lead of one score over the other is one Gaussian."""
    inverse = np.linalg.inv(variance * np.linalg.inv(gram) + alpha * np.diag(rho))
    eta, lead = np.sqrt(variance * (1 + variance / (alpha * rho))), np.array([1, -1])
    scores = np.log(rho) + (alpha * rho * gram / variance) @ inverse + np.diag(inverse) / 2
    spread = np.linalg.norm(alpha * rho * eta / variance * (inverse @ lead))
    return rho @ ndtr(-lead * (scores @ lead) / spread)


@pytest.mark.parametrize("gram", [2 * np.eye(2), np.array([[1, -0.8], [-0.8, 1]])], ids=["longer", "correlated"])
def test_227(gram):
    rho, equal = np.array([0.7, 0.3]), np.array([0.5, 0.5])
    assert bayes_227(np.eye(2), rho, 0.5, 2) == pytest.approx(
        sm.bayes_error(sm.Mixture.orthogonal(2, 0.5, weights=rho), 2)
    )
    # With endless data the means are known, and the error is that of their bisector.
    known = ndtr(-np.sqrt((gram[0, 0] - gram[0, 1]) / (2 * 0.5)))
    assert_erratum(known, sm.bayes_error(sm.Mixture.isotropic(gram, 0.5), 1e9), bayes_227(gram, equal, 0.5, 1e9))


def test_230():
    rng, count, means = np.random.default_rng(0), 100_000, np.array([[1.0, 0.5], [-1, 0]])
    member = rng.random(count) < 0.3
    x = np.where(member[:, None], *means) + rng.normal(size=(count, 2))

    def moments(divisor):
        centred = x[member] - means[0]
        return np.vstack([x[member].sum(axis=0), centred.T @ centred]) / divisor

    assert_erratum(np.vstack([means[0], np.eye(2)]), moments(member.sum()), moments(count), 0.03)
