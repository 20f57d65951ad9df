"""`source()` is the generated code that a point runs on, and a point that fails says why."""

import sys
from math import inf

import numpy as np
import pytest

import saddlemix as sm

BALANCED, UNEVEN = sm.Mixture.opposite([0.5, 0.8]), sm.Mixture.opposite([0.5, 1.5], weights=[0.7, 0.3])
THREE = sm.Mixture.orthogonal(3, [0.3, 0.6, 1.0])
ROOTS = np.random.default_rng(0).normal(size=(2, 5, 5))
POINTS = [(2, 0.1), (0.5, 0), (9, 0), (2, inf), (inf, 0.1)]


def generated_functions_run_by(call):
    """The body of each, as it is written."""
    found = {}

    def profile(frame, event, _):
        path = frame.f_code.co_filename
        if (
            event == "call"
            and ("generated" in path or path.startswith("<saddlemix"))
            and frame.f_code.co_name[0] != "<"
        ):
            found[path] = frame.f_globals

    sys.setprofile(profile)
    try:
        call()
    finally:
        sys.setprofile(None)
    return [names.get("__source__") or open(names["__file__"], encoding="utf-8").read() for names in found.values()]


@pytest.mark.parametrize(
    ("mixture", "loss", "penalty", "points"),
    [
        (BALANCED, "logistic", "ridge", POINTS),
        (BALANCED, "hinge", "lasso", POINTS),
        (UNEVEN, "Max(0, 1 - z)**2/2", "w**4", POINTS),
        (UNEVEN, "square", "ridge", POINTS[:1]),
        (THREE, "square", "ridge", POINTS),
        (sm.Mixture.orthogonal(3, 0.5), "cross_entropy", "lasso", POINTS),
        (sm.Mixture.dense(np.eye(2, 5), ROOTS @ ROOTS.mT), "logistic", "ridge", POINTS[:1]),
        (sm.Mixture.dense(np.eye(2, 5), [ROOTS[0] @ ROOTS[0].T] * 2), "logistic", "ridge", POINTS[:1]),
    ],
)
def test_the_source_holds_every_module_that_runs(mixture, loss, penalty, points):
    for alpha, lam in points:
        model = sm.Model(mixture, loss, penalty)
        limit = {"alpha": inf} if alpha == inf else {"lam": lam} if lam in (0, inf) else {}
        equations = model.equations(**limit)
        source = (equations.otherwise if alpha == 9 else equations).source()
        compile(source, "source", "exec")
        modules = generated_functions_run_by(lambda: sm.Model(mixture, loss, penalty).solve(alpha, lam))  # noqa: B023
        assert modules or (mixture.weights.size, penalty, lam) == (3, "lasso", inf)
        for module in modules:
            statements = {line for line in module.split('"""')[2].splitlines() if line.startswith("    ")}
            assert statements <= {*source.splitlines()}, (alpha, lam, module.split('"""')[1])


def test_the_source_of_infinite_alpha_holds_no_alpha():
    assert "alpha" not in sm.Model(BALANCED, "hinge").equations(alpha=inf).source()


@pytest.mark.parametrize(
    ("model", "point", "failure", "cause"),
    [
        (sm.Model(BALANCED, "logistic", "Max(0, -w)"), (0.3, 1), "no minimum", "grow without bound"),
        (
            sm.Model(BALANCED, "squared_hinge", "Max(0, Abs(w) - 30)"),
            (0.3, 1),
            "no unique minimum",
            "no unique minimum",
        ),
        (
            sm.Model(sm.Mixture.opposite(1e-4), "logistic"),
            (inf, 1),
            "beyond double precision",
            "beyond double precision",
        ),
    ],
)
def test_a_failure_says_why(model, point, failure, cause):
    with pytest.raises(sm.ConvergenceError, match=cause):
        model.solve(*point)
    assert model.solve([point[0], 40], point[1], on_failure="nan").failure.tolist() == [failure, ""]
