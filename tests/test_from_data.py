"""Mixtures from data."""

import fashion
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

import saddlemix as sm

X = np.random.default_rng(0).normal(size=(40, 3)) + np.arange(40)[:, None] % 2
Y = np.arange(40) % 2


def test_one_cluster_a_class_has_the_moments_of_that_class():
    mixture = sm.Mixture.from_data(X[:-1], Y[:-1], clusters=1)
    assert mixture.weights == pytest.approx([20 / 39, 19 / 39])
    assert mixture.moments.means[1] == pytest.approx(X[1:-1:2].mean(axis=0))
    assert mixture.moments.covariances[0] == pytest.approx(np.cov(X[::2].T, ddof=0))


@pytest.mark.parametrize(
    "labels",
    [
        Y.tolist(),
        Y > 0,
        Y[:, None] * 0.5,
        np.array(["cat", "dog"])[Y],
        pd.Categorical.from_codes(Y, ["a", "b"]),
        pd.Series(pd.to_datetime(Y, unit="D"), index=np.arange(40)[::-1]),
        pd.Series([0, "one"] * 20),
    ],
    ids=["list", "truth", "column", "text", "category", "dates", "mixed"],
)
def test_labels_of_any_type_give_the_same_curve(labels):
    found, expected = (sm.Mixture.from_data(*data, clusters=2) for data in ((pd.DataFrame(X), labels), (X, Y)))
    assert set(found.classes.tolist()) == set(np.ravel(labels).tolist()) or found.classes.dtype.kind == "M"
    assert sm.Model(found, "square").solve(2, 1).test_error == sm.Model(expected, "square").solve(2, 1).test_error


def test_cluster_ids_are_taken_within_each_class():
    mixture = sm.Mixture.from_data(X, Y, clusters=["near"] * 10 + ["far"] * 30)
    assert mixture.labels.tolist() == [0, 0, 1, 1]
    assert mixture.weights * 40 == pytest.approx([15, 5, 15, 5])


def test_the_default_has_as_many_clusters_as_the_data_support_and_is_seeded():
    images, digits = load_digits(return_X_y=True)
    few, many, again = (sm.Mixture.from_data(images[:rows], digits[:rows] < 5) for rows in (25, 400, 400))
    assert (len(few.weights), len(many.weights)) == (2, 26)
    assert np.array_equal(many.moments.covariances, again.moments.covariances)


def test_noise_with_more_features_than_rows_is_forecast_as_noise():
    noise, labels = np.random.default_rng(0).normal(size=(60, 150)), np.arange(60) % 2
    plain, default = (sm.Model(sm.Mixture.from_data(noise, labels, clusters), "logistic") for clusters in (1, "auto"))
    assert plain.solve(2, 1e-4).test_error < 0.01
    assert default.solve(2, 1e-4).test_error > 0.4


def test_the_default_is_not_optimistic_on_small_samples_of_digits():
    images, digits = load_digits(return_X_y=True)
    images, labels, sizes, lam = images / 16, digits < 5, np.array([32, 128, 1024]), 0.01
    forecasts, errors = [], []
    for seed in range(6):
        order = np.random.default_rng(seed).permutation(len(labels))
        mixture = sm.Mixture.from_data(images[order[:300]], labels[order[:300]])
        forecasts.append(sm.Model(mixture, "logistic").solve(sizes / 64, lam).test_error)
        fit = LogisticRegression(alpha=64 * lam, solver="newton-cholesky").fit
        errors.append(
            [1 - fit(images[order[:n]], labels[order[:n]]).score(images[order[n:]], labels[order[n:]]) for n in sizes]
        )
    assert np.mean(forecasts, axis=0) == pytest.approx(np.mean(errors, axis=0), rel=0.15)


def test_the_default_has_no_bias_on_gaussian_data():
    rng, d, labels, alpha = np.random.default_rng(0), 30, np.arange(2000) % 2, [1.5, 6]
    colour = rng.normal(size=(d, d)) / np.sqrt(d)
    means, covariances = np.outer([0, 0.3], np.ones(d)), np.multiply.outer([1, 2.25], colour.T @ colour)
    samples = rng.normal(size=(4, 2000, d)) @ colour * (1 + labels[:, None] / 2) + means[labels]
    mixtures = [sm.Mixture.dense(means, covariances), *(sm.Mixture.from_data(rows, labels) for rows in samples)]
    true, *found = (sm.Model(mixture, "logistic").solve(alpha, 0.1).test_error for mixture in mixtures)
    assert np.mean(found, axis=0) == pytest.approx(true, rel=0.08)


def test_a_column_that_numbers_the_rows_is_pointed_out(caplog):
    frame = pd.DataFrame(X).assign(count=np.arange(40) // 2, time=np.arange(40) / 3)
    sm.Mixture.from_data(frame, Y, clusters=1)
    assert not caplog.text
    sm.Mixture.from_data(frame.assign(id=100 + 3 * np.arange(40)), Y, clusters=1)
    assert "Column 'id' counts up" in caplog.text


def spoilt(row, column, value):
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).astype(object)
    frame.loc[row, column] = value
    return frame


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoilt(7, "b", None), Y), "'b' has a missing value in row 7"),
        ((spoilt(3, "c", np.inf), Y), "'c' has the value inf in row 3"),
        ((spoilt(5, "a", "red"), Y), "'a' holds text, such as 'red' in row 5"),
        ((X, np.where(np.arange(40) == 9, np.nan, Y)), "y has a missing value in row 9"),
        ((X, [*Y[:-1], 7]), "Class 7 has one sample only, in row 39"),
        ((X, 0 * Y), "one class only"),
        ((X, X[:, 0]), "40 different values"),
        ((X, Y[1:]), "each of the 40 rows"),
        ((X[None], Y), "a row for each sample"),
        ((X[:, :0], Y), "0 features"),
        ((0 * X, Y), "do not vary"),
        ((X, Y, 0), "clusters"),
        ((X, Y, "many"), "clusters"),
        ((X, Y, 21), "only 20 samples"),
        ((X, Y, [1, 2]), "one id for each"),
        ((np.zeros((4, 10**6)), Y[:4]), r"need 1.6e\+05 GB"),
    ],
)
def test_bad_data_is_refused_with_its_place(arguments, message):
    with pytest.raises(sm.InputError, match=message):
        sm.Mixture.from_data(*arguments)


@pytest.mark.skipif(not fashion.FOLDER.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_with_one_and_ten_gaussians():
    images, garments = fashion.fashion()
    by_garment = sm.Mixture.from_data(images, garments, clusters=1).moments
    for positive, lam, one, ten in [
        ([0, 1, 2, 3, 4, 6], 1.0, [0.02291, 0.01507], [0.03091, 0.01973]),
        ([0, 1, 2, 3, 4], 0.1, [0.08191, 0.07202], [0.10257, 0.09476]),
    ]:
        merged = sm.Mixture.from_data(images, np.isin(garments, positive), clusters=1)
        apart = sm.Mixture.dense(by_garment.means, by_garment.covariances, labels=np.isin(range(10), positive))
        for mixture, expected in ((merged, one), (apart, ten)):
            assert sm.Model(mixture, "logistic").solve([1, 4], lam).test_error == pytest.approx(expected, abs=1e-4)
