import re
from dataclasses import replace
from io import StringIO

import cvxpy as cp
import joblib
import numpy as np
import pytest
from cases import load, mixture_of
from distributed import Client, LocalCluster, get_task_stream
from matplotlib.figure import Figure
from scipy import stats
from sklearn.linear_model import Lasso
from threadpoolctl import threadpool_info

import saddlemix as sm
from saddlemix.results.results import OBSERVABLES
from saddlemix.witnesses.fits.population import Population, draw_scales
from saddlemix.witnesses.fits.risk import Fit, Risk
from saddlemix.witnesses.fits.solvers import minimise

UNEVEN = sm.Mixture.opposite([1, 0.5], weights=[0.6, 0.4])
MIXTURES = {case["name"]: mixture_of(case["mixture"]) for case in load("cases")}
THREE = MIXTURES["three unequal classes, square"]


def simulate(mixture, loss, penalty="ridge", alpha=2.0, lam=0.2, **options):
    return sm.Model(mixture, loss, penalty).simulate(alpha, lam, **{"d": 40, "seeds": 2, **options})


def small_risk(loss, penalty, mixture=UNEVEN, lam=0.3, **options):
    problem, rng = sm.Model(mixture, loss, penalty, **options).problem, np.random.default_rng(0)
    counts = np.round(100 * mixture.weights).astype(int)
    x = Population.draw(mixture.moments, 25, rng).sample(counts, rng)
    return Risk(problem, x, problem.targets.repeat(counts, 0), lam)


def assert_fits_agree(model, solvers, seeds):
    found = model.simulate(2, 0.2, d=300, seeds=seeds)
    assert found.stderr.test_error < 0.004
    for solver in solvers:
        theory = model.solve(2, 0.2, solver=solver)
        for name in (*OBSERVABLES, "m", "Q", "bias", "class_errors"):
            gap = np.abs(getattr(found, name) - getattr(theory, name))
            assert np.all(gap <= 4 * getattr(found.stderr, name) + 1e-12), name


LOSSES = {
    "square": lambda z: (1 - z) ** 2 / 2,
    "logistic": lambda z: cp.logistic(-z),
    "hinge": lambda z: cp.pos(1 - z),
    "squared_hinge": lambda z: cp.pos(1 - z) ** 2,
    "exponential": lambda z: cp.exp(-z),
    "Max(exp(-z), 1 - 2*z)": lambda z: cp.maximum(cp.exp(-z), 1 - 2 * z),
}
PENALTIES = {
    "ridge": lambda w: w**2 / 2,
    "lasso": cp.abs,
    "elastic_net": lambda w: cp.abs(w) / 2 + w**2 / 4,
    "Abs(w)**1.5": lambda w: cp.abs(w) ** 1.5,
    "Piecewise((w, w >= 0), (oo, True))": lambda w: cp.maximum(w, -1e3 * w),  # an exact penalty
}


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_the_minimum_is_that_of_a_conic_program(loss, penalty):
    plus, minus = (1, 1) if penalty == "lasso" else (0.7, 2)
    risk = small_risk(loss, penalty, fit_bias=penalty != "elastic_net", class_weight={1: plus, -1: minus})
    w, b = cp.Variable(25), cp.Variable()
    z = cp.multiply(risk.y[:, 0], risk.x @ w + b * risk.problem.fit_bias)
    cost = np.where(risk.y[:, 0] > 0, plus, minus) @ LOSSES[loss](z) + risk.lam * cp.sum(PENALTIES[penalty](w))
    expected = cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL)
    found = minimise(risk)
    assert found.risk == pytest.approx(expected, rel=1e-6)
    np.testing.assert_array_equal(found.weights[:, 0] == 0, np.abs(w.value) < 1e-5)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize("mixture", [UNEVEN, THREE], ids=["two", "three"])
def test_cross_entropy_against_a_conic_program(mixture, penalty):
    risk = small_risk("cross_entropy", penalty, mixture)
    w, b = cp.Variable((25, risk.y.shape[1])), cp.Variable((1, risk.y.shape[1]))
    h = risk.x @ w + np.ones((100, 1)) @ b
    cost = cp.sum(cp.log_sum_exp(h, axis=1)) - cp.vdot(risk.y, h) + risk.lam * cp.sum(PENALTIES[penalty](w))
    found = minimise(risk)
    assert found.risk == pytest.approx(cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL), rel=1e-6)
    assert found.bias.sum() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("plus", "minus"), [("hinge", "square"), ("logistic", "hinge"), ("exponential", "square")])
def test_a_loss_for_each_class_against_a_conic_program(plus, minus):
    risk = small_risk({1: plus, -1: minus}, "ridge", class_weight={1: 2})
    w, b, positive = cp.Variable(25), cp.Variable(), risk.y[:, 0] > 0
    h = risk.x @ w + b
    cost = 2 * cp.sum(LOSSES[plus](h[positive])) + cp.sum(LOSSES[minus](-h[~positive])) + risk.lam * cp.sum(w**2) / 2
    assert minimise(risk).risk == pytest.approx(cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL), rel=1e-6)


def test_the_zeros_are_those_of_coordinate_descent():
    risk = small_risk("square", "lasso", THREE)
    expected = Lasso(risk.lam / 100, tol=1e-12).fit(risk.x, risk.y).coef_.T
    assert 0.1 < (expected == 0).mean() < 0.9
    np.testing.assert_array_equal(minimise(risk).weights == 0, expected == 0)


@pytest.mark.parametrize("loss", ["square", "hinge", "squared_hinge"])
def test_basis_pursuit_keeps_at_most_a_weight_for_each_sample(loss):
    assert 0.2 < simulate(UNEVEN, loss, "lasso", alpha=0.5, lam=1e-5, d=100).nonzero_fraction < 0.5


@pytest.mark.parametrize(("loss", "penalty"), [("hinge", "elastic_net"), ("squared_hinge", "lasso")])
def test_a_risk_near_zero_is_minimised(loss, penalty):
    assert simulate(UNEVEN, loss, penalty, alpha=1, lam=1e-4, d=60).train_error == 0


def test_a_point_near_the_minimum_is_not_verified():
    risk = small_risk("logistic", "lasso")
    found = minimise(risk)
    fit = Fit(found.weights, found.bias)
    assert risk.verified(fit)
    assert not risk.verified(replace(fit, weights=fit.weights * 1.001))
    assert not risk.verified(replace(fit, bias=fit.bias + 1e-3))


def test_a_risk_without_a_minimum_raises():
    with pytest.raises(sm.ConvergenceError, match=r"alpha = 0\.3, lam = 0\.2"):
        simulate(UNEVEN, "logistic", "Piecewise((0, w >= 0), (oo, True))", alpha=0.3)


def test_the_hinge_can_hold_every_weight_at_zero():
    found = simulate(sm.Mixture.opposite(3, weights=[0.9, 0.1]), "hinge", alpha=60, d=20)
    assert found.nonzero_fraction == 0
    assert (found.test_error, found.train_error) == pytest.approx((0.1, 0.1))


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty"),
    [
        (MIXTURES["unequal variances, square"], "logistic", "ridge"),
        (MIXTURES["sparse means, logistic lasso"], "squared_hinge", "Abs(w) + w**2"),
        (MIXTURES["covariances that do not commute"], "logistic", "lasso"),
        (sm.Mixture.diagonal([[1, 0, 0.5], [-0.5, 0.2, 0]], [[1, 2, 0.3], [0.5, 0, 1]]), "square", "lasso"),
        (THREE, "cross_entropy", "lasso"),
    ],
    ids=["isotropic", "blocks", "dense", "diagonal", "three classes"],
)
def test_fits_agree_with_the_theory(mixture, loss, penalty):
    assert_fits_agree(sm.Model(mixture, loss, penalty), ["general"], 24)


@pytest.mark.parametrize(
    ("mixture", "loss", "class_weight"),
    [
        (UNEVEN.with_scale(stats.invgamma(1.5, scale=1.5)), "logistic", None),
        (UNEVEN.with_scale(stats.Uniform(a=0.2, b=3)).with_label_noise(0.15), "squared_hinge", "balanced"),
        (UNEVEN.with_scale([0, 1, 4], [0.2, 0.6, 0.2]).with_test_weights([0.1, 0.9]), "square", {1: 0.5}),
        (THREE.with_label_noise(0.2).with_scale([0.5, 2]).with_test_weights([0.7, 0, 0.3]), "square", {2: 3}),
    ],
    ids=["Student-t", "noise", "listed scales", "three classes"],
)
def test_fits_agree_with_the_theory_on_kinds_of_samples(mixture, loss, class_weight):
    model = sm.Model(mixture, loss, class_weight=class_weight)
    assert_fits_agree(model, ["general", "generated"], 40)


def test_scales_are_drawn_from_the_distribution_and_not_from_its_quadrature():
    law = stats.invgamma(1.5, scale=1.5)
    drawn = draw_scales(UNEVEN.with_scale(law).scales, 1000, np.random.default_rng(0))
    assert len(set(drawn)) == 1000
    assert stats.kstest(drawn, law.cdf).statistic < 2e-3


def test_shapes_seeds_and_tiling():
    mixture = MIXTURES["three classes, dense covariances"]
    grid = simulate(mixture, "square", alpha=[[1], [2]], lam=[0.1, 0.2, 1], d=22)
    assert grid.d == 25
    assert grid.Q.shape == grid.stderr.Q.shape == (2, 3, 3, 3, 3)
    assert grid.test_error[1, 1] == simulate(mixture, "square", d=22).test_error
    assert grid.test_error[1, 1] != simulate(mixture, "square", d=22, seed=1).test_error
    frame = grid.to_frame()
    assert frame["test_error_stderr"][4] == grid.stderr.test_error[1, 1]
    assert frame["class_error[2]"][4] == grid.class_errors[1, 1, 2]


def test_plot_draws_error_bars_against_what_varies():
    found = simulate(UNEVEN, "square", lam=[0.1, 1])
    (bars,) = found.plot("train_loss", ax=Figure().subplots()).containers
    np.testing.assert_array_equal(bars.lines[0].get_xydata().T, [found.lam, found.train_loss])
    heights = [np.ptp(segment[:, 1]) for segment in bars.lines[2][0].get_segments()]
    np.testing.assert_allclose(heights, 2 * found.stderr.train_loss)
    with pytest.raises(sm.InputError, match="test_error"):
        found.plot("test_eror")


def test_two_models_and_their_fits_share_axes():
    axes = Figure().subplots()
    for loss in ("square", "logistic"):
        model = sm.Model(UNEVEN, loss)
        model.solve([1, 2], 0.1).plot(ax=axes, label=loss, ls=":")
        model.simulate([1, 2], 0.1, d=20, seeds=2).plot("train_error", ax=axes, label=f"{loss} fits", ms=9)
    drawn = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    assert len(drawn) == 6
    for loss in ("square", "logistic"):
        curve, dots = drawn[f"{loss}, train error"], drawn[f"{loss} fits"].lines[0]
        assert (dots.get_color(), dots.get_markersize(), curve.get_linestyle()) == (curve.get_color(), 9, ":")


def test_odd_samples_are_spread_over_the_classes():
    model = sm.Model(sm.Mixture.orthogonal(10, 0.5, labels=[1] * 5 + [-1] * 5), "logistic")
    fits = model.simulate(1.02, 10, d=200, seeds=10)
    assert fits.test_error == pytest.approx(model.solve(1.02, 10).test_error, abs=4 * fits.stderr.test_error)


def test_progress_shows_on_a_terminal_only(capsys, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for terminal in (False, True):
        monkeypatch.setattr("sys.stderr.isatty", terminal.__bool__)
        simulate(UNEVEN, "square")
        printed = capsys.readouterr()
        assert not printed.out
        assert ("Fitting" in printed.err) == terminal


@pytest.mark.parametrize("backend", ["sequential", "threading", "multiprocessing", "loky"])
def test_each_joblib_backend_gives_the_same_numbers(backend):
    threads = [pool["num_threads"] for pool in threadpool_info()]
    with joblib.parallel_config(backend, n_jobs=2):
        shared = simulate(UNEVEN, "logistic", alpha=[1, 2]).to_frame()
    assert shared.equals(simulate(UNEVEN, "logistic", alpha=[1, 2]).to_frame())
    assert [pool["num_threads"] for pool in threadpool_info()][: len(threads)] == threads


def test_memory_is_counted_for_each_worker_against_the_limit_of_a_container(monkeypatch):
    def limit(size):
        monkeypatch.setattr("distributed.system.open", lambda _: StringIO(str(int(size))), raising=False)

    def call(**options):
        return simulate(UNEVEN, "square", seeds=8, **options).test_error

    expected = call()
    monkeypatch.setattr("saddlemix.system.memory._ALWAYS_THERE", 0)  # so that small fits can stand for large ones
    limit(1)
    with pytest.raises(sm.InputError, match="on 1 worker") as refusal:
        call()
    limit(1.5e9 * float(re.search(r"need (\S+) GB", str(refusal.value))[1]))
    with joblib.parallel_config("threading", n_jobs=8), pytest.raises(sm.InputError, match="on 8 worker"):
        call()
    assert call(n_jobs=-1) == expected  # as many as fit


def test_a_dask_cluster_gives_the_same_numbers():
    def call():
        return simulate(UNEVEN, "Max(0, 1 - z)", "lasso", alpha=[1, 2], seeds=3).to_frame()

    options = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
        get_task_stream() as stream,
        joblib.parallel_config(backend="dask"),
    ):
        remote = call()
    assert any("_measure" in str(task["key"]) for task in stream.data)
    assert remote.equals(call())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"d": 10**7}, "GB"),
        ({"d": 2.5}, "d must"),
        ({"seeds": 1}, "seeds must"),
        ({"seeds": 10**9}, "fits"),
        ({"seed": -1}, "seed must"),
        ({"n_jobs": 0}, "n_jobs must"),
        ({"lam": 0}, "lam must"),
        ({"alpha": np.inf}, "alpha must"),
        ({"alpha": 0.02}, "no sample"),
        ({"d": 3}, "no coordinate"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(sm.InputError, match=message):
        simulate(sm.Mixture.sparse(0.1, 1), "square", **options)
