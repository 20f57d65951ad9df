"""generated/ is what the free energy gives, and nothing else."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import saddlemix as sm
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.problem.formula import Entry
from saddlemix.specialise import catalogue, regenerate
from saddlemix.specialise.derivation import source

GENERATED = Path(__file__).parents[1] / "generated"
MODEL = sm.Model(sm.Mixture.opposite(0.5), "hinge", "lasso")


def python(code, **environment):
    run = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


@pytest.mark.parametrize("seed", ["1", "2"])
def test_generated_is_fresh_whatever_the_hash_seed(seed):
    assert "up to date" in python(
        "from saddlemix.cli import main; main(['regenerate', '--check'])", PYTHONHASHSEED=seed
    )


def test_stale_missing_and_orphaned_files_are_mended(tmp_path, monkeypatch):
    committed = {path.name: path.read_text(encoding="utf-8") for path in GENERATED.glob("*.py")}
    monkeypatch.setattr(regenerate, "generated_files", lambda: committed)
    folder = Path(shutil.copytree(GENERATED, tmp_path / "generated"))
    (folder / "loss_hinge.py").write_text("edited")
    (folder / "loss_square.py").unlink()
    (folder / "orphan.py").touch()
    assert regenerate.regenerate(folder) == ["loss_hinge.py", "loss_square.py", "orphan.py"]
    assert {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.py")} == committed


def test_changing_a_term_of_the_free_energy_changes_the_equations():
    loss, penalty = MODEL.problem.loss, MODEL.problem.penalty
    doubled = FREE_ENERGY.with_terms(loss=replace(FREE_ENERGY.loss, weight=2 * FREE_ENERGY.loss.weight))
    assert "Q_hat = -2*einsum" in source(loss, "blocks")
    assert "Q_hat = -4*einsum" in source(loss, "blocks", doubled)
    assert source(penalty, "blocks", doubled) == source(penalty, "blocks")  # the loss enters its own half alone
    recoupled = replace(FREE_ENERGY, coupling=2 * FREE_ENERGY.coupling)
    assert "V = -2*df_dQ_hat" in source(penalty, "blocks")
    assert "V = -df_dQ_hat" in source(penalty, "blocks", recoupled)


def test_a_typed_function_gets_the_code_of_the_built_in():
    typed = sm.Model(MODEL.mixture, "Max(1 - z, 0)", "Abs(w)")

    def code(model):
        return [line for line in model.equations().source().splitlines() if not line.startswith("#")]

    assert code(typed) == code(MODEL)


def test_one_line_adds_a_loss_to_the_catalogue(monkeypatch):
    monkeypatch.setitem(catalogue.LOSSES, "absolute", Entry("Abs(1 - z)"))
    files = regenerate.scalar_files()
    assert "between(" in files["loss_absolute.py"]
    assert "'absolute'" in files["__init__.py"]


def test_a_derivation_is_cached_across_values_of_its_parameters():
    from saddlemix.solve.lookup import half_module

    one, other = (sm.Model(MODEL.mixture, "Max(0, t - z)**2", params={"t": t}).problem.loss for t in (1, 2.5))
    assert half_module(one, "blocks") is half_module(other, "blocks")


def test_solving_a_built_in_case_loads_no_heavy_library():
    loaded = python(
        "import sys, saddlemix as sm\n"
        "sm.Model(sm.Mixture.opposite(1), 'logistic', 'elastic_net').solve([1, 9, float('inf')], [[0], [0.1]])\n"
        "sm.Model(sm.Mixture.orthogonal(3, 1), 'square').solve(1, 0.1)\n"
        "print(*sys.modules)"
    )
    assert not {"sympy", "matplotlib", "pandas", "rich", "sklearn", "mpmath"} & set(loaded.split())


def test_source_runs_by_itself():
    names = {}
    exec(MODEL.equations().source(), names)
    given = {"Delta": np.ones((1, 1, 1)), "Theta": np.ones((1, 1, 1, 1)), "p": np.ones((1, 1)), "lam": 0.0}
    given |= dict.fromkeys(names["penalty_VARIABLES"], np.ones((1, 1)))
    assert np.ravel(names["penalty_equations"](given, {}, 0).values) == pytest.approx([1, 2, 1])
