"""Pictures show every point, the limits included."""

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import saddlemix as sm

EVEN = sm.Model(sm.Mixture.opposite(0.5), "logistic")
UNEVEN = sm.Model(sm.Mixture.opposite(0.5, weights=[0.7, 0.3]), "square")
LAMS = [0, 1e-3, 1e-2, 0.1, 1, 10, np.inf]


def new_axes():
    return Figure().subplots()


def tick(axis, label):
    (place,) = (text.get_position() for text in axis.get_ticklabels() if text.get_text() == label)
    return place[axis.axis_name == "y"]


def colours_at(axes, points):
    """Those that are painted at these points of the data, which must lie within the axes."""
    for spine in axes.spines.values():
        spine.set_visible(False)
    canvas = FigureCanvasAgg(axes.figure)
    canvas.draw()
    shares = (axes.transData + axes.transAxes.inverted()).transform(points)
    assert (np.abs(shares - 0.5) < 0.5 + 1e-9).all()
    x, y = axes.transAxes.transform(shares.clip(0.004, 0.996)).astype(int).T
    return np.asarray(canvas.buffer_rgba())[::-1][y, x, :3] / 255


def assert_drawn(axes, x, y):
    axes.get_legend().remove()
    assert (colours_at(axes, np.column_stack([x, y])).min(axis=1) < 0.6).all()


@pytest.mark.parametrize("lam", [LAMS[:-1], LAMS, LAMS[1:], [0, np.inf], [0, 1, 2, np.inf]], ids=str)
def test_a_curve_over_lam_holds_its_limits(lam):
    solution = UNEVEN.solve(2, lam)
    axes = solution.plot("test_error", ax=new_axes())
    assert_drawn(axes, [tick(axes.xaxis, "∞") if x == np.inf else x for x in lam], solution.test_error)


def test_an_optimum_at_infinity_is_drawn():
    alpha = [1, 2, 3]
    axes = EVEN.optimal_lam(alpha).plot("lam", ax=new_axes())
    assert_drawn(axes, alpha, [tick(axes.yaxis, "∞")] * 3)


def test_weights_that_diverge_are_drawn_on_both_sides():
    solution = EVEN.solve([1, 20], 0)
    axes = solution.plot("m", ax=new_axes(), linestyle="-")
    assert_drawn(axes, [1, 1, 20, 20], [tick(axes.yaxis, "∞"), tick(axes.yaxis, "−∞"), *solution.m[1, :, 0]])


def test_infinity_stays_beyond_later_curves_and_fits():
    first, second = EVEN.solve([1, 2, np.inf], 0.1), UNEVEN.solve([1, 5], 0.1)
    fits = EVEN.simulate(9, 0.1, d=10, seeds=2)
    axes = first.plot("test_error", ax=new_axes())
    second.plot("test_error", ax=axes)
    fits.plot("test_error", ax=axes)
    assert tick(axes.xaxis, "∞") > 9
    errors = [*first.test_error, *second.test_error, fits.test_error]
    assert_drawn(axes, [1, 2, tick(axes.xaxis, "∞"), 1, 5, 9], errors)


def test_a_single_fit_joins_a_curve_over_lam():
    fits = UNEVEN.simulate(2, 100, d=10, seeds=2)
    axes = fits.plot("test_error", ax=UNEVEN.solve(2, LAMS).plot("train_loss", ax=new_axes()))
    assert_drawn(axes, [100], [fits.test_error])


@pytest.mark.parametrize(("alpha", "lam"), [([0.5, 2, 4], LAMS), ([0.5, 2, np.inf], LAMS[:-1])], ids=str)
def test_a_phase_diagram_holds_its_limits(alpha, lam):
    solution = UNEVEN.solve(np.array(alpha)[:, None], lam)
    axes = solution.phase_diagram(ax=new_axes())
    mesh, contours = axes.collections
    contours.remove()
    x, y = (
        [tick(axis, "∞") if value == np.inf else value for value in values.ravel()]
        for axis, values in ((axes.xaxis, solution.alpha), (axes.yaxis, solution.lam))
    )
    expected = mesh.to_rgba(solution.test_error.ravel())[:, :3]
    assert colours_at(axes, np.column_stack([x, y])) == pytest.approx(expected, abs=0.06)
