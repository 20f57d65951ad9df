"""Each rule of derive/, alone, against a direct computation."""

import mpmath
import numpy as np
import pytest
import sympy as sp
from scipy import integrate, optimize, stats

from saddlemix.derive import free_energy as spec
from saddlemix.derive import limits
from saddlemix.derive.calculus import gradient
from saddlemix.derive.closed_forms import closed_mean
from saddlemix.derive.envelope import Optimum, g, g_response, height, x_response
from saddlemix.derive.functions import Parameter, evaluate, log_cosh, softplus, stable
from saddlemix.derive.indices import Index, Symmetric, Total, entry, name_of
from saddlemix.derive.matrices import total
from saddlemix.derive.pieces import graph, split, x
from saddlemix.derive.rescaling import Unbalanced, limit
from saddlemix.derive.stationarity import half_of
from saddlemix.numerics import quadrature, special
from saddlemix.specialise import structures

t = Parameter("t", real=True)
SCALAR = structures.diagonal(structures.one_output(spec.FREE_ENERGY))
LOSS, PENALTY = Optimum(SCALAR.loss.envelope), Optimum(SCALAR.penalty.envelope)
HUBER = sp.Piecewise((x**2 / 2, sp.Abs(x) <= t), (t * sp.Abs(x) - t**2 / 2, True))


def graph_of(expr, value=0.7):
    return graph(split(expr, {t: value}), {t: value})


def test_knots_stay_symbolic():
    pieces = split(HUBER, {t: 0.7})
    assert [(piece.lower, piece.upper) for piece in pieces] == [(-sp.oo, -t), (-t, t), (t, sp.oo)]


def test_values_of_parameters_order_the_knots():
    function = sp.Max(0, 1 - x) + sp.Max(0, t - x)
    assert [piece.upper for piece in split(function, {t: 0.5})] == [t, 1, sp.oo]
    assert [piece.upper for piece in split(function, {t: 2.0})] == [1, t, sp.oo]


def test_a_kink_is_a_vertical_segment_and_a_join_is_none():
    kink = graph_of(sp.Max(0, t - x)).segments[1]
    assert (kink.lower, kink.upper, kink.lower_slope, kink.upper_slope) == (t, t, -1, 0)
    assert not any(segment.is_kink for segment in graph_of(HUBER).segments)


def test_a_constraint_is_a_kink_with_an_infinite_slope():
    wall = graph_of(sp.Piecewise((x**2, x >= t), (sp.oo, True))).segments[0]
    assert (wall.lower, wall.upper, wall.lower_slope, wall.upper_slope) == (t, t, -sp.oo, 2 * t)


def test_logarithms_become_functions_that_cannot_overflow():
    assert stable(sp.log(1 + sp.exp(-x)), {}) == softplus(-x)
    assert stable(sp.log(sp.cosh(2 * x)), {}) == log_cosh(2 * x)
    rewritten = stable(sp.log(sp.exp(-x) + t * sp.exp(2 * x) + 3), {t: 2.0})
    at = np.array([-1000.0, 0.3, 1000.0])
    assert evaluate(rewritten, {t: 2.0, x: at}) == pytest.approx(
        np.logaddexp(np.logaddexp(-at, 2 * at + np.log(2)), np.log(3))
    )


def test_envelope_theorem():
    M, q, v, u, c, a = spec.M, spec.q, spec.v, spec.u, spec.c, spec.a
    assert [LOSS.integrand(by) for by in ([], [M], [q], [v])] == [
        height + v * g**2 / 2,
        g,
        g_response / 2,
        -(g**2) / 2,
    ]
    assert [PENALTY.integrand(by) for by in ([u], [c], [a])] == [x, x_response / 2, -(x**2) / 2]


def test_lasso_gives_the_erfc_form():
    c, a, lam = spec.c, spec.a, spec.lam
    derived = closed_mean(PENALTY, graph_of(sp.Abs(x)), PENALTY.integrand([])).subs(spec.u, 0)
    expected = (c + lam**2) * sp.erfc(lam / sp.sqrt(2 * c)) - lam * sp.sqrt(2 * c / sp.pi) * sp.exp(-(lam**2) / (2 * c))
    assert sp.simplify(derived - expected / (2 * a)) == 0


@pytest.mark.parametrize("function", [sp.Max(0, t - x), HUBER, sp.Max(0, 1 - x, t - 3 * x) + sp.Max(0, t - x) ** 2])
def test_closed_form_is_the_mean_of_the_envelope(function):
    M, q, v = 0.4, 1.3, 0.8
    loss = sp.lambdify(x, function.subs(t, 0.7))

    def envelope(omega):
        return optimize.minimize_scalar(
            lambda h: loss(h) + (h - omega) ** 2 / (2 * v), (omega - 1, omega), tol=1e-13
        ).fun

    nodes = np.linspace(-7, 7, 401)
    direct = integrate.simpson([envelope(M + q**0.5 * one) for one in nodes] * stats.norm.pdf(nodes), x=nodes)
    derived = closed_mean(LOSS, graph_of(function), LOSS.integrand([]))
    assert not derived.has(sp.Integral)
    assert float(derived.subs({spec.M: M, spec.q: q, spec.v: v, t: 0.7})) == pytest.approx(direct, rel=1e-6)


@pytest.mark.parametrize(
    ("lower", "width"),
    [(-3, 1), (-0.2, 3), (1, 1e-9), (-1e-7, 3e-7), (6, 0.5), (20, 1e-3), (30, 2), (-31, 1), (-50, 100)],
)
def test_truncated_moments_hold_in_tails_and_slivers(lower, width):
    found = special.between(np.array([lower]), np.array([lower + width]), np.array([width]))
    with mpmath.workdps(100):
        a, b = mpmath.mpf(lower), mpmath.mpf(lower) + width
        mass = mpmath.ncdf(-a) - mpmath.ncdf(-b) if a > 0 else mpmath.ncdf(b) - mpmath.ncdf(a)
        mean = (mpmath.npdf(a) - mpmath.npdf(b)) / mass
        variance = 1 + (a * mpmath.npdf(a) - b * mpmath.npdf(b)) / mass - mean**2
        expected = [float(value) for value in (mass, mean, mean - min(max(a, 0), b), variance)]
    assert np.ravel(found) == pytest.approx(expected, rel=1e-10, abs=1e-300)
    with np.errstate(all="ignore"):
        assert special.log_mass(lower, lower + width, np.array(width)) == pytest.approx(np.log(expected[0]), abs=1e-9)


@pytest.mark.parametrize(
    ("M", "sd", "v"), [(0.5, 1, 1), (20, 30, 1e4), (300, 1e3, 1e9), (-40, 1e3, 1e-3), (1, 1e-12, 1e-9)]
)
def test_quadrature_stays_accurate_at_large_variances(M, sd, v):
    def slopes(h):
        return -special.sigmoid(-h), special.sigmoid(h) * special.sigmoid(-h)

    def force(xi):
        omega = M + sd * xi
        return special.sigmoid(
            -optimize.brentq(lambda h: h + v * slopes(h)[0] - omega, omega - 1, omega + v + 1, xtol=1e-14)
        )

    with np.errstate(all="ignore"):
        nodes = quadrature.line_nodes(slopes, 1, np.array([v]), np.array([M]), np.array([sd]), [(0, 1)], 2)
    bends = [(place - M) / sd for place in (-30, 0, np.log(v), 60) if abs(place - M) < 9 * sd]
    direct = integrate.quad(
        lambda xi: force(xi) ** 2 * stats.norm.pdf(xi), -10, 10, points=bends or None, epsabs=0, limit=500
    )
    assert quadrature.average(nodes.weight, nodes.g**2) == pytest.approx(direct[0], rel=1e-9, abs=0)


def test_derivative_of_sums():
    i, other, free = Index("i"), Index("i1"), Index("i2")
    matrix = sp.IndexedBase("A", real=True)
    form = total(entry("x", i) * total(Symmetric(matrix, i, other) * entry("x", other), other), i)
    assert gradient(form, entry("x", free)) == 2 * Total(Symmetric(matrix, other, free) * entry("x", other), other)
    assert gradient(total(sp.exp(entry("x", i)), i), entry("x", free)) == sp.exp(entry("x", free))


def test_stationarity_gives_theorem_one_and_the_bias_condition():
    k, steps = spec.k, half_of(SCALAR, SCALAR.loss).equations
    equations = {name_of(result): value for result, value in steps.items()}
    weight = spec.alpha * spec.rho * spec.kappa
    assert equations["V_hat"] == 2 * weight * entry("Psi_loss_q", k)
    assert equations["b_condition"] == total(weight * entry("y", k) * entry("Psi_loss_M", k), k)
    assert [*map(name_of, half_of(SCALAR, SCALAR.penalty).equations)] == ["m", "Q", "V"]


def test_rescaling_leaves_a_power_of_epsilon_on_one_function():
    fitted, free = limit(SCALAR, spec.FITTED), limit(SCALAR, spec.UNREGULARISED)
    assert (fitted.function_orders, free.function_orders) == ({"loss": -1, "penalty": 0}, {"loss": 0, "penalty": 1})
    # The solver relies on this: apart from the functions, both are the free energy at λ = 1.
    at_one = SCALAR.rewritten(lambda expr: expr.xreplace({spec.lam: sp.S.One}))
    for found in (fitted, free):
        assert found.energy.coupling == at_one.coupling
        for term, original in ((found.energy.loss, at_one.loss), (found.energy.penalty, at_one.penalty)):
            assert term.arguments == original.arguments
            assert sp.expand(term.envelope.objective - original.envelope.objective) == 0


def test_at_infinite_alpha_the_loss_is_taken_at_the_field():
    found = limit(SCALAR, spec.POPULATION)
    assert found.energy.loss.arguments.keys() == {spec.M, spec.q}
    assert [found.orders[name] for name in ("m", "V", "m_hat", "Q_hat", "V_hat")] == [0, 1, -1, -2, -1]


def test_where_w_vanishes_each_unknown_has_the_order_of_its_role():
    orders = limit(SCALAR, spec.vanishing(2)).orders
    assert [orders[name] for name in ("m", "Q", "V", "b", "m_hat", "Q_hat", "V_hat")] == [1, 2, 1, 1, 0, 0, -1]


def test_a_scaling_that_does_not_balance_is_refused():
    with pytest.raises(Unbalanced, match="outgrows"):
        limit(SCALAR.with_terms(loss=SCALAR.loss.with_arguments(M=lambda margin: margin + 1)), spec.vanishing(2))


@pytest.mark.parametrize(
    ("function", "ends"),
    [(sp.Max(0, t - x), (t, sp.oo)), ((t - x) ** 2, (t, t)), (sp.Max(0, sp.Abs(x) - t), (-t, t)), (sp.exp(-x), None)],
)
def test_minimisers(function, ends):
    assert limits.minimisers(graph_of(function), {t: 0.7}) == ends
