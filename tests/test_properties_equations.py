"""The derived equations against mpmath, over random mixtures and random convex losses and penalties."""

import mpmath as mp
import numpy as np
from claims import displayed_equations_hold, loss_half_is_stationarity, penalty_half_is_stationarity
from hypothesis import assume, given
from oracle import DIGITS, Displayed, proximal_nodes
from strategies import Typed, examples, generators, log_uniform, losses, penalties, points, recipes
from written import evaluated

import saddlemix as sm
from saddlemix.specialise import Theory, on_mixture


def theory_on(mixture, loss, penalty):
    energy, inputs = on_mixture(mixture)
    return Theory(energy, loss.text, penalty.text, params=loss.params | penalty.params), inputs


@examples(0.3)
@given(recipes(), losses(), generators)
def test_the_loss_half_is_the_gradient_of_the_free_energy_with_its_jacobian(recipe, loss, rng):
    loss_half_is_stationarity(*theory_on(recipe.mixture(), loss, Typed("ridge")), loss.expression(), rng)


@examples(0.3)
@given(recipes(), penalties(), generators)
def test_the_penalty_half_is_the_gradient_of_the_free_energy_with_its_jacobian(recipe, penalty, rng):
    penalty_half_is_stationarity(*theory_on(recipe.mixture(), Typed("square"), penalty), penalty.expression(), rng)


@examples(0.2)
@given(recipes(student=False), losses(), penalties(), points)  # a distribution is shown as a long list of scales
def test_the_displayed_equations_hold_at_the_solution(recipe, loss, penalty, point):
    model = recipe.model(loss, penalty)
    solution = model.solve(*point)
    assume(solution.Q.min() > 1e-3)  # they divide by Q, and the oracle's panels resolve no narrower Gaussian
    displayed_equations_hold(model, *point, solution, recipe.weights, recipe.scales, recipe.fit_bias)


def assert_means(nodes, integrands, generated, equations, at):
    """Each mean has nine digits, however small it is, less what its own integrand cancels."""
    for name, integrand in integrands.items():
        with mp.workdps(DIGITS):
            terms = [weight * integrand(*node) for weight, *node in nodes]
            exact, allowed = mp.fsum(terms), 1e-9 * mp.fsum(terms, absolute=True) + 1e-240
        with mp.workdps(DIGITS + max(0, -int(mp.log10(allowed)))):  # the erfc forms cancel down to the result
            shown = Displayed(equations, **at).right_side(name).item()
            assert abs(np.ravel(generated[name])[0] - exact) <= allowed, f"generated {name}"
            assert abs(shown - exact) <= allowed, f"displayed {name}"


def depths(rng):
    """Distances from the origin in standard deviations: one in the bulk, and one far into each tail."""
    return rng.normal(), -rng.uniform(6, 30), rng.uniform(6, 30)


@examples(0.2)
@given(losses(curved=False), generators)
def test_closed_forms_of_a_loss_equal_the_integrals_far_into_the_tails(loss, rng):
    model = sm.Model(sm.Mixture.opposite(1), loss.text, params=loss.params, fit_bias=False)
    (theory, _), equations = theory_on(model.mixture, loss, Typed("ridge")), model.equations()
    for depth in depths(rng):
        Q, V = log_uniform(rng, 1e-2, 1e4), log_uniform(rng, 1e-4, 1e4)
        at = {"m": depth * np.sqrt(Q), "Q": Q, "V": V}
        site = {"U": [[1]], "C": [[1]], "rho": [1], "kappa": [1], "y": [1], "alpha": 1, "b": 0}
        half = evaluated(theory, "loss", site | {name: [v] for name, v in at.items()})
        with mp.workdps(DIGITS):
            nodes = proximal_nodes(loss.expression(), mp.mpf(1), mp.mpf(V), mp.mpf(at["m"]), mp.mpf(Q))
        integrands = {
            "m_hat": lambda omega, z, value, slope, response: -slope,
            "Q_hat": lambda omega, z, value, slope, response: slope**2,
            "V_hat": lambda omega, z, value, slope, response, V=V: (1 - response) / mp.mpf(V),
            "train_loss": lambda omega, z, value, slope, response: value,
            "train_error": lambda omega, z, value, slope, response: (1 - mp.sign(z)) / 2,
        }
        generated = dict(zip(half.results, half.values, strict=True)) | half.observables
        assert_means(nodes, integrands, generated, equations, at | {"alpha": 1})


@examples(0.12)
@given(penalties(curved=False), generators)
def test_closed_forms_of_a_penalty_equal_the_integrals_far_into_the_tails(penalty, rng):
    mixtures = {"diagonal": sm.Mixture.diagonal([[1], [-1]], 1), "blocks": sm.Mixture.opposite(1)}
    for structure, mixture in mixtures.items():
        model = sm.Model(mixture, "square", penalty.text, params=penalty.params)
        theory, _ = theory_on(mixture, Typed("square"), penalty)
        equations, explicit = model.equations(), structure == "diagonal"
        for depth in depths(rng)[explicit:]:
            c, a = log_uniform(rng, 1e-3, 1e3), log_uniform(rng, 1e-3, 1e2)
            u, lam = (depth * np.sqrt(c), log_uniform(rng, 1e-3, 10)) if explicit else (0, abs(depth) * np.sqrt(c) / 2)
            at = {"m_hat": u, "Q_hat": c, "V_hat": a}
            site = {"p": [1], "Delta": [[1]], "mu": [[1]], "Theta": [[[1]]], "m": [0], "Q": [0], "V": [0], "lam": lam}
            half = evaluated(theory, "penalty", site | {name: [v] for name, v in at.items()})
            with mp.workdps(DIGITS):
                nodes = proximal_nodes(penalty.expression(), *map(mp.mpf, (a, lam, u, c)))
            integrands = {
                "Q": lambda field, w, value, slope, response: w**2,
                "V": lambda field, w, value, slope, response: response,
                "nonzero_fraction": lambda field, w, value, slope, response: w != 0,
            } | ({"m": lambda field, w, value, slope, response: w} if explicit else {})
            generated = dict(zip(half.results, half.values, strict=True)) | half.observables
            assert_means(nodes, integrands, generated, equations, at | {"lam": lam})
