import numpy as np
import pytest
from strategies import student_scale
from typer.testing import CliRunner

import saddlemix as sm
from saddlemix import checks
from saddlemix.checks.report import Comparison, Report, Skipped
from saddlemix.cli import app

UNEVEN = sm.Mixture.opposite([1, 0.5], weights=[0.6, 0.4])


def reasons(report):
    assert report.passed, report
    skipped = report.to_frame().query("verdict == 'skipped'")
    return skipped.groupby("check").reason.agg(" ".join).to_dict()


def test_every_check_applies_to_the_plainest_model():
    report = sm.Model(sm.Mixture.opposite(0.5), "logistic").check()
    frame = report.to_frame()
    assert reasons(report) == {}
    assert list(frame.check.unique()) == list(checks.CHECKS)
    np.testing.assert_allclose(frame.difference, frame.value - frame.reference)
    # Tolerances that are too wide would pass anything.
    assert frame.query("check == 'real fits' and quantity == 'test_error'").tolerance.item() < 0.02
    assert frame.query("check != 'real fits'").tolerance.max() < 1e-4


def test_the_table_shows_both_values_and_the_verdicts():
    findings = [Comparison("up", 0.25, 0.125, 0, ">="), Comparison("far", 0.75, 0.5, 0.1), Skipped("No reason.", "x")]
    report = Report("Title", tuple(("mine", finding) for finding in findings))
    lines = [" ".join(line.split()) for line in str(report).splitlines()]
    assert not report.passed
    assert "check quantity value reference difference tolerance verdict" in lines
    assert "mine up 0.25 >= 0.125 1.2e-01 0.0e+00 pass" in lines
    assert "mine far 0.75 = 0.5 2.5e-01 1.0e-01 FAIL" in lines
    assert lines[-3:] == ["Skipped mine (x): No reason.", "", "FAILED: 1 of 2 comparisons hold."]


def test_the_title_names_the_whole_model(monkeypatch):
    monkeypatch.setattr(checks, "CHECKS", {})
    model = sm.Model(UNEVEN, {1: "Max(0, t - z)", -1: "square"}, params={"t": 2}, fit_bias=False, class_weight={1: 3})
    assert model.check().title == (
        "Model(<Mixture: 2 isotropic clusters in 2 classes>, loss={-1: 'square', 1: 'Max(0, t - z)'}, penalty='ridge', "
        "params={'t': 2.0}, fit_bias=False, class_weight={-1: 1.0, 1: 3.0}) at alpha=2, lam=0.3"
    )


@pytest.mark.parametrize("finding", [Comparison("x", np.nan, 1, 1), Comparison("x", 0, 1, 0.5, ">="), Skipped("No.")])
def test_what_does_not_pass(finding):
    report = Report("Title", (("mine", finding),))
    assert not report.passed
    assert "FAILED" in str(report)


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        (
            sm.Model(sm.Mixture.opposite([1, 2]), "hinge"),
            {"alpha": 1, "lam": 40},
            {"Bayes bound": "unequal variances", "real fits": "bias is flat", "printed equations": "digits"},
        ),
        (
            sm.Model(sm.Mixture.opposite(3, weights=[0.9, 0.1]), "hinge"),
            {"alpha": 40, "d": 20, "seeds": 3},
            {"general solver": "W = 0", "real fits": "W is 0", "printed equations": "W is 0", "series": "is 0"},
        ),
        (
            sm.Model(sm.Mixture.diagonal([[1, 0.2], [-0.5, 0]], [[1, 2], [0.5, 1]]), "square", "w**2 + Max(w, -1/2)"),
            {"seeds": 0},
            {"Bayes bound": "explicit", "real fits": "None", "growing lam": "negative", "rescaled data": "homogeneous"},
        ),
        (
            sm.Model(sm.Mixture.diagonal(np.full((2, 20_001), 0.007) * [[1], [-1]], 1), "square", "lasso"),
            {},
            {"general solver": "too large", "Bayes bound": "explicit", "real fits": "too large", "series": "slow"},
        ),
        (
            sm.Model(
                UNEVEN.with_label_noise(0.1).with_scale(student_scale(5)).with_test_weights([0.2, 0.8]),
                "squared_hinge",
                "Piecewise((w, w >= 0), (oo, True))",
                class_weight="balanced",
            ),
            {"d": 100},
            {"Bayes bound": "not known"},
        ),
        (
            sm.Model(
                sm.Mixture.blocks([sm.Block(1, 0.5, entries=[[1, -1], [0, 0.5]])]),
                {1: "hinge", -1: "(2 - z)**2/4"},
                "Max(w, -2*w)",
            ),
            {"seeds": 4},
            {"Bayes bound": "not centred", "printed equations": "one loss for both"},
        ),
        (sm.Model(sm.Mixture.orthogonal(3, 0.5, weights=[0.5, 0.3, 0.2]), "cross_entropy"), {}, {}),
        (sm.Model(sm.Mixture.orthogonal(6, 0.3), "square"), {}, {"general solver": "slow"}),
    ],
    ids=["flat bias", "W = 0", "uneven penalty", "large", "heavy tails", "two losses", "three classes", "six classes"],
)
def test_a_right_model_passes_and_says_what_was_skipped(model, options, expected):
    found = reasons(model.check(**{"d": 60, "seeds": 6} | options))
    assert found.keys() == expected.keys()
    for name, words in expected.items():
        assert words in found[name]


def test_a_new_check_is_one_function(monkeypatch):
    def better_than_chance(case):
        yield Comparison("chance", 0.5, float(case.solution.test_error), 0, ">=")

    monkeypatch.setattr(checks, "CHECKS", {"mine": better_than_chance})
    assert sm.Model(UNEVEN, "square").check().to_frame()[["check", "verdict"]].values.tolist() == [["mine", "pass"]]


def test_the_command_exits_with_1_on_a_failure(monkeypatch):
    arguments = ["check", "--loss", "square", "--fits", "0"]
    good = CliRunner().invoke(app, arguments)
    assert (good.exit_code, "Passed" in good.stdout) == (0, True)
    monkeypatch.setitem(checks.CHECKS, "mine", lambda case: iter([Comparison("x", 0, 1, 0)]))
    bad = CliRunner().invoke(app, arguments)
    assert (bad.exit_code, "FAILED" in bad.stdout) == (1, True)


@pytest.mark.parametrize(
    "options",
    [{"alpha": [1, 2]}, {"alpha": 0}, {"lam": 0}, {"lam": np.inf}, {"d": 0}, {"d": 2.5}, {"seeds": 1}, {"seeds": -1}],
    ids=str,
)
def test_bad_input_is_refused_and_not_skipped(options):
    with pytest.raises(sm.InputError, match=f"^{next(iter(options))} must"):
        sm.Model(UNEVEN, "square").check(**options)
