"""What every solver returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import FAILURES, Failure
from saddlemix.problem.problem import Problem

TRAINING = ("train_error", "train_loss", "free_energy", "nonzero_fraction")
OBSERVABLES = ("test_error", *TRAINING)
SCALARS = (
    *OBSERVABLES,
    "balanced_error",
    "auc",
    "calibration_error",
    "true_positive_rate",
    "false_positive_rate",
    "lam",
)
_RESULTS = (*OBSERVABLES, "converged", "m", "Q", "V", "bias", "class_errors", "accuracy", "roots", "reason", "level")
_NO_ROOTS = np.empty(0, dtype=object)


def failure_names(converged: Mask, reason: Indices) -> NDArray[np.str_]:
    return cast(
        NDArray[np.str_], np.where(converged, "", np.array([FAILURES[failure][0] for failure in Failure])[reason])[()]
    )


@dataclass(frozen=True, eq=False)
class Root:
    """A point of a flat, finite solution."""

    solution: Results
    point: int


@dataclass(frozen=True, eq=False, repr=False)
class Results:
    """Arrays over points, which a solver fills in. `saddlemix.Solution` describes them."""

    alpha: Array
    lam: Array
    test_error: Array
    train_error: Array
    train_loss: Array
    free_energy: Array
    nonzero_fraction: Array
    converged: Mask
    m: Array
    Q: Array
    V: Array
    bias: Array
    class_errors: Array
    classes: tuple[Any, ...]
    reason: Indices  # the `Failure` of each point that did not converge
    level: Indices  # of the quadrature that each point needed
    # The estimated error from sampling or a coarse quadrature. It is 0 where that is below 1e-9.
    accuracy: Array = field(default_factory=lambda: np.zeros(0))
    swept: Mapping[str, Array] = field(default_factory=dict)  # the values of what a sweep varied, by name
    problem: Problem | None = None
    # The `Root` of each point that was solved as another problem: a limit's finite stand-in, or on centred means.
    roots: NDArray[np.object_] = field(default_factory=lambda: _NO_ROOTS)

    def __post_init__(self) -> None:
        if not self.accuracy.size:
            object.__setattr__(self, "accuracy", np.zeros(np.shape(self.alpha)))
        if self.roots is _NO_ROOTS:
            object.__setattr__(self, "roots", np.empty(np.shape(self.alpha), dtype=object))

    @property
    def quantities(self) -> dict[str, Array]:
        """All that may vary from point to point."""
        return {"alpha": self.alpha, **self.swept, "lam": self.lam}

    @property
    def failure(self) -> NDArray[np.str_]:
        """Why each point has no result, or "" where it has one."""
        return failure_names(self.converged, self.reason)

    @classmethod
    def blank(cls, problem: Problem, alpha: Array, lam: Array) -> Self:
        """Flat arrays in which no point has converged yet, for a solver to `fill`."""
        count, (clusters, outputs), classes = len(alpha), problem.targets.shape, problem.mixture.classes
        axes: dict[str, tuple[int, ...]] = dict.fromkeys(OBSERVABLES, ())
        axes |= {"m": (clusters, outputs), "bias": (outputs,), "class_errors": (len(classes),)}
        axes |= dict.fromkeys("QV", (clusters, outputs, outputs))
        arrays: dict[str, Any] = {name: np.empty((count, *shape)) for name, shape in axes.items()}
        for array in arrays.values():
            array.fill(np.nan)  # twice as quick as `full`, which a single point notices
        return cls(
            alpha,
            lam,
            converged=np.zeros(count, dtype=bool),
            classes=tuple(classes.tolist()),
            reason=np.zeros(count, dtype=np.intp),
            level=np.zeros(count, dtype=np.intp),
            problem=problem,
            **arrays,
        )

    def fill(self, points: Indices, values: Mapping[str, Array]) -> None:
        """Record the observables of points that converged."""
        self.converged[points] = True
        for name, value in values.items():
            getattr(self, name)[points] = value

    def absorb(self, points: Indices, other: Results) -> None:
        """Record another flat solution at these points, keeping this one's α and λ."""
        for name in _RESULTS:
            getattr(self, name)[points] = getattr(other, name)

    def blank_out(self, points: Indices, reason: Failure = Failure.NO_CONVERGENCE) -> None:
        blanks = {
            "converged": False,
            "roots": None,
            "level": 0,
            "reason": np.where(self.converged, reason, self.reason)[points],
        }
        for name in _RESULTS:
            getattr(self, name)[points] = blanks.get(name, np.nan)

    def taken(self, points: Indices) -> Self:
        """Some of the points of a flat solution."""
        arrays = {name: getattr(self, name)[points] for name in ("alpha", "lam", *_RESULTS)}
        return replace(self, swept={name: values[points] for name, values in self.swept.items()}, **arrays)

    def with_roots(self) -> Self:
        """A flat solution that keeps a copy of itself, for the measures, before it is changed into the user's."""
        kept = self.taken(np.arange(len(self.alpha)))
        roots = [root or Root(kept, point) for point, root in enumerate(self.roots)]
        return replace(self, roots=np.array(roots, dtype=object))

    def reshaped(self, shape: tuple[int, ...]) -> Self:
        return self.of(self, shape)

    @classmethod
    def of(cls, found: Results, shape: tuple[int, ...]) -> Self:
        """The same points, arranged in `shape`."""
        arrays, old = {name: np.asarray(getattr(found, name)) for name in ("alpha", "lam", *_RESULTS)}, found.alpha.ndim
        parts: dict[str, Any] = {name: array.reshape(shape + array.shape[old:])[()] for name, array in arrays.items()}
        swept = {name: np.reshape(value, shape)[()] for name, value in found.swept.items()}
        return cls(classes=found.classes, swept=swept, problem=found.problem, **parts)


@dataclass(frozen=True, eq=False, repr=False)
class Adjacent(Results):
    """As a solver's start: results so close by that one Newton step, on their quadrature, is as good as a solve."""

    @classmethod
    def of(cls, found: Results, shape: tuple[int, ...]) -> Self:
        """A narrower kind of start stays what it is."""
        return super(Adjacent, type(found) if isinstance(found, cls) else cls).of(found, shape)


@dataclass(frozen=True, eq=False, repr=False)
class AdjacentScores(Adjacent):
    """The same, where the means over the training set and the weights are not wanted, and may be left NaN."""
