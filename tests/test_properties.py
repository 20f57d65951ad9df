"""Properties of solutions, over random mixtures and random convex losses and penalties."""

from dataclasses import replace

import numpy as np
import pytest
from claims import EVERYTHING, OBSERVABLES, assert_same, free_energy_is_the_risk, solvers_agree
from hypothesis import assume, given
from hypothesis import strategies as st
from strategies import HOMOGENEOUS, Typed, examples, generators, log_uniform, losses, penalties, points, recipes

import saddlemix as sm


def solved(recipe, loss, penalty, point):
    return recipe.model(loss, penalty).solve(*point)


def picked(recipe, clusters, shares=1):
    arrays = {name: getattr(recipe, name)[clusters] for name in ("means", "variances", "labels")}
    weights = {name: getattr(recipe, name)[clusters] * shares for name in ("weights", "test_weights")}
    return replace(recipe, **arrays, **weights)


@examples(0.6)
@given(recipes(), losses(), penalties(), points)
def test_generated_and_general_solvers_agree(recipe, loss, penalty, point):
    model = recipe.model(loss, penalty)
    general = model.solve(*point, solver="general", on_failure="nan")
    assume(general.converged)  # it has no fixed point where W = 0
    solvers_agree(model, *point, general)


@examples(0.2)
@given(generators, losses(), losses(), penalties(), points)
def test_the_solvers_agree_on_listed_mean_entries_and_a_loss_for_each_class(rng, plus, minus, penalty, point):
    blocks = [
        sm.Block(0.6, log_uniform(rng, 0.1, 3, 2), entries=rng.normal(size=(2, 2)), chances=[0.3, 0.7]),
        sm.Block(0.4, log_uniform(rng, 0.1, 3), gram=np.eye(2), entries=rng.normal(size=(1, 2))),
    ]
    mixture = sm.Mixture.blocks(blocks, weights=rng.dirichlet([4, 4])).with_label_noise(0.1)
    params = plus.params | minus.params | penalty.params
    model = sm.Model(mixture, {1: plus.text, -1: minus.text}, penalty.text, params=params)
    general = model.solve(*point, solver="general", on_failure="nan")
    assume(general.converged)
    solvers_agree(model, *point, general)


@examples(0.3)
@given(recipes(kinds=["isotropic"]), losses(), penalties(), points)
def test_isotropic_is_a_case_of_blocks(recipe, loss, penalty, point):
    halves = {name: getattr(recipe, name).repeat(2, axis=1) for name in ("means", "variances")}
    blocks = replace(recipe, fractions=np.array([0.3, 0.7]), **halves)
    assert_same(solved(recipe, loss, penalty, point), solved(blocks, loss, penalty, point), EVERYTHING)


@examples(0.3)
@given(recipes(kinds=["blocks"]), losses(), st.sampled_from(["ridge", "w**2 + w/4 + 1"]), points)
def test_blocks_are_a_case_of_diagonal_for_a_quadratic_penalty(recipe, loss, penalty, point):
    """Such a penalty sees two moments of the mean entries, which ± the columns of a factor have exactly."""
    count, size, rank = recipe.means.shape
    blocks = replace(recipe, fractions=np.full(size, 1 / size))
    entries = np.concatenate([recipe.means, -recipe.means], axis=2).reshape(count, -1) / np.sqrt(2 * size)
    diagonal = replace(recipe, means=entries, variances=recipe.variances.repeat(2 * rank, axis=1))
    assert_same(*(solved(each, loss, Typed(penalty), point) for each in (blocks, diagonal)), EVERYTHING)


@examples(0.3)
@given(recipes(), losses(), penalties(), points, generators)
def test_fewer_unknowns_agree_with_all_of_them(recipe, loss, penalty, point, rng):
    """A nudge breaks every symmetry: opposite means, shared covariances, and mirrored classes."""
    nudged = replace(
        recipe,
        means=recipe.means + 1e-10 * rng.normal(size=recipe.means.shape),
        variances=recipe.variances * (1 + 1e-10 * rng.normal(size=recipe.variances.shape)),
    )
    # A cluster of no weight adds a direction to the means without changing the problem.
    count = len(recipe.weights)
    padded = picked(nudged, np.arange(count + 1) % count, np.arange(count + 1) < count)
    padded.means[-1] = rng.normal(size=padded.means.shape[1:])
    assert_same(*(solved(each, loss, penalty, point) for each in (recipe, padded)), tolerance=1e-6)


@examples(2)
@given(recipes(kinds=["isotropic"], extensions=False), losses(), penalties(), points)
def test_no_estimator_beats_the_bayes_error(recipe, loss, penalty, point):
    pair = picked(recipe, np.arange(2), 1 / recipe.weights[:2].sum())
    pair = replace(pair, variances=np.full((2, 1), recipe.variances[0, 0]), class_weight={1: point[1] ** 0.25})
    alpha = point[0] * np.array([0.5, 1, 2])
    assert np.all(
        solved(pair, loss, penalty, (alpha, point[1])).test_error >= sm.bayes_error(pair.mixture(), alpha) - 1e-9
    )


@examples(2)
@given(st.sampled_from(["square", "logistic", "exponential", "squared_hinge", "sqrt(1 + (1 - z)**2)"]), generators)
def test_strong_ridge_approaches_the_bayes_error_on_exchangeable_classes(loss, rng):
    """For a loss that is smooth and curved at the origin, so that the bias is not flat."""
    overlap, alpha = rng.uniform(-1, 0.8), log_uniform(rng, 0.2, 10)
    mixture = sm.Mixture.isotropic([[1, overlap], [overlap, 1]], log_uniform(rng, 0.1, 3))
    gaps = sm.Model(mixture, loss).solve(alpha, [1, 100, 1e4]).test_error - sm.bayes_error(mixture, alpha)
    assert gaps[0] > gaps[1] > gaps[2] > -1e-10
    assert gaps[2] < 1e-6


@examples(0.4)
@given(recipes(), losses(), penalties(), points)
def test_the_free_energy_is_the_risk_and_grows_with_lam(recipe, loss, penalty, point):
    model, (alpha, lam) = recipe.model(loss, penalty), point
    free_energy_is_the_risk(model, alpha, lam)
    curve = model.solve(alpha, lam * np.geomspace(0.1, 2, 12))
    for values in (curve.free_energy, curve.train_loss):
        assert np.diff(values).min() > -1e-8 * max(1, values.max())


@examples(2)
@given(recipes(kinds=["isotropic"]), losses(), points)
def test_the_free_energy_of_ridge_holds_the_norm_of_the_weights(recipe, loss, point):
    found = solved(recipe, loss, Typed("ridge"), point)
    penalty = found.Q[0, 0, 0] / recipe.variances[0, 0] / 2
    assert found.free_energy == pytest.approx(point[0] * found.train_loss + point[1] * penalty, rel=1e-8)


@examples(0.3)
@given(recipes(), losses(), penalties(), points, generators)
def test_permuting_or_splitting_clusters_changes_nothing(recipe, loss, penalty, point, rng):
    count, share = len(recipe.weights), rng.uniform(0.05, 0.95)
    whole = solved(recipe, loss, penalty, point)
    for clusters, shares in [
        (rng.permutation(count), 1),
        (np.arange(count + 1) % count, np.array([share, *np.ones(count - 1), 1 - share])),
    ]:
        other = solved(picked(recipe, clusters, shares), loss, penalty, point)
        assert_same(other, whole, [*OBSERVABLES, "class_errors", "bias"])
        np.testing.assert_allclose(other.m, whole.m[clusters], 1e-7, 1e-7)


@examples(0.3)
@given(recipes(), losses(), penalties(even=True), points)
def test_swapping_labels_changes_the_sign_alone(recipe, loss, penalty, point):
    weights = recipe.class_weight and {-label: weight for label, weight in recipe.class_weight.items()}
    one = solved(recipe, loss, penalty, point)
    other = solved(replace(recipe, labels=-recipe.labels, class_weight=weights), loss, penalty, point)
    assert_same(one, replace(other, m=-other.m, bias=-other.bias, class_errors=other.class_errors[::-1]), EVERYTHING)


@examples(0.3)
@given(recipes(), losses(), st.sampled_from(list(HOMOGENEOUS)), points, st.floats(0.1, 10))
def test_rescaling_the_data_with_lam_changes_nothing(recipe, loss, penalty, point, factor):
    larger = replace(recipe, means=factor * recipe.means, variances=factor**2 * recipe.variances)
    alpha, lam = point
    other = solved(larger, loss, Typed(penalty), (alpha, lam * factor ** HOMOGENEOUS[penalty]))
    assert_same(solved(recipe, loss, Typed(penalty), point), other, EVERYTHING)
