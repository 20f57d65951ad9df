"""The ridge on dense covariances, on series."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saddlemix.analysis.instances import Instance, Lift
from saddlemix.analysis.jets import Jets
from saddlemix.analysis.matrices.stacks import Stacks, bilinear, entries, inverse, joined, on_series, shifted
from saddlemix.analysis.mixtures import Inputs, mixture_instance, unknowns_of
from saddlemix.arrays import Array
from saddlemix.generated import dense_jacobian, dense_penalty_convex, dense_penalty_ridge
from saddlemix.halves import Given, Linearised
from saddlemix.numerics.laurent import Laurent
from saddlemix.problem.moments import DenseMoments, diagonal_part
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense import operations
from saddlemix.solve.dense.bases import dense_reduction, principal, used_share
from saddlemix.solve.dense.half import DenseHalf
from saddlemix.solve.dense.operations import as_sites
from saddlemix.solve.dense.penalties import ridge_strength
from saddlemix.solve.scalar.polish import Precise
from saddlemix.solve.scalar.saddle import Side
from saddlemix.specialise.printer import Printer

_OPERATIONS = {
    **{name: bilinear(getattr(operations, name)) for name in ("combined", "contracted", "inner", "dots")},
    "resolvent": lambda matrix, shift: inverse(shifted(matrix, shift)),
    "congruent": lambda outer, middle: outer @ middle @ outer,
    "probed": lambda covariances, response: (covariances, covariances @ response),
    "pair_traces": lambda probed, matrix: probed[1].paired(probed[0] @ matrix, _pair_traces),
}


def _pair_traces(left: Array, right: Array) -> Array:
    return np.tensordot(left[0], right[0], ([1, 2], [2, 1]))[None, None]


@dataclass(frozen=True)
class DenseRidge:
    """The moments in the bases of some `Inputs`, without the directions that get no weight."""

    mu: Array
    Sigma: Array
    d: int
    strength: float
    used: float

    @classmethod
    def of(cls, problem: Problem, inputs: Inputs) -> DenseRidge:
        moments = problem.mixture.moments
        assert isinstance(moments, DenseMoments)
        turned = principal(moments, problem.fit_bias)
        full = turned.covariances if isinstance(turned, DenseMoments) else np.array([*map(np.diag, turned.variances)])
        mu, Sigma = turned.means[inputs.means[0], :, None], full[sorted(set(inputs.leaders))]
        strength = ridge_strength(problem.penalty) or 0.0
        return cls(mu, Sigma, moments.means.shape[1], strength, used_share(moments, problem.fit_bias))

    def half(self, jets: Jets, values: Given) -> DenseSeriesHalf:
        mu = jets.lifted(self.mu) * values.get("signal", 1) ** 0.5
        data = {"mu": mu, "Sigma": jets.lifted(self.Sigma) * values.get("variance_factor", 1), "d": self.d}
        return DenseSeriesHalf(jets, data | _OPERATIONS | {"lam": self.strength * values["lam"]}, self.used)


class DenseSeriesHalf:
    """As a module for many outputs."""

    def __init__(self, jets: Jets, data: Given, used: float) -> None:
        self.jets, self.data, self.used = jets, data, jets.lifted(np.full((1, 1, 1, 1), used))
        self.ridge, self.convex, self.slopes = (
            on_series(module, jets) for module in (dense_penalty_ridge, dense_penalty_convex, dense_jacobian)
        )

    def solved(self, given: Given) -> dict[str, Any]:
        """With a site for each mean."""
        inputs = {**given, **self.data}
        inputs |= self.ridge.response(inputs)
        return {**inputs, **self.ridge.equations(inputs)}

    def observables(self, found: Given) -> dict[str, Laurent]:
        return {**self.convex.energy(found), "nonzero_fraction": self.used}

    def equations(self, given: Given) -> Given:
        found = self.solved({**given, "m_hat": given["m_hat"].mapped(as_sites)})
        new = {"new_m": found["m"].mapped(as_sites), "new_Q": found["Q"], "new_V": found["V"]}
        return new | self.observables(found)


def dense_inputs(problem: Problem) -> tuple[Problem, list[int]]:
    """A diagonal problem with the same loss half, and the cluster whose covariance each is a multiple of."""
    moments = problem.mixture.moments
    assert isinstance(moments, DenseMoments)
    loadings = dense_reduction(moments).C
    return problem.on(diagonal_part(moments)), loadings.argmax(axis=0)[loadings.argmax(axis=1)].tolist()


class _OneOutput:
    """A `DenseSeriesHalf` as a module whose arrays hold series of numbers."""

    VARIABLES, RESULTS, POSITIVE, EXACT = DenseHalf.VARIABLES, DenseHalf.RESULTS, DenseHalf.POSITIVE, True
    AXES: Mapping[str, str] = {}
    tails = faint = None

    def __init__(self, half: DenseSeriesHalf) -> None:
        self.half = half

    def equations(self, given: Given, params: Given, level: int) -> Linearised:
        found = self._solved(given)
        blocks, sizes = self.half.slopes.jacobian(found), [len(given[name]) for name in self.VARIABLES]
        rows = [
            [self._numbers(blocks[f"d{r}_d{v}"], (high, wide)) for v, wide in zip(self.VARIABLES, sizes, strict=True)]
            for r, high in zip(self.RESULTS, sizes, strict=True)
        ]
        values = [self._numbers(found[name], (size, 1)) for name, size in zip(self.RESULTS, sizes, strict=True)]
        return Linearised(np.vstack(values), np.block(rows)[..., None])

    def observables(self, given: Given, params: Given, level: int) -> Given:
        return {name: self._numbers(v, (1,)) for name, v in self.half.observables(self._solved(given)).items()}

    def site_observables(self, given: Given, params: Given, level: int) -> Given:
        return {}

    def _solved(self, given: Given) -> Given:
        return self.half.solved({name: self._stack(given[name]) for name in self.VARIABLES})

    def _stack(self, array: Any) -> Laurent:
        return self.half.jets.one * joined(array[None, ..., None])

    def _numbers(self, stack: Any, shape: tuple[int, ...]) -> Any:
        return entries(stack).reshape(shape) if isinstance(stack, Laurent) else np.full(shape, stack, dtype=object)


@dataclass(frozen=True)
class DenseInstance(Instance):
    """That of the covariances' diagonals, with another penalty half."""

    ridge: DenseRidge | None = None
    solve: Any = None  # from the values of some quantities to `Results`

    def roots(self, values: Mapping[str, Array]) -> Array:
        found: Results = self.solve(values)
        return np.column_stack([unknowns_of(self, found.taken(row)) for row in np.arange(len(found.alpha))[:, None]])

    def precise(self, values: Given, lift: Lift, library: Given, printer: Printer) -> Precise:
        assert self.ridge is not None
        half = self.ridge.half(Jets(Stacks(values["lam"].ring.reach)), values)
        return replace(super().precise(values, lift, library, printer), penalty=Side(_OneOutput(half), {}))

    @property
    def site_letters(self) -> list[str]:
        return [super().site_letters[0], ""]

    @property
    def has_digits(self) -> bool:
        return False


def dense_instance(problem: Problem, point: Mapping[str, float], solve: Any) -> DenseInstance:
    plain, leaders = dense_inputs(problem)
    instance = mixture_instance(plain, point, leaders=leaders)
    ridge = DenseRidge.of(problem, Inputs(plain, [], 1.0, leaders))
    return DenseInstance(instance.case, instance.point, instance.arrays, instance.named, ridge=ridge, solve=solve)
