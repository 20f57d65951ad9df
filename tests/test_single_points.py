"""A single point runs unrolled code and its own quadrature. It must give what the same point gives in a grid."""

import cProfile
from pstats import Stats

import numpy as np
import pytest
from convergence import LOSSES, PENALTIES, sample

import saddlemix as sm
from saddlemix.numerics.special import above
from saddlemix.numerics.unrolling import unrolled
from saddlemix.results.results import OBSERVABLES


@pytest.mark.parametrize(("seed", "loss"), list(enumerate(LOSSES, start=80)))
def test_a_point_alone_equals_that_point_in_a_grid(seed, loss):
    mixture, alpha, lam = sample(seed, 100)
    model = sm.Model(mixture, loss, PENALTIES[(seed + 3) % len(PENALTIES)])
    grid = model.solve(alpha, lam)
    for point in range(3, 100, 10):
        alone = model.solve(alpha[point], lam[point])
        for name in OBSERVABLES:
            assert getattr(alone, name) == pytest.approx(getattr(grid, name)[point], rel=2e-9, abs=2e-9), name


def test_a_single_point_finds_weights_that_are_exactly_zero():
    solution = sm.Model(sm.Mixture.opposite(3, weights=[0.9, 0.1]), "hinge").solve(30, 0.1)
    assert not solution.Q.any()
    assert (solution.bias[0], solution.test_error) == pytest.approx((1, 0.1))


def test_an_ordinary_point_never_leaves_the_unrolled_code():
    """A grid of two points runs on arrays, which takes about twice as many calls."""
    mixture = sm.Mixture.sparse(0.3, 0.5, weights=[0.7, 0.3])
    model, other = (sm.Model(mixture, "Max(0, t - z)", "elastic_net", params={"t": t}) for t in (1.5, 2))
    expected = other.solve([2, 2], 0.1).test_error[0]
    model.solve(3, 0.2)
    alone, in_a_grid = cProfile.Profile(), cProfile.Profile()
    assert alone.runcall(other.solve, 2, 0.1).test_error == pytest.approx(expected, abs=1e-13)
    in_a_grid.runcall(other.solve, [2, 2], 0.1)
    assert Stats(alone).total_calls < 0.65 * Stats(in_a_grid).total_calls


def test_unrolled_code_gives_up_on_a_rare_branch():
    program = unrolled(lambda given: above(given["edge"])._asdict(), {"edge": (2,)})
    usual = np.array([-1.0, 3.0])
    assert np.array(list(program({"edge": usual}).values())) == pytest.approx(np.array(above(usual)), rel=1e-15)
    assert program({"edge": np.array([-1.0, 30.0])}) is None


def test_unrolled_code_keeps_nan_and_gives_up_on_a_division_by_zero():
    program = unrolled(lambda given: {"x": np.maximum.reduce(1 / given["x"])}, {"x": (2, 1)})
    assert program({"x": np.array([[4.0], [2.0]])})["x"] == 0.5
    assert all(np.isnan(program({"x": np.array(pair)[:, None]})["x"]) for pair in ([np.nan, 1], [1, np.nan]))
    assert program({"x": np.array([[0.0], [2.0]])}) is None


def test_any_other_branch_on_the_data_is_refused():
    with pytest.raises(TypeError, match="count_nonzero"):
        unrolled(lambda given: {"x": given["x"] if given["x"] > 0 else -given["x"]}, {"x": (1,)})
