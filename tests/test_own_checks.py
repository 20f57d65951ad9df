"""`Theory.check` passes a right theory, and each of its rows notices an error of its kind."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import sympy as sp

import saddlemix as sm
from saddlemix.specialise import Equations, Theory, on_mixture
from saddlemix.specialise.derivation import load

EXAMPLES = Path(__file__).parents[1] / "examples"
TEACHER, ATTACK = (runpy.run_path(str(EXAMPLES / f"{name}.py")) for name in ("teacher_student", "adversarial"))
POINT = {"alpha": 1.5, "lam": 0.1, **TEACHER["inputs"]}


def verdicts(report):
    return report.to_frame().groupby("verdict").check.agg(set).to_dict()


@pytest.mark.parametrize("lam", [1e-6, 0.1])
@pytest.mark.parametrize(("example", "more"), [(TEACHER, {}), (ATTACK, {"eps": 0.3})], ids=["teacher", "attack"])
def test_the_examples_pass(example, more, lam):
    report = example["theory"].check(alpha=2, lam=lam, **example["inputs"], **more)
    assert report.passed
    assert verdicts(report) == {"pass": {"gradient", "Jacobian", "free energy", "printed equations"}}


def test_a_parameter_is_checked_at_its_input_and_apart_from_an_input_of_its_name():
    energy, inputs = on_mixture(sm.Mixture.sparse(0.3, 0.5).with_label_noise(0.1))
    theory = Theory(energy, "Max(0, t - z)**2", "p*Abs(w) + w**2", params={"t": 1, "p": 0.3})
    frame = theory.check(alpha=2, lam=0.1, t=1.5, **inputs).to_frame()
    assert set(frame.verdict) == {"pass"}
    assert "df/dt" in set(frame.quantity)


@pytest.mark.parametrize(
    ("part", "failing"), [("values", {"gradient", "free energy", "printed equations"}), ("jacobian", {"Jacobian"})]
)
def test_a_wrong_module_fails(monkeypatch, part, failing):
    def spoiled(code, role):
        module = load(code, role)

        def equations(*arguments):
            found = module.equations(*arguments)
            return found._replace(**{part: 1.01 * getattr(found, part)})

        return SimpleNamespace(**vars(module) | {"equations": equations}) if role == "penalty" else module

    monkeypatch.setattr("saddlemix.theories.numbers.load", spoiled)
    assert verdicts(Theory(TEACHER["energy"], "z**2/2", "lasso").check(**POINT))["FAIL"] >= failing


def test_a_misprint_fails(monkeypatch):
    honest = Equations.__str__
    monkeypatch.setattr(Equations, "__str__", lambda self: honest(self).replace("  Q_hat = ", "  Q_hat = 0.01 + "))
    assert verdicts(TEACHER["theory"].check(**POINT))["FAIL"] == {"printed equations"}


def test_a_function_that_the_reader_lacks_skips_only_its_line():
    energy = TEACHER["energy"]
    energy = energy.with_terms(loss=energy.loss.observing(odd=sp.besselj(0, TEACHER["m"])))
    frame = Theory(energy, "z**2/2", "ridge").check(**POINT).to_frame()
    assert "FAIL" not in set(frame.verdict)
    assert "text: train_loss" in set(frame.query("verdict == 'pass'").quantity)
    assert "text: odd" in set(frame.query("verdict == 'skipped'").quantity)


@pytest.mark.parametrize(("change", "cause"), [({"alpha": [1, 2]}, "one point"), ({"lam": 100}, "vanish")])
def test_a_point_that_cannot_be_checked_is_refused(change, cause):
    with pytest.raises(sm.InputError, match=cause):
        TEACHER["theory"].check(**POINT | change)
