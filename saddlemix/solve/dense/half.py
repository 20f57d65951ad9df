"""A dense penalty as the `HalfModule` that `Saddle` joins to a loss with one output."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from saddlemix.arrays import Array
from saddlemix.generated.dense_jacobian import jacobian
from saddlemix.halves import Given, Linearised, at_points
from saddlemix.solve.dense.operations import probed
from saddlemix.solve.dense.penalties import Penalty, free_energy

_LINEAR = 2e-6  # the relative change within which the last evaluation is extended along its Jacobian
_STALE = 0.02  # and beyond which a sketched Jacobian is formed again
_PATIENCE = 10  # evaluations at one point, after each of which the sketch doubles


@dataclass(frozen=True)
class _Evaluation:
    given: Given  # λ and the conjugates, as stacks
    conjugates: Array  # (conjugate, point)
    values: Array
    jacobian: Array
    observables: Given


class DenseHalf:
    """Its values are exact. With `probes`, the traces in its Jacobian are sketched, at a small cost in steps."""

    VARIABLES: tuple[str, ...] = ("m_hat", "Q_hat", "V_hat")
    RESULTS: tuple[str, ...] = ("m", "Q", "V")
    POSITIVE: tuple[str, ...] = ()
    EXACT = True
    tails = faint = None

    def __init__(self, penalty: Penalty, probes: int | None = None) -> None:
        self.penalty, self.probes, self.evaluations = penalty, probes, 0
        self.AXES: Mapping[str, str] = dict(zip((*self.VARIABLES, *self.RESULTS), "iggigg", strict=True))
        means, covariances = (len(penalty.data[name]) for name in ("mu", "Sigma"))
        self.rows = slice(means), slice(means, means + covariances), slice(means + covariances, None)
        self.last: _Evaluation | None = None

    def begin_point(self) -> None:
        self.evaluations = 0

    def equations(self, given: Given, params: Given, level: int) -> Linearised:
        near = self._near(given)
        values = near.values + np.einsum("abn,bn->an", near.jacobian, self._conjugates(given) - near.conjugates)
        return Linearised(values, near.jacobian)

    def observables(self, given: Given, params: Given, level: int) -> Given:
        # The free energy is stationary, so conjugates that are this close are as good as the root's own.
        near = self._near(given)
        found = {**near.given, **near.observables, **{name: _stack(given[name]) for name in self.RESULTS}}
        return {
            "free_energy": free_energy(self.penalty, found).ravel(),
            "nonzero_fraction": np.ravel(found["nonzero_fraction"]),
        }

    def site_observables(self, given: Given, params: Given, level: int) -> Given:
        return {}

    def _conjugates(self, given: Given) -> Array:
        return np.vstack([given[name] for name in self.VARIABLES])

    def _near(self, given: Given) -> _Evaluation:
        conjugates, lam = self._conjugates(given), _stack(given["lam"][None])
        last, distance = self.last, np.inf
        if last is not None and last.conjugates.shape == conjugates.shape and np.array_equal(last.given["lam"], lam):
            distance = self._distance(last, conjugates - last.conjugates)
            if distance < _LINEAR:
                return last
        stacks = {name: _stack(given[name]) for name in self.VARIABLES} | {"lam": lam}
        found = self.penalty.equations(stacks)
        self.evaluations += 1
        if last is not None and self.probes and distance < _STALE and self.evaluations <= _PATIENCE:
            matrix = last.jacobian
        else:
            matrix = self._jacobian({**stacks, **found}, conjugates.shape)
        values = np.vstack([found[name][..., 0, 0].T for name in self.RESULTS])
        observables = {name: found[name] for name in ("Psi_penalty", "nonzero_fraction")}
        self.last = _Evaluation(stacks, conjugates, values, matrix, observables)
        return self.last

    def _distance(self, last: _Evaluation, change: Array) -> float:
        means, variances, _ = self.rows
        units = np.abs(last.values)
        units[means] += np.sqrt(last.values[variances].mean(axis=0))
        effects = np.einsum("abn,bn->an", last.jacobian, change) / units
        return float(np.abs(np.vstack([effects, (change / last.conjugates)[variances.start :]])).max())

    def _jacobian(self, found: Given, shape: tuple[int, ...]) -> Array:
        d, probes = self.penalty.data["d"], None
        if self.probes and (count := self.probes << min(max(self.evaluations - _PATIENCE, 0), 20)) < d:
            probes = np.random.default_rng(0).choice([-1.0, 1.0], (d, count)) / np.sqrt(count)
        blocks = jacobian({**found, **self.penalty.data, "probed": partial(probed, probes=probes)})
        matrix = np.empty((shape[1], 1, shape[0], shape[0]))
        for result, rows in zip(self.RESULTS, self.rows, strict=True):
            for variable, columns in zip(self.VARIABLES, self.rows, strict=True):
                matrix[..., rows, columns] = blocks[f"d{result}_d{variable}"]
        return matrix[:, 0].transpose(1, 2, 0)


class SampledHalf(DenseHalf):
    """For a `Differentiable` sample, which takes one point at a time."""

    def equations(self, given: Given, params: Given, level: int) -> Linearised:
        inputs = {name: given[name] for name in ("lam", *self.VARIABLES)}
        order = np.argsort(given["lam"], kind="stable")  # points that all but coincide then share an evaluation
        parts = [DenseHalf.equations(self, at_points(inputs, point), params, level) for point in order[:, None]]
        return Linearised(*(np.concatenate(part, axis=-1)[..., order.argsort()] for part in zip(*parts, strict=True)))

    def _jacobian(self, found: Given, shape: tuple[int, ...]) -> Array:
        directions = np.eye(shape[0])[:, None, :, None, None]
        moves = {f"d{name}": directions[:, :, rows] for name, rows in zip(self.VARIABLES, self.rows, strict=True)}
        changes = self.penalty.changes({**found, **moves})
        return np.vstack([changes[f"d{name}"][:, 0, :, 0, 0].T for name in self.RESULTS])[..., None]


def _stack(values: Array) -> Array:
    return values.T[..., None, None]
