"""The derived equations equal the paper's, once its misprints are mended."""

import numpy as np
import paper
import pytest
from hypothesis import given
from strategies import examples, generators, log_uniform

import saddlemix as sm


def hats(rng):
    return paper.Hats(*log_uniform(rng, 0.2, 2, 4).tolist())


def assert_equal(derived, printed):
    assert derived == pytest.approx(np.array(printed, dtype=float), rel=1e-9)


@pytest.mark.parametrize(("name", "loss"), [("square", paper.SQUARE), ("exponential", paper.EXPONENTIAL)])
def test_200(name, loss):
    found = sm.Model(sm.Mixture.opposite([1.5, 0.4], weights=[0.65, 0.35]), name, "lasso").solve(3, 0.2)
    assert_equal([found.test_error, found.train_error, found.train_loss], paper.errors_200(found, [0.65, 0.35], *loss))


@examples(0.12)
@given(generators)
@pytest.mark.parametrize("formula", [paper.lasso_205_to_207, paper.lasso_209], ids=["204 to 207", "208 and 209"])
def test_lasso_on_a_diagonal_covariance(formula, rng):
    hat, mu, sigma = hats(rng), rng.normal(size=3), log_uniform(rng, 0.2, 3, 3)
    model = sm.Model(sm.Mixture.diagonal(np.outer([1, -1], mu) / np.sqrt(3), [sigma, sigma]), "square", "lasso")
    assert_equal(hat.derived(model), np.mean([formula(hat, *site) for site in zip(mu, sigma, strict=True)], axis=0))


@examples(0.12)
@given(generators)
def test_210(rng):
    hat, variance = hats(rng), log_uniform(rng, 0.2, 3)
    assert_equal(
        hat.derived(sm.Model(sm.Mixture.opposite(variance), "square", "lasso")), paper.lasso_210(hat, variance)
    )


@examples(0.12)
@given(generators)
@pytest.mark.parametrize(
    ("penalty", "formula"), [("lasso", paper.lasso_212_to_214), ("ridge", paper.ridge_216)], ids=["211 to 214", "216"]
)
def test_sparse_means(penalty, formula, rng):
    hat, shape = hats(rng), (rng.uniform(0.05, 0.95), *log_uniform(rng, 0.2, 3, 2))
    assert_equal(hat.derived(sm.Model(sm.Mixture.sparse(*shape), "square", penalty)), formula(hat, *shape))
