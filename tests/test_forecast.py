"""Forecasts, from Python and from the command."""

import shlex
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from matplotlib.image import imread
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.linear_model import LogisticRegression

import saddlemix as sm
from saddlemix.cli import main
from saddlemix.data.dataset import dataset
from saddlemix.data.reader import read_data

KINDS = np.arange(60) % 2
FEATURES = (np.random.default_rng(0).normal(size=(60, 3)) + KINDS[:, None]).round(3)
TABLE = pd.DataFrame(FEATURES, columns=["a", "b", "c"]).assign(y=np.array(["NA", "None"])[KINDS])
TEXT = TABLE.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def few_probes(monkeypatch):
    """For tests that do not depend on the term for small sizes."""
    monkeypatch.setattr("saddlemix.forecasting.run.PROBING_FITS", 20)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, few_probes):
    monkeypatch.chdir(tmp_path)

    def command(line, text=TEXT, code=0):
        (tmp_path / "data.csv").write_text(text)
        with pytest.raises(SystemExit) as stop:
            main(["forecast", *shlex.split(line)])
        printed = capsys.readouterr()
        assert stop.value.code == code
        assert not (printed.out if code else printed.err)
        return printed.err if code else printed.out

    return command


def test_a_forecast_of_gaussian_data_meets_fits_on_new_data_in_scikit_learns_units():
    rng, d = np.random.default_rng(0), 60
    colour = rng.normal(size=(d, d)) / np.sqrt(d)

    def sample(rows):
        labels = np.arange(rows) % 2
        return 5 + rng.normal(size=(rows, d)) @ colour * (1 + labels[:, None] / 2) + 0.25 * labels[:, None], labels

    found, test = sm.forecast(*sample(3000), samples=[100, 400, 6000], C=0.3, fits=0), sample(20_000)
    model = LogisticRegression(alpha=1 / 0.3, solver="newton-cholesky")
    errors = [np.mean([1 - model.fit(*sample(size)).score(*test) for _ in range(8)]) for size in found.samples]
    assert found.test_error == pytest.approx(errors, rel=0.15)
    assert found.lam == pytest.approx(1 / (0.3 * d))


@pytest.mark.parametrize("standardise", [False, True])
def test_the_ridge_is_the_best_and_the_fits_agree(standardise, few_probes):
    found = sm.forecast(*load_breast_cancer(return_X_y=True), samples=[50, 400, 2000], standardise=standardise)
    lams = found.lam * np.logspace(-3, 3, 13)[:, None]
    scan = sm.Model(found.mixture, "logistic").solve(found.samples / found.d, lams).test_error
    assert found.mixture_error == pytest.approx(scan[6], rel=1e-6)
    assert found.mixture_error == pytest.approx(scan.min(axis=0), rel=0.03)
    assert (np.abs(found.test_error - found.fit_error)[:2] < 2 * found.fit_stderr[:2]).all()
    assert np.isnan(found.fit_error[2])


def test_the_search_for_the_ridge_passes_a_rise_where_the_features_have_unlike_units(few_probes):
    X, y = load_wine(return_X_y=True)
    found = sm.forecast(X, y == 2, samples=[20, 50], fits=0)
    scan = sm.Model(found.mixture, "logistic").solve(found.samples / found.d, np.logspace(-7, 5, 25)[:, None])
    assert (found.mixture_error < 1.03 * scan.test_error.min(axis=0)).all()


@pytest.mark.parametrize("load", [load_digits, load_breast_cancer])
def test_small_training_sets_are_not_forecast_too_well(load):
    X, y = load(return_X_y=True)
    found = sm.forecast(X, y % 2, samples=30, C=1, standardise=True, fits=100)
    assert found.test_error == pytest.approx(found.fit_error, rel=0.08)


def test_long_work_is_announced_before_it_starts(monkeypatch, caplog):
    monkeypatch.setattr(LogisticRegression, "fit", Mock(side_effect=InterruptedError))
    for d, classes, told in [(30, 2, False), (784, 10, True)]:
        with pytest.raises(InterruptedError):
            sm.forecast(np.eye(2000, d), np.arange(2000) % classes)
        assert bool(caplog.text) == told
    assert "hours of one core. A fixed ridge (--C" in caplog.text


def test_units_beyond_the_reach_of_the_search_are_pointed_out(monkeypatch, caplog):
    monkeypatch.setattr(LogisticRegression, "fit", Mock(side_effect=InterruptedError))
    for options, told in [({"standardise": True}, False), ({"C": 1}, False), ({}, True)]:
        with pytest.raises(InterruptedError):
            sm.forecast(FEATURES * [1, 1, 1e7], KINDS, **options)
        assert ("--standardise" in caplog.text) == told


def test_many_classes_are_forecast():
    found = sm.forecast(*load_iris(return_X_y=True), samples=[30, 100], C=1)
    assert (np.abs(found.test_error - found.fit_error) < 2 * found.fit_stderr).all()


def test_the_multiprocessing_backend_gives_the_same_forecast(few_probes):
    arguments = {"samples": [10, 30], "fits": 2}
    with parallel_config("multiprocessing"):
        spread = sm.forecast(FEATURES, KINDS, n_jobs=2, **arguments)
    pd.testing.assert_frame_equal(spread.to_frame(), sm.forecast(FEATURES, KINDS, **arguments).to_frame())


def test_a_dask_cluster_gives_the_same_forecast(few_probes):
    distributed = pytest.importorskip("dask.distributed")
    arguments = {"samples": [10, 30], "fits": 2}
    with (
        distributed.LocalCluster(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster),
        parallel_config("dask"),
    ):
        spread = sm.forecast(FEATURES, KINDS, n_jobs=2, **arguments)
    pd.testing.assert_frame_equal(spread.to_frame(), sm.forecast(FEATURES, KINDS, **arguments).to_frame())


def test_the_command_prints_writes_and_draws(run):
    printed = run(
        "data.csv --label y --clusters auto --fits 3 --output table.csv --plot curve.png", TEXT.replace("None", "=1+1")
    )
    table = pd.read_csv("table.csv")
    assert "60 samples of 3 features" in printed
    assert printed.splitlines()[2].split() == list(table.columns)
    assert table["samples"].tolist() == [10, 20, 50, 100, 200, 500]
    assert table["extrapolated"].tolist() == table["fit_error"].isna().tolist() == [False] * 3 + [True] * 3
    assert table["test_error"].is_monotonic_decreasing
    assert (table["C"] * table["lam"]).tolist() == pytest.approx([1 / 3] * 6)
    assert not table.select_dtypes(exclude=["number", "bool"]).size
    assert imread("curve.png").std() > 0.05


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("plain.csv", lambda path: path.write_text(TEXT)),
        ("windows.csv", lambda path: path.write_text(TEXT, encoding="utf-8-sig", newline="\r\n")),
        ("semicolons.csv", lambda path: path.write_text(TEXT.replace(",", ";"))),
        ("spaces.csv", lambda path: path.write_text(TEXT.replace(",", " , ").replace("y", "Y"))),
        ("title.csv", lambda path: path.write_text(f"Export,,,\n\n{TEXT},,,\n\n")),
        ("trailing.csv", lambda path: path.write_text(TEXT.replace("\n", ",\n"))),
        ("index.csv", TABLE.to_csv),
        (
            "numbers.csv",
            lambda path: path.write_text(TEXT.replace("NA", "0").replace("None", "1", 9).replace("None", "1.0")),
        ),
        ("tabs.TSV", lambda path: TABLE.to_csv(path, sep="\t", index=False)),
        ("table.parquet", TABLE.to_parquet),
        ("arrays.npz", lambda path: np.savez(path, X=FEATURES, y=KINDS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ordinary_variations_of_a_file_hold_the_same_data(tmp_path, name, write):
    write(tmp_path / name)
    data = dataset(*read_data(tmp_path / name, "y", (), "."))
    assert data.features == pytest.approx(FEATURES, abs=1e-12)
    assert data.class_index.tolist() == KINDS.tolist()


def test_a_decimal_comma_and_a_text_column_have_their_options(run):
    awkward, options = TABLE.assign(note="seen").to_csv(sep=";", decimal=",", index=False), "--samples 20 --C 1"
    assert "--decimal" in run("data.csv --label y", awkward, code=2)
    assert run(f"data.csv --label y --decimal , --drop note {options}", awkward) == run(f"data.csv --label y {options}")


@pytest.mark.parametrize(
    ("row", "message"), [("1;1.065;2;NA", "holds '1.065' in line 62"), ("k.A.;1;2;NA", "such as 'k.A.' in line 62")]
)
def test_with_decimal_commas_the_odd_cell_is_named(run, row, message):
    text = TABLE.assign(b=range(60, 0, -1)).to_csv(sep=";", decimal=",", index=False)
    assert message in run("data.csv --label y --decimal ,", text + row, code=2)


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ("", f"{TEXT}\n1,,2,NA", "Column 'b' has a missing value in line 63"),
        ("", f"{TEXT}1,2,high,NA", "Column 'c' holds text, such as 'high' in line 62"),
        ("", f"{TEXT}1,2,3,", "column 'y' has a missing value in line 62"),
        ("", f"{TEXT}1,2,3,odd", "Class 'odd' has one sample only, in line 62"),
        ("", f"{TEXT}1,2,3,none", "'none' in line 62 differs from another in letter case"),
        ("", f"{TEXT}1,2,3,NA,5", "line 62"),
        ("", TEXT.replace("a,b", "a,a"), "two columns named 'a'"),
        ("", TEXT.replace("y", "yy"), "Unknown column in --label: 'y'. Did you mean 'yy'?"),
        ("", "", "is empty"),
        ("--label a --drop y", TEXT, "The label column 'a' has 60 different values"),
        ("--drop z", TEXT, "Unknown column in --drop: 'z'"),
        ("--lam 1 --C 1", TEXT, "not both"),
        ("--C 0", TEXT, "C must be positive"),
        ("--samples 1", TEXT, "samples must be"),
        ("--clusters many", TEXT, 'unless it is "auto"'),
        ("--clusters 31", TEXT, "only 30 samples"),
        ("--fits 1", TEXT, "fits must be"),
        ("--output data.csv", TEXT, "overwrite"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_input_gets_a_message_that_names_the_place(run, options, text, message):
    assert message in run(f"data.csv --label y {options}", text, code=2)


@pytest.mark.parametrize("name", ["absent.csv", "broken.parquet", "broken.npz", "sheet.xlsx", "objects.npz"])
def test_a_file_that_cannot_be_read_is_named(run, tmp_path, name):
    for broken in ("broken.parquet", "broken.npz"):
        (tmp_path / broken).write_text(TEXT)
    np.savez(tmp_path / "objects.npz", X=FEATURES, y=KINDS.astype(object))
    assert name in run(f"{name} --label y", code=2)
