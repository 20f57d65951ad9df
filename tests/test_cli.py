"""The command."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import saddlemix as sm
from saddlemix.cli import main

BLOCKS = """
kind = "blocks"
weights = [0.7, 0.3]
label_noise = 0.1

[[blocks]]
fraction = 0.25
variance = 0.5
gram = [[1, -1], [-1, 1]]

[[blocks]]
fraction = 0.75
variance = 1
gram = [[0, 0], [0, 0]]
"""


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, code=0):
        with pytest.raises(SystemExit) as stop:
            main(shlex.split(line))
        printed = capsys.readouterr()
        assert stop.value.code == code, printed.err
        return printed.err if code == 2 else printed.out

    return command


def table(text):
    return pd.read_csv(io.StringIO(text), sep=r"\s+")


def test_curve_prints_writes_and_draws(run, tmp_path):
    line = "curve --loss logistic --penalty lasso --variance 0.5 --alpha 0.1:6:20 --lam 0.1"
    expected = sm.Model(sm.Mixture.opposite(0.5), "logistic", "lasso").solve(np.linspace(0.1, 6, 20), 0.1).test_error
    assert table(run(f"{line} --plot curve.png"))["test_error"].to_numpy() == pytest.approx(expected, rel=1e-5)
    assert imread("curve.png").std() > 0.05
    run(f"{line} --output curve.csv")
    assert pd.read_csv("curve.csv")["test_error"].to_numpy() == pytest.approx(expected, rel=1e-14)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curve.csv", "curve.png"]


def test_json_spells_infinity(run, tmp_path):
    run("curve --alpha 2 --lam optimal --output best.json")
    (row,) = json.loads((tmp_path / "best.json").read_text())
    assert (row["lam"], row["test_error"]) == ("inf", pytest.approx(sm.bayes_error(sm.Mixture.opposite(1), 2)))


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("--variance 2,0.2 --weights 0.6,0.4", sm.Model(sm.Mixture.opposite([2, 0.2], weights=[0.6, 0.4]), "logistic")),
        (
            "--gram '1,0.2;0.2,2' --no-bias",
            sm.Model(sm.Mixture.isotropic([[1, 0.2], [0.2, 2]], 1), "logistic", fit_bias=False),
        ),
        ("--clusters 5 --loss square", sm.Model(sm.Mixture.orthogonal(5, 1), "square")),
        ("--clusters 3 --loss cross_entropy", sm.Model(sm.Mixture.orthogonal(3, 1), "cross_entropy")),
        ("--clusters 3 --labels a,a,b", sm.Model(sm.Mixture.orthogonal(3, 1, labels=[0, 0, 1]), "logistic")),
        ("--labels=--1,1", sm.Model(sm.Mixture.opposite(1), "logistic")),
        ("--loss 'Max(0, t - z)' --sweep t=1,2", sm.Model(sm.Mixture.opposite(1), "hinge")),
        ("--loss 'Max(0, t - z)' --param t=1", sm.Model(sm.Mixture.opposite(1), "hinge")),
        ("--positive-loss hinge", sm.Model(sm.Mixture.opposite(1), {1: "hinge", -1: "logistic"})),
        (
            "--class-weight -1=3 --label-noise 0.1",
            sm.Model(sm.Mixture.opposite(1).with_label_noise(0.1), "logistic", class_weight={-1: 3}),
        ),
        (
            "--scale 0.5,4 --scale-weights 0.8,0.2",
            sm.Model(sm.Mixture.opposite(1).with_scale([0.5, 4], [0.8, 0.2]), "logistic"),
        ),
    ],
)
def test_options_build_the_model(run, options, model):
    assert table(run(f"curve --alpha 2 {options}"))["test_error"][0] == pytest.approx(
        model.solve(2, 0.1).test_error, rel=1e-5
    )


@pytest.mark.parametrize(
    "text",
    [BLOCKS, "\ufeff" + BLOCKS.replace("\n", "\r\n"), BLOCKS.replace("kind", "Kind").replace('"blocks"', '"Blocks"')],
)
def test_a_mixture_file(run, tmp_path, text):
    (tmp_path / "m.toml").write_bytes(text.encode())
    model = sm.Model(sm.Mixture.sparse(0.25, 0.5, weights=[0.7, 0.3]).with_label_noise(0.1), "logistic")
    assert table(run("curve --alpha 2 --mixture m.toml"))["test_error"][0] == pytest.approx(
        model.solve(2, 0.1).test_error, rel=1e-5
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BLOCKS.replace("weights", "wieghts"), "Did you mean 'weights'"),
        (BLOCKS.replace("variance = 1\n", ""), "variance is missing"),
        (BLOCKS.replace("0.25", "0,25"), "line 7"),
        ("variance = 1", "kind is missing"),
        ("kind = " + "[" * 5000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_a_bad_mixture_file_names_the_cause(run, tmp_path, text, cause):
    (tmp_path / "m.toml").write_text(text)
    assert cause in run("curve --mixture m.toml", 2)


def test_fits_and_the_bayes_error_join_the_curve(run):
    rows = table(run("curve --alpha 1,3 --bayes --fits 8 --d 100 --plot curve.svg"))
    assert (rows["bayes_error"] < rows["test_error"]).all()
    assert ((rows["fit_test_error"] - rows["test_error"]).abs() < 4 * rows["fit_test_error_stderr"]).all()


def test_a_sweep_draws_a_phase_diagram(run):
    rows = table(run("curve --alpha 1:4:4 --sweep variance=0.5:2:3 --show auc --phase-diagram phases.png"))
    assert rows["auc"].iloc[-1] == pytest.approx(
        sm.Model(sm.Mixture.opposite(2), "logistic").solve(4, 0.1).auc, rel=1e-5
    )
    assert imread("phases.png").std() > 0.05


def test_derive_in_each_format(run):
    line = "derive --loss 'Max(0, 1 - z)**2'"
    model = sm.Model(sm.Mixture.opposite(1), "Max(0, 1 - z)**2")
    equations = model.equations()
    assert run(line) == f"{equations}\n"
    assert run(f"{line} --format latex") == f"{equations.latex()}\n"
    assert run(f"{line} --format python") == f"{equations.source()}\n"
    assert run(f"{line} --lam 0") == f"{model.equations(lam=0)}\n" != f"{equations}\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--loss hnge", "Did you mean 'hinge'"),
        ("--penalty l1", "an expression in one weight w"),
        ("--variance -1", "negative"),
        ("--alpha 1:2", "START:STOP:COUNT"),
        ("--alpha 1:2:1e12", "COUNT"),
        ("--lam x", "not a number"),
        ("--param t", "NAME=VALUE"),
        ("--param t=1 --param t=2", "each name once"),
        ("--class-weight 1=2,-1=3", "Repeat the option"),
        ("--fits 1", "--fits is 0"),
        ("--student inf", "finite"),
        ("--output table.xls", ".csv or .json"),
        ("--plot nowhere/curve.png", "does not exist"),
        ("--mixture missing.toml", "Cannot read"),
        ("--mixture m.toml --variance 2", "not both"),
        ("--alpha 2 --plot curve.png --output curve.csv", "at least two values"),
        ("--show acu --output x.csv", "Did you mean 'auc'"),
        ("--show m[2] --output x.csv", "m[0], m[1]"),
        ("--show calibration_error --clusters 3 --loss square --output x.csv", "Calibration needs two classes"),
        ("--show false_positive_rate --output x.csv", "differ in every coordinate"),
        ("--phase-diagram x.png --output x.csv", "exactly two quantities"),
        ("--lam 1,2 --show m --phase-diagram x.png --output x.csv", "such as m[0]"),
        ("--lam 1,2 --sweep variance=1,2 --plot x.png --output x.csv", "at most two quantities"),
        ("--lam 1,2 --plot x.png --phase-diagram x.png", "a file each"),
        ("--lam 0 --fits 2 --output x.csv", "positive --lam"),
    ],
)
def test_bad_input_exits_with_two_and_writes_nothing(run, tmp_path, monkeypatch, options, cause):
    for method in ("solve", "sweep"):
        monkeypatch.setattr(sm.Model, method, lambda *_, **__: pytest.fail("It solved before it refused."))
    assert cause in run(f"curve {options}", 2)
    assert not list(tmp_path.iterdir())


def test_the_order_parameters_can_be_written(run):
    run("curve --variance 0.5,2 --alpha 1,3 --show m --show Q --show V --output two.csv --plot two.png")
    rows, expected = pd.read_csv("two.csv"), sm.Model(sm.Mixture.opposite([0.5, 2]), "logistic").solve([1, 3], 0.1)
    for name in "mQV":
        assert rows[[f"{name}[0]", f"{name}[1]"]].to_numpy() == pytest.approx(getattr(expected, name).reshape(2, 2))
    rows = table(run("curve --clusters 3 --labels c,a,b --variance 1,2,3 --loss square --alpha 2 --show m --show Q"))
    expected = sm.Model(sm.Mixture.orthogonal(3, [1, 2, 3], labels=list("cab")), "square").solve(2, 0.1)
    assert [rows["m[0][c]"][0], rows["Q[2][a][b]"][0]] == pytest.approx([expected.m[0, 2], expected.Q[2, 0, 1]], 1e-5)


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("curve --alpha 1,2 --plot x.png --output x.csv", "x.csv"),
        ("curve --alpha 1,2 --lam 1,2 --phase-diagram x.png --output x.csv", "x.csv"),
        (
            "forecast data.csv --label y --samples 20,30 --fits 0 --C 1 --clusters 1 --plot x.png --output x.csv",
            "x.csv",
        ),
        ("figures 9 --points 5 --output .", "figure_09.csv"),
    ],
)
def test_a_failed_plot_loses_no_table(run, monkeypatch, line, written):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    labels = np.arange(60) % 2
    pd.DataFrame(np.random.default_rng(0).normal(labels, size=(3, 60)).T).assign(y=labels).to_csv("data.csv")
    run(line)
    expected = Path(written).read_bytes()
    Path(written).unlink()
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", full_disk)
    assert "No space" in run(line, 2)
    assert Path(written).read_bytes() == expected


def test_failed_fits_lose_no_table(run):
    assert "no sample" in run("curve --alpha 0.1,2 --fits 2 --d 5 --output x.csv", 2)
    expected = sm.Model(sm.Mixture.opposite(1), "logistic").solve([0.1, 2], 0.1).test_error
    assert pd.read_csv("x.csv")["test_error"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    "line",
    [
        "derive --loss 'Max(0, δ - z)²' --param δ=1",
        "curve --loss 'Max(0, δ - z)²' --sweep δ=1,2 --alpha 2",
        "curve --param δ=1",
    ],
)
def test_output_is_utf8_whatever_the_code_page(run, line):
    command = [sys.executable, "-m", "saddlemix", *shlex.split(line)]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True)
    printed = (done.stdout + done.stderr).decode("utf-8").replace("\r", "")
    assert "δ" in printed
    assert printed == run(line, done.returncode)


def test_python_runs_in_a_clone_without_symlinks(tmp_path):
    for name in ("saddlemix", "derive", "specialise", "generated"):
        shutil.copytree(Path(__file__).parents[1] / name, tmp_path / name, symlinks=True)
    for link in [path for path in (tmp_path / "saddlemix").iterdir() if path.is_symlink()]:
        link.unlink()
        link.write_text(f"../{link.name}")  # as Git does
    code = (
        "import saddlemix as sm, saddlemix.generated as generated\n"
        "print(generated.__file__, sm.Model(sm.Mixture.opposite(1), 'Max(0, 1 - z)').solve(2, 1).test_error, sep='\\n')"
    )
    printed = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    place, error = printed.stdout.splitlines()
    assert Path(place).parent.samefile(tmp_path / "generated")
    assert float(error) == pytest.approx(sm.Model(sm.Mixture.opposite(1), "hinge").solve(2, 1).test_error)


def test_the_version(run):
    assert run("--version") == f"saddlemix {version('saddlemix')}\n"


def test_help_loads_no_numerical_library():
    trace = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "saddlemix", "--help"], capture_output=True, text=True
    )
    assert "curve" in trace.stdout
    assert "numpy" not in trace.stderr
