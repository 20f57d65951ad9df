"""The paper's figures: the command, the images, and what the gallery says of each figure."""

import gzip
import runpy
import shlex
import sys
from functools import cache
from pathlib import Path
from urllib.error import URLError

import fashion
import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread

import saddlemix as sm
from saddlemix.cli import main
from saddlemix.figures import NUMBERS, figure_05, figure_08, figure_09
from saddlemix.figures.images import FASHION, MNIST, Images, read_images
from saddlemix.figures.settings import Settings
from saddlemix.figures.tasks import Task

MIXTURE, IMAGES = "fits on the mixture", "fits on the images"
SMALL = {
    1: "--points 30 --fits 4 --d 150",
    2: "--points 12 --fits 4 --d 150",
    3: "--points 13 --fits 3 --d 60",
    4: "--points 25 --fits 4 --d 100",
    9: "--points 12 --fits 4 --d 80",
    10: "--points 5 --fits 12",
}


def made_up(count=4000, side=8):
    """Each kind is a Gaussian around a pattern of its own."""
    rng, kinds = np.random.default_rng(0), np.arange(count) % 10
    pixels = rng.normal(128, 12, (10, side**2))[kinds] + rng.normal(0, 50, (count, side**2))
    return pixels.clip(0, 255).astype(np.uint8), kinds.astype(np.uint8)


def write_idx(folder, pixels, kinds, part="train", suffix=""):
    folder.mkdir(exist_ok=True)
    side = int(np.sqrt(pixels.shape[1]))
    for name, array in (("images-idx3", pixels.reshape(-1, side, side)), ("labels-idx1", kinds)):
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        (folder / f"{part}-{name}-ubyte{suffix}").write_bytes(gzip.compress(content) if suffix else content)
    return folder


def run(line, code=0):
    with pytest.raises(SystemExit) as stop:
        main(["figures", *shlex.split(line)])
    assert stop.value.code == code


@pytest.fixture(autouse=True)
def no_download(monkeypatch):
    monkeypatch.setattr("sklearn.datasets.fetch_openml", lambda **_: pytest.fail("nobody asked for a download"))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The CSV of a figure, which the command draws once."""
    folder = tmp_path_factory.mktemp("figures")
    images = write_idx(folder / "made-up", *made_up())

    @cache
    def drawn(number):
        run(f"{number} --output {folder} --mnist {images} {SMALL.get(number, '--points 5 --fits 4')}")
        assert imread(folder / f"figure_{number:02}.png").std() > 0.05
        return pd.read_csv(folder / f"figure_{number:02}.csv")

    return drawn


def curves(rows, y_name, panel="", source="theory"):
    """A column for each series, against x."""
    chosen = (rows.y_name == y_name) & (rows.source == source) & rows.panel.str.contains(panel)
    assert chosen.any()
    return rows[chosen].pivot(index="x", columns="series", values="y")


@pytest.mark.parametrize("number", NUMBERS)
def test_fits_on_a_mixture_lie_on_its_curve(table, number):
    rows = table(number)
    assert np.isfinite(rows[["x", "y"]]).all(axis=None)
    dots = rows[rows.source == MIXTURE].groupby(["panel", "series", "x_name", "y_name"])
    lines = rows[rows.source == "theory"].groupby(["panel", "series", "x_name", "y_name"])
    assert len(dots) or number == 8
    for key, fits in dots:
        line = lines.get_group(key)
        theory = np.interp(np.log(fits.x), np.log(line.x), line.y)
        assert (abs(fits.y - theory) - 3 * fits.stderr).mean() < 0.05 * line.y.max(), key


def test_1_basis_pursuit_is_optimal_with_few_samples_and_sparsity_is_not_monotonic(table):
    lam, share = (curves(table(1), name)["Δ₁/Δ₂ = 0.1"] for name in ("optimal_lam", "nonzero_fraction"))
    assert (lam.loc[:0.25] == 0).all()
    assert (lam.loc[0.3:] > 0).all()
    np.testing.assert_allclose(share.loc[:0.25], share.loc[:0.25].index)  # one weight for each sample
    assert share.loc[:1].max() > share.loc[1:].min() + 0.01 < share.iloc[-1]


def test_2_the_lasso_wins_where_the_background_is_loud(table):
    def lead(y_name, ratio):
        found = curves(table(2), y_name, f"= {ratio}$").loc[1:]
        return found.ridge - found.lasso

    assert (lead("test_error", 0.1) > 0.02).all()
    assert (lead("test_error", 1) > 0.01).all()
    assert lead("test_error", 10).between(-0.012, 0).all()
    assert (lead("train_loss", 0.1) < 0).all()
    assert (lead("train_loss", 1) > 0).all()
    assert (lead("train_loss", 10) > 0).all()


def test_3_training_errors_start_at_the_threshold(table):
    rows = table(3)
    thresholds, train = curves(rows, "threshold"), curves(rows, "train_error")
    np.testing.assert_allclose(thresholds["Δ = 0.5"].loc[:5], [3.7, 4.221, 4.690, 5.124], atol=2e-3)
    assert (np.diff(thresholds, axis=0) > 0).all()
    assert (np.diff(thresholds, axis=1) < 0).all()
    for classes, threshold in thresholds["Δ = 0.5"].loc[:5].items():
        errors = train[f"K = {classes:g}"]
        assert errors.loc[: 0.9 * threshold].max() < 1e-3 < 0.05 < errors.loc[1.1 * threshold :].min()
    assert (curves(rows, "test_error", "λ =") > curves(rows, "test_error", "λ =", "Bayes error")).all(axis=None)


def test_3_a_strong_ridge_reaches_the_bayes_error(table):
    errors, floor = (curves(table(3), "test_error", "K = 3", source) for source in ("theory", "Bayes error"))
    assert (np.diff(errors, axis=0) < 0).all()
    np.testing.assert_allclose(errors.iloc[-1], floor.iloc[-1], atol=1e-4)


def test_4_the_optimal_lam_is_finite_for_the_logistic_loss_alone(table):
    assert (np.diff(curves(table(4), "test_error", "square"), axis=0) < 0).all()
    best = curves(table(4), "test_error", "logistic").idxmin()
    assert best[["α = 0.25", "α = 0.5", "α = 1.2"]].between(1e-3, 0.1).all()


@pytest.mark.parametrize("number", [4, 5, 6, 7, 10])
def test_figures_name_their_images(table, number):
    titles = table(number).query("source == @IMAGES").panel
    assert titles.size
    assert titles.str.match(r"MNIST, .*\n4,000 images from made-up/").all()


@pytest.mark.parametrize("number", [5, 6, 7])
def test_5_to_7_nearly_gaussian_images_follow_the_theory(table, number):
    for y_name in ("test_error", "train_loss"):
        theory, fits = (curves(table(number), y_name, source=source).iloc[-1] for source in ("theory", IMAGES))
        np.testing.assert_allclose(fits, theory, rtol=0.12)


def test_7_training_improves_the_features(table):
    errors = curves(table(7), "test_error").iloc[-1]
    assert errors["after step 300"] < errors["after step 30"] < errors["after step 1"]


def test_8_and_9_match_the_moments_of_the_classes(table):
    for name, labels in figure_08.LABELS.items():
        moments = figure_09.matched(labels, 20).moments
        for label, mean, variances in zip(("+1", "−1"), moments.means, moments.variances, strict=True):
            four, two = (
                table(8).query(f"panel == '{name}, {kind} clusters' and series == 'y = {label}'")[["x", "y"]]
                for kind in ("four", "two matched")
            )
            np.testing.assert_allclose(four.mean(), two.mean(), atol=0.15)
            np.testing.assert_allclose(four.cov(), two.cov(), atol=0.25)
            np.testing.assert_allclose(np.linalg.eigvalsh(four.cov()), np.sort(variances[:2]), rtol=0.15)
            assert np.linalg.norm(mean) == pytest.approx(np.linalg.norm(four.mean()), abs=0.1)


def test_9_two_matched_clusters_give_the_same_curves(table):
    for y_name in ("test_error", "train_error"):
        found = curves(table(9), y_name)
        for name in figure_08.LABELS:
            np.testing.assert_allclose(found[f"{name}, 4 clusters"], found[f"{name}, 2 clusters"], atol=0.01)
    np.testing.assert_allclose(curves(table(9), "test_error").filter(like="XOR"), 0.5, atol=1e-6)


def test_10_images_that_are_ten_gaussians_follow_that_curve(table):
    for y_name in ("test_error", "train_loss"):
        fits = table(10).query("source == @IMAGES and y_name == @y_name")
        theory = curves(table(10), y_name)["10 Gaussians"].to_numpy()
        assert (abs(fits.y - theory) < 4 * fits.stderr + 0.01).all()


@pytest.mark.skipif(not fashion.FOLDER.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_10_ten_gaussians_are_closer_to_fashion_mnist_than_two():
    whole = read_images(FASHION, fashion.FOLDER)
    assert whole.pixels.shape == (70_000, 784)
    task = Task.of(Images(FASHION, "part", whole.pixels[:10_000], whole.kinds[:10_000]), (range(5), "halves"))
    real = np.mean([task.fit(1, 0.1, seed)["test_error"] for seed in range(4)])
    two, ten = (task.model(clusters).solve(1, 0.1).test_error for clusters in (1, task.kinds))
    assert two < 0.85 * real
    assert ten == pytest.approx(real, rel=0.08)


def test_without_images_the_command_says_what_it_skipped(tmp_path, capsys):
    run(f"4 5 --output {tmp_path}/new/folder --points 5 --format svg")
    printed = capsys.readouterr()
    assert "Figure 5: skipped" in printed.out
    assert "--mnist" in printed.out
    assert "--fashion" in printed.out
    assert not printed.err
    assert {path.name for path in (tmp_path / "new/folder").iterdir()} == {"figure_04.svg", "figure_04.csv"}
    assert set(pd.read_csv(tmp_path / "new/folder/figure_04.csv").source) == {"theory"}


def test_openml_serves_only_the_data_set_without_a_folder(tmp_path, monkeypatch):
    pixels, kinds = made_up(500, 4)
    asked = []

    def fetch(data_id, **_):
        asked.append(data_id)
        return pixels.astype(float), kinds.astype(str).astype(object)

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
    run(f"8 --output {tmp_path} --openml")
    run(f"5 --output {tmp_path} --openml --mnist {write_idx(tmp_path / 'mine', pixels, kinds)} --points 5")
    assert asked == [40996]
    digits, garments = pd.read_csv(tmp_path / "figure_05.csv").panel.unique()
    assert "500 images from mine/" in digits
    assert garments.startswith("Fashion-MNIST, clothes against accessories\n400 images from OpenML")


def test_a_failed_download_is_explained(tmp_path, monkeypatch, capsys):
    def fetch(**_):
        raise URLError("no route")

    monkeypatch.setattr("sklearn.datasets.fetch_openml", fetch)
    run(f"5 --output {tmp_path} --openml", 2)
    assert "Cannot fetch MNIST" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("11", "no Figure 11"),
        ("8 --fits 1", "at least 2"),
        ("8 --points 2", "points"),
        ("8 --points 1000000", "at most"),
        ("8 --d 0", "d must"),
        ("5 --mnist nowhere", "no folder"),
        ("5 --fashion .", "no folder"),
        ("5 --fashion mnist_5k.csv", "give a folder of IDX files"),
        ("8 --output mnist_5k.csv", "--output"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, monkeypatch, capsys, line, message):
    monkeypatch.chdir(tmp_path)
    if "mnist_5k.csv" in line:
        Path("mnist_5k.csv").touch()
    run(f"--output out {line}", 2)
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_failed_write_keeps_the_old_picture(tmp_path, monkeypatch, capsys):
    def full(_, path, **__):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (old := tmp_path / "figure_08.png").write_text("old")
    monkeypatch.setattr(pd.DataFrame, "to_csv", full)
    run(f"8 --output {tmp_path}", 2)
    assert "No space left" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [old]
    assert old.read_text() == "old"


def test_a_copied_script_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_bytes(Path(figure_05.__file__).read_bytes())
    monkeypatch.setattr(sys, "argv", ["mine.py", str(write_idx(tmp_path / "digits", *made_up(500, 4)))])
    runpy.run_path("mine.py", run_name="__main__")
    assert curves(pd.read_csv("figure_05.csv"), "test_error").pixels.is_monotonic_decreasing


def test_image_figures_need_images():
    with pytest.raises(sm.InputError, match="images"):
        figure_05.draw(Settings())


def test_idx_files_are_read_gzipped_or_not(tmp_path):
    pixels, kinds = made_up(60, 4)
    write_idx(tmp_path, pixels[:40], kinds[:40], suffix=".gz")
    write_idx(tmp_path, pixels[40:], kinds[40:], "t10k")
    (tmp_path / "t10k-images-idx3-ubyte").rename(tmp_path / "t10k-images.idx3-ubyte")
    found = read_images(FASHION, tmp_path)
    np.testing.assert_array_equal(found.pixels, pixels)
    np.testing.assert_array_equal(found.kinds, kinds)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", ["train-images-idx3-ubyte", "train-labels-idx1-ubyte"])
@pytest.mark.parametrize("length", [0, 6, -3])
def test_a_file_cut_short_is_refused(tmp_path, suffix, name, length):
    file = write_idx(tmp_path, *made_up(40, 4), suffix=suffix) / (name + suffix)
    file.write_bytes(file.read_bytes()[:length])
    with pytest.raises(sm.InputError, match=r"cut short|Cannot read"):
        read_images(MNIST, tmp_path)


def test_labels_must_fit_the_images(tmp_path):
    pixels, kinds = made_up(40, 4)
    for labels, message in ((kinds[1:], "39 labels"), (kinds + 1, "Image 10 "), (kinds % 9, "with the label 9")):
        with pytest.raises(sm.InputError, match=message):
            read_images(MNIST, write_idx(tmp_path, pixels, labels))
    (tmp_path / "train-labels-idx1-ubyte").unlink()
    with pytest.raises(sm.InputError, match="no labels"):
        read_images(MNIST, tmp_path)


@pytest.mark.parametrize(
    ("name", "style"),
    [
        ("mnist_5k.csv.gz", {}),
        ("mnist_5k.csv", {"lineterminator": "\r\n", "encoding": "utf-8-sig", "float_format": "%.1f"}),
    ],
)
def test_the_mnist_sample_is_read(tmp_path, name, style):
    pixels, kinds = made_up(20, 28)
    pd.DataFrame(np.column_stack([pixels, kinds]) * 1.0).to_csv(tmp_path / name, header=False, index=False, **style)
    for path in (tmp_path, tmp_path / name):
        found = read_images(MNIST, path)
        np.testing.assert_array_equal(np.column_stack([found.pixels, found.kinds]), np.column_stack([pixels, kinds]))


@pytest.mark.parametrize(
    ("change", "style", "message"),
    [
        (lambda rows: rows, {"header": True}, "Image 1 "),
        (lambda rows: rows, {"index": True}, "784 pixels"),
        (lambda rows: rows, {"sep": ";"}, "with commas"),
        (lambda rows: rows / 255, {}, "whole pixels"),
        (lambda rows: np.roll(rows, 1, axis=1), {}, "label from 0 to 9"),
    ],
)
def test_other_tables_are_refused(tmp_path, change, style, message):
    rows = pd.DataFrame(change(np.column_stack(made_up(20, 28))))
    rows.to_csv(tmp_path / "mnist_5k.csv", **{"header": False, "index": False} | style)
    with pytest.raises(sm.InputError, match=message):
        read_images(MNIST, tmp_path)


def test_the_gallery_shows_every_figure_in_a_small_file():
    docs = Path(__file__).parents[1] / "docs"
    for name in (f"figures/figure_{number:02}.png" for number in NUMBERS):
        assert name in (docs / "gallery.md").read_text(encoding="utf-8")
        assert (docs / name).stat().st_size < 80_000
