"""Imbalance, noise, scales, constraints, listed entries, further observables and sweeps."""

import numpy as np
import pytest
import sympy as sp
from cases import assert_meets, each, load, mixture_of
from scipy import special, stats
from sklearn.linear_model import Lasso
from sklearn.metrics import roc_auc_score

import saddlemix as sm

UNEVEN = sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3])
HUBER = "Piecewise(((1 - z)**2/2, Abs(1 - z) < t), (t*Abs(1 - z) - t**2/2, True))"
SIGNS = sm.Mixture.blocks([sm.Block(0.2, 0.5, entries=[[2, -2], [-2, 2]]), sm.Block(0.8, 1, np.zeros((2, 2)))])


@each(load("extensions"))
def test_reference_extension(case):
    mixture = mixture_of(case["mixture"]).with_label_noise(case.get("label_noise", 0))
    mixture = mixture.with_scale(**case.get("scale", {"values": [1]}))
    model = sm.Model(mixture, case["loss"], case["penalty"], class_weight=case.get("class_weight"))
    assert_meets(model.solve(case["alpha"], case["lam"]), case)


def test_random_labels_teach_nothing():
    noisy = sm.Mixture.opposite(1).with_label_noise(0.5)
    assert sm.Model(noisy, "logistic").solve([0.5, 5], 0.1).test_error == pytest.approx(0.5)


def test_a_loss_for_each_class_equals_class_weights():
    each_own = sm.Model(UNEVEN, {1: "hinge", -1: "3*Max(0, 1 - z)"}, "lasso").solve([0.5, 9], [[0], [0.1], [1e3]])
    weighted = sm.Model(UNEVEN, "hinge", "lasso", class_weight={-1: 3}).solve([0.5, 9], [[0], [0.1], [1e3]])
    for name in ("test_error", "train_error", "train_loss", "bias"):
        assert getattr(each_own, name) == pytest.approx(getattr(weighted, name), abs=1e-9)


def test_logit_adjustment_only_moves_the_bias():
    plain = sm.Model(UNEVEN, "logistic").solve(2, 0.1)
    losses = {1: "log(1 + exp(-z - tau))", -1: "log(1 + exp(-z + tau))"}
    adjusted = sm.Model(UNEVEN, losses, params={"tau": 0.8}).solve(2, 0.1)
    assert (adjusted.bias, adjusted.Q) == (pytest.approx(plain.bias - 0.8), pytest.approx(plain.Q))


def test_test_weights_reweigh_the_class_errors():
    plain, shifted = (sm.Model(m, "hinge").solve(2, 0.1) for m in (UNEVEN, UNEVEN.with_test_weights([0.5, 0.5])))
    assert shifted.test_error == pytest.approx(plain.balanced_error)


def test_an_inverse_gamma_scale_gives_student_margins():
    solution = sm.Model(sm.Mixture.opposite(0.5).with_scale(stats.invgamma(1.5, scale=1.5)), "square").solve(2, 0.1)
    assert solution.test_error == pytest.approx(stats.t(3).sf(solution.m[0, 0] / solution.Q[0, 0, 0] ** 0.5), abs=1e-9)


def test_listed_entries_matter_for_every_penalty_but_ridge():
    gaussian = sm.Mixture.blocks([sm.Block(0.2, 0.5, [[4, -4], [-4, 4]]), sm.Block(0.8, 1, np.zeros((2, 2)))])
    explicit = sm.Mixture.diagonal(np.outer([2, -2], [1, -1] + [0] * 8) / 10**0.5, [[0.5] * 2 + [1] * 8] * 2)

    def error(mixture, penalty):
        return sm.Model(mixture, "logistic", penalty).solve(2, 0.5).test_error

    assert error(SIGNS, "ridge") == pytest.approx(error(gaussian, "ridge"), abs=1e-11)
    assert error(SIGNS, "lasso") == pytest.approx(error(explicit, "lasso"), abs=1e-11)
    assert abs(error(SIGNS, "lasso") - error(gaussian, "lasso")) > 1e-3


def test_a_box_has_a_closed_form_and_holds_the_weights():
    model = sm.Model(UNEVEN, "square", "Piecewise((Abs(w), Abs(w) <= 0.5), (oo, True))")
    shown = model.equations()
    assert not sp.Tuple(shown.free_energy, *shown, *shown.observables, *shown.definitions).has(sp.Integral)
    assert model.solve(2, 0.1).weight_cdf([-0.5001, 0.5]).tolist() == [0, 1]


def test_further_observables_agree_with_a_real_fit():
    random, d, alpha, lam = np.random.default_rng(0), 1500, 2, 0.4
    signal = np.arange(d) < 0.2 * d
    mean, spread = signal * random.choice([-2, 2], d) / d**0.5, np.sqrt(np.where(signal, 0.5, 1))

    def sample(n):
        y = np.resize([1, -1], n)
        return (y[:, None] * mean + spread * random.standard_normal((n, d))) / d**0.5, y

    (X, y), (X_new, y_new) = sample(alpha * d), sample(10_000)
    fit = Lasso(alpha=lam / (alpha * d), tol=1e-7).fit(X, y)
    scores, solution = fit.predict(X_new), sm.Model(SIGNS, "square", "lasso").solve(alpha, lam)
    at, close = np.array([-0.5, 0, 0.4, 1]), {"abs": 0.03}
    assert solution.auc == pytest.approx(roc_auc_score(y_new, scores), **close)
    assert solution.confusion[0, 1] == pytest.approx(np.mean(scores[y_new < 0] > 0), **close)
    assert solution.margin_cdf(at) == pytest.approx(np.mean(y_new * scores <= at[:, None], axis=1), **close)
    assert solution.margin_cdf(at, train=True) == pytest.approx(
        np.mean(y * fit.predict(X) <= at[:, None], axis=1), **close
    )
    assert solution.weight_cdf(at) == pytest.approx(np.mean(fit.coef_ <= at[:, None], axis=1), **close)
    assert solution.true_positive_rate == pytest.approx(np.mean(fit.coef_[signal] != 0), **close)
    assert solution.false_positive_rate == pytest.approx(np.mean(fit.coef_[~signal] != 0), **close)
    assert solution.calibration(special.expit(0.3)) == pytest.approx(
        np.mean(y_new[abs(scores - 0.3) < 0.1] > 0), **close
    )


def test_logistic_regression_is_calibrated_on_the_population_alone():
    solution = sm.Model(sm.Mixture.opposite(1, weights=[0.7, 0.3]), "logistic").solve([np.inf, 2], 0.01)
    assert solution.calibration([0.1, 0.8])[0] == pytest.approx([0.1, 0.8], abs=1e-8)
    assert solution.calibration_error[0] < 1e-8 < 0.05 < solution.calibration_error[1]


@pytest.mark.parametrize(("penalty", "strong"), [("ridge", 1e7), ("lasso", 20)])
def test_the_calibration_error_survives_a_vanishing_w(penalty, strong):
    near, limit = sm.Model(UNEVEN, "square", penalty).solve(2, [strong, np.inf]).calibration_error
    assert limit == pytest.approx(near, abs=1e-6)


def test_the_last_weights_of_a_lasso_lie_in_the_block_of_the_widest_field():
    mixture = sm.Mixture.sparse(0.5, [0.27, 1.1], 0.31, weights=[0.4, 0.6])
    found = sm.Model(mixture, "logistic", "lasso").solve(1, [6, 20, 1e3, np.inf])
    assert found.Q[:3, 0] / found.Q[:3, 1] == pytest.approx(0.27 / 1.1, rel=1e-6)
    assert found.calibration_error == pytest.approx(found.calibration_error[0], abs=1e-6)


def test_ranking_survives_the_limits():
    logistic, hinge = (sm.Model(UNEVEN, loss) for loss in ("logistic", "hinge"))
    assert logistic.solve(1, 0).auc == pytest.approx(hinge.solve(1, 1e-9).auc, abs=1e-8)
    assert logistic.solve(1, np.inf).auc == pytest.approx(logistic.solve(1, 1e9).auc, abs=1e-8)
    with pytest.raises(sm.InputError, match="diverge"):
        logistic.solve(1, 0).weight_cdf(0)


def test_confusion_holds_the_class_errors():
    solution = sm.Model(sm.Mixture.orthogonal(3, [0.3, 0.6, 1], weights=[0.5, 0.3, 0.2]), "square").solve([1, 4], 0.1)
    assert solution.confusion.sum(axis=-1) == pytest.approx(1)
    assert 1 - np.diagonal(solution.confusion, axis1=1, axis2=2) == pytest.approx(solution.class_errors)


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("t", lambda t: sm.Model(UNEVEN, HUBER, params={"t": t})),
        ("t", lambda t: sm.Model(UNEVEN, "t*log(1 + exp((t - z)/t))", params={"t": t})),
        ("t", lambda t: sm.Model(UNEVEN, "Max(0, 1 - z, 4*t - 1 - 2*z)", params={"t": t})),
        ("t", lambda t: sm.Model(UNEVEN, {1: "Max(0, t - z)**3", -1: "hinge"}, params={"t": t})),
        ("t", lambda t: sm.Model(UNEVEN, "square", "Abs(w)**(1 + t)", params={"t": t})),
        ("l1_ratio", lambda t: sm.Model(UNEVEN, "square", "elastic_net", params={"l1_ratio": t})),
        ("variance", lambda t: sm.Model(sm.Mixture.opposite(t), "logistic")),
        ("variance[1]", lambda t: sm.Model(sm.Mixture.opposite([0.45, t]), "hinge")),
        ("variance", lambda t: sm.Model(sm.Mixture.orthogonal(3, t), "square")),
        ("blocks[0].variance", lambda t: sm.Model(sm.Mixture.sparse(0.2, t), "hinge", "lasso")),
        ("blocks[0].fraction", lambda t: sm.Model(sm.Mixture.sparse(t, 0.1), "square", "lasso")),
        ("weights[0]", lambda t: sm.Model(sm.Mixture.opposite(1, weights=[t, 1 - t]), "hinge")),
        ("label_noise", lambda t: sm.Model(UNEVEN.with_label_noise(t), "logistic")),
        (
            "weights[0]",
            lambda t: sm.Model(sm.Mixture.opposite(1, weights=[t, 1 - t]), "square", class_weight="balanced"),
        ),
        ("label_noise", lambda t: sm.Model(UNEVEN.with_label_noise(t), "logistic", class_weight="balanced")),
        ("class_weight[-1]", lambda t: sm.Model(UNEVEN, "logistic", class_weight={-1: t})),
    ],
)
def test_a_sweep_equals_one_model_for_each_value(name, build):
    values = np.array([0.1, 0.3, 0.6, 0.9])
    swept = build(0.45).sweep({name: values[:, None]}, [2, np.inf], 0.1)
    for row, value in enumerate(values):
        alone = build(value).solve([2, np.inf], 0.1)
        for observable in ("test_error", "train_loss", "Q", "class_errors", "auc"):
            assert getattr(swept, observable)[row] == pytest.approx(getattr(alone, observable), abs=1e-8)


def test_a_swept_class_weight_overrides_a_balanced_one():
    swept = sm.Model(UNEVEN, "square", class_weight="balanced").sweep({"class_weight[1]": 3, "weights[0]": 0.2}, 2, 0.1)
    alone = sm.Model(sm.Mixture.opposite([0.5, 1.5], weights=[0.2, 0.8]), "square", class_weight={1: 3, -1: 0.5 / 0.8})
    assert swept.test_error == pytest.approx(alone.solve(2, 0.1).test_error)


def test_a_phase_diagram_over_two_quantities():
    model = sm.Model(sm.Mixture.opposite(1), "logistic")
    swept = model.sweep({"signal": np.array([0, 1, 4])[:, None], "label_noise": [0, 0.2]}, 2, 0.1)
    corner = sm.Model(sm.Mixture.isotropic([[4, -4], [-4, 4]], 1).with_label_noise(0.2), "logistic").solve(2, 0.1)
    assert swept.test_error[[0, 2], [0, 1]] == pytest.approx([0.5, corner.test_error])
    assert list(swept.to_frame())[:2] == ["signal", "label_noise"]
    axes = swept.phase_diagram()
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("signal", "label_noise")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sm.Model(UNEVEN, "hinge").sweep({"varience": [1]}, 1, 1), "Did you mean 'variance'"),
        (lambda: sm.Model(UNEVEN, "hinge").sweep({"variance": [1, -1]}, 1, 1), "variance must lie in"),
        (lambda: sm.Model(SIGNS, "hinge").sweep({"variance": [1]}, 1, 1), "an isotropic mixture"),
        (
            lambda: sm.Model(UNEVEN, "hinge", "Abs(w) + g*w**2", params={"g": 1}).sweep({"g": [1, -1]}, 1, 1),
            "not convex",
        ),
        (lambda: sm.Model(UNEVEN, "hinge", class_weight={2: 1}), "Unknown label"),
        (lambda: sm.Model(UNEVEN, "hinge", class_weight={1: 0}), "must be positive"),
        (lambda: sm.Model(UNEVEN, {1: "hinge"}), "for each label"),
        (lambda: UNEVEN.with_label_noise(1.5), "between 0 and 1"),
        (lambda: UNEVEN.with_scale(stats.norm()), "must not reach below 0"),
        (lambda: UNEVEN.with_scale(stats.invgamma), "its parameters"),
        (lambda: sm.Model(UNEVEN, "hinge").solve(1, 1).false_positive_rate, "every coordinate"),
    ],
)
def test_what_makes_no_sense_is_refused(call, cause):
    with pytest.raises(sm.InputError, match=cause):
        call()
