"""What must hold of every model. The property tests draw the models, and the planted errors must break these."""

import mpmath as mp
import numpy as np
import pytest
from oracle import DIGITS, Displayed, loss_envelope, penalty_envelope
from strategies import log_uniform
from written import evaluated

OBSERVABLES = ("test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction")
EVERYTHING = (*OBSERVABLES, "class_errors", "m", "Q", "V", "bias")


def assert_same(one, other, names=OBSERVABLES, tolerance=1e-7):
    for name in names:
        np.testing.assert_allclose(getattr(one, name), getattr(other, name), tolerance, tolerance, err_msg=name)


def solvers_agree(model, alpha, lam, general=None):
    general = general or model.solve(alpha, lam, solver="general")
    assert_same(model.solve(alpha, lam), general, EVERYTHING, 1e-6)


def free_energy_is_the_risk(model, alpha, lam):
    """f = α·train_loss + λr/d, where r/d = ∂f/∂λ by the envelope theorem."""
    found = model.solve(alpha, lam * np.exp(1e-4 * np.array([-1, 0, 1])))
    penalty = (found.free_energy[2] - found.free_energy[0]) / 2e-4
    assert alpha * found.train_loss[1] + penalty == pytest.approx(found.free_energy[1], rel=1e-6, abs=1e-7)


def loss_half_is_stationarity(theory, inputs, expression, rng, evaluate=evaluated):
    """∂(α Σ ρ κ Ψ_ℓ) by m, Q, V and b is −m̂, V̂/2, −Q̂/2 and the bias condition."""
    some = rng.permutation(len(inputs["rho"]))[:3]  # mpmath is slow, and the equations hold for any weights
    data = {name: inputs[name][some] for name in ("U", "C", "rho", "y")}
    data |= {"kappa": log_uniform(rng, 0.3, 3, len(some)), "alpha": 1.7}
    data["C"] = data["C"] / data["C"].sum(axis=1, keepdims=True) * log_uniform(rng, 0.5, 2, (len(some), 1))
    at = {"m": rng.normal(size=data["U"].shape[1]), "b": np.array(rng.normal())}
    at |= {name: log_uniform(rng, 0.1, 2, data["C"].shape[1]) for name in "QV"}

    def term(m, Q, V, b):
        margins, variances, steps = data["y"] * (data["U"] @ m + b), data["C"] @ Q, data["kappa"] * (data["C"] @ V)
        envelopes = [loss_envelope(expression, *site) for site in zip(margins, variances, steps, strict=True)]
        return data["alpha"] * (data["rho"] * data["kappa"]) @ np.array(envelopes)

    forces = {"m_hat": ("m", -1), "Q_hat": ("V", -1 / 2), "V_hat": ("Q", 1 / 2), "b_condition": ("b", 1)}
    _assert_derivatives(term, at, forces, evaluate(theory, "loss", data | at), rng)


def penalty_half_is_stationarity(theory, inputs, expression, rng, evaluate=evaluated):
    """∂(−Ψ_r) by m̂, Q̂ and V̂ is −m, −V/2 and Q/2."""
    data = {name: inputs[name][:3] for name in ("p", "Delta", "Theta", "mu") if name in inputs}
    lam, means, covariances = log_uniform(rng, 0.05, 2), inputs["U"].shape[1], inputs["C"].shape[1]
    at = {"m_hat": rng.normal(size=means)}
    at |= {name: log_uniform(rng, 0.1, 2, covariances) for name in ("Q_hat", "V_hat")}

    def term(m_hat, Q_hat, V_hat):
        variances, curvatures = data["Delta"] @ Q_hat, data["Delta"] @ V_hat
        if "Theta" in data:
            centres, variances = 0 * variances, variances + data["Theta"] @ m_hat @ m_hat
        else:
            centres = data["mu"] @ m_hat
        sites = zip(centres, variances, curvatures, strict=True)
        return -data["p"] @ np.array([penalty_envelope(expression, *site, lam) for site in sites])

    partners = {"m": np.zeros(means), "Q": np.zeros(covariances), "V": np.zeros(covariances)}  # no coupling term
    forces = {"m": ("m_hat", -1), "Q": ("V_hat", 1 / 2), "V": ("Q_hat", -1 / 2)}
    half = evaluate(theory, "penalty", data | at | partners | {"lam": lam})
    _assert_derivatives(term, at, forces, half, rng)


def _assert_derivatives(term, at, forces, half, rng):
    """Compare the value, and the derivatives along two random directions, which every entry contributes to."""
    first, second = ({name: value * rng.normal(size=value.shape) for name, value in at.items()} for _ in range(2))
    with mp.workdps(DIGITS):
        step = mp.mpf("1e-6")

        def moved(s, t):
            return term(**{n: at[n] + first[n].astype(object) * s * step + second[n] * t * step for n in at})

        (a, b), (c, d) = [[moved(s, t) for t in (1, -1)] for s in (1, -1)]
        expected = (a + b + c + d) / 4, (a + b - c - d) / (4 * step), (a - b - c + d) / (4 * step**2)

    along = np.hstack([forces[result][1] * first[forces[result][0]] for result in half.results])
    across = np.hstack([second[name] for name in half.variables])
    gradient, hessian = along * half.values, np.outer(along, across) * half.jacobian
    found = {"free energy": half.observables["free_energy"], "gradient": gradient, "Jacobian": hessian}
    for (name, parts), exact in zip(found.items(), expected, strict=True):
        assert np.sum(parts) == pytest.approx(float(exact), rel=0, abs=1e-8 * np.abs(parts).sum() + 1e-11), name


def displayed_equations_hold(model, alpha, lam, solution, weights, scales=(1.0,), fit_bias=True):
    """`weights` are the clusters', and `scales` are equally likely."""
    equations = model.equations()
    # The kinds of samples are shown by cluster and then by scale, so their shares tell which each one has.
    rho, cells = equations.values.get("rho", np.ones(1)), np.repeat(weights, len(scales)) / len(scales)
    cluster, scale = np.divmod(np.searchsorted(np.cumsum(cells), np.cumsum(rho) - rho * 0.99), len(scales))
    shown = Displayed(equations, alpha=alpha, lam=lam, b=solution.bias[0])
    loadings = {"m": equations.values.get("U", equations.values.get("y", np.sign(solution.m[:1, 0])))}
    loadings |= dict.fromkeys("QV", equations.values.get("C", np.ones(len(rho))))
    for name, loading in loadings.items():
        by_kind = getattr(solution, name).ravel()[cluster] * (1 if name == "m" else np.take(scales, scale))
        shared = shown.sides[name].lhs.is_Symbol
        shown.values[name] = by_kind @ loading / (loading @ loading) if shared else by_kind

    expected = {name: shown.values[name] for name in loadings} | {"f": solution.free_energy}
    expected |= {name: getattr(solution, name) for name in OBSERVABLES if name != "free_energy"}
    fit_bias &= "rho" in equations.values  # clusters that mirror each other are shown as one, with no bias
    assert ("0" in shown.sides) == fit_bias
    assert fit_bias or not solution.bias.any()
    with mp.workdps(DIGITS):
        for name, value in (expected | ({"0": 0} if fit_bias else {})).items():
            np.testing.assert_allclose(shown.right_side(name).astype(float), value, 1e-6, 1e-7, err_msg=name)
