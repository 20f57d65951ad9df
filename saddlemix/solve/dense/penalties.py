"""The penalty half on dense covariances, for any number of outputs: exact for a ridge, and sampled otherwise."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from saddlemix.arrays import Array
from saddlemix.generated import dense_penalty_convex, dense_penalty_ridge
from saddlemix.halves import Given
from saddlemix.numerics.norms import Grouped, grouped
from saddlemix.numerics.proximal import Separable, flat
from saddlemix.numerics.stacks import inverse, root_change, shifted, spectral, symmetric
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import DenseMoments
from saddlemix.solve.dense.bases import where_noisy
from saddlemix.solve.dense.operations import OPERATIONS, as_sites, resolvent
from saddlemix.solve.lookup import pieces, weight_function
from saddlemix.solve.many_class import samplers
from saddlemix.solve.many_class.averages import Field
from saddlemix.solve.many_class.modules import simplest_penalty
from saddlemix.solve.many_class.saddle import measurable
from saddlemix.solve.reduction import Reduction
from saddlemix.system.memory import require_memory

ENTRIES = 2**14  # of the field, over the samples of one replicate
_LEAST_PAIRS = 16
_MOST_SWEEPS = 5000
_SWEEP_TOLERANCE = 1e-7
_RELAXATION = 1.7
_UNEVEN = 10  # a ratio of two outputs' curvatures, up to which one step size serves both


class Penalty(Protocol):
    data: Given  # the moments and the operations

    def equations(self, given: Given, before: Given | None = None) -> Given:
        """The order parameters and observables, and the weights' response, mean and spread, for a Jacobian.

        `before` is a result from which only m̂ has changed since.
        """

    def mean_response(self, answer: Given, pushes: Array) -> Array:
        """The change in m for each of these changes in m̂, at a result of `equations`."""
        change: Array = dense_penalty_ridge.mean_response({**answer, **self.data, "dm_hat": pushes})["dm"]
        return change

    def changes(self, given: Given) -> Given:
        """The differentials of m, Q and V, from the last result of `equations` and those of the conjugates."""
        return dense_penalty_ridge.changes({**given, **self.data})


def free_energy(penalty: Penalty, given: Given) -> Array:
    """The penalty term's share, from the order parameters, their conjugates and `Psi_penalty`."""
    energy: Array = dense_penalty_convex.energy({**given, **penalty.data})["free_energy"]
    return energy


def ridge_strength(formula: Formula) -> float | None:
    """c if the penalty is c·w²/2, which it may be with c = 0 in a limit."""
    formula = simplest_penalty(formula)
    if formula.name == "ridge":
        return float(formula.variant != "free")
    first, *others = pieces(formula).segments  # a quadratic in the norm is one in each weight
    if others or formula.parts or not first.straight or np.isfinite([first.lower, first.upper]).any():
        return None
    slope, curvature = first.slopes(0.0)
    return None if slope or first.value(0.0) else float(curvature)


def penalty_function(formula: Formula) -> Separable:
    """Of any variant."""
    penalty = simplest_penalty(formula)
    return Separable(flat()) if (penalty.name, penalty.variant) == ("ridge", "free") else weight_function(penalty)


def _proximal(function: Separable) -> Callable[[Array, Array, Array], Array]:
    """With a step size for each weight.

    That of a norm's term follows that of the single weights' terms, if those scale with the weights.
    """
    if not isinstance(function, Grouped):
        return function.scalar
    scales = all(
        straight and not slopes(0.0)[1] and {lower, upper} <= {-np.inf, 0, np.inf}
        for lower, upper, _, _, _, slopes, straight in function.segments
    )
    rest = grouped(function.norm, None) if scales else function

    def proximal(field: Array, a: Array, lam: Array) -> Array:
        field = a * function.singles.scalar(field, a, lam) if scales and function.has_singles else field
        if (a == a[:, :1]).all():
            return rest.scalar(field, a[:, :1], lam)
        return rest.solved(field, a * np.eye(a.shape[1]), lam)[0]

    return proximal


def _data(reduction: Reduction) -> Given:
    return {**OPERATIONS, **reduction.coordinates, "d": reduction.coordinates["Sigma"].shape[-1]}


class Ridge(Penalty):
    def __init__(self, reduction: Reduction, strength: float, d: int | None = None) -> None:
        """`d` counts the coordinates that the reduction has left out too."""
        self.data, self.strength = {**_data(reduction), **({"d": d} if d else {})}, strength

    def equations(self, given: Given, before: Given | None = None) -> Given:
        inputs = {**given, **self.data, "lam": self.strength * given["lam"]}
        large = before or dense_penalty_ridge.response(inputs)
        return {**large, **dense_penalty_ridge.equations({**large, **inputs})}


class Sampled(Penalty):
    """Any penalty at one point, on a fixed sample of the field. The loss sees the outputs in `basis` alone.

    The field's square root needs standardised features, so the weights are held times each one's deviation.
    """

    def __init__(self, reduction: Reduction, formula: Formula, basis: Array, entries: int, seed: int) -> None:
        mu, Sigma = (reduction.coordinates[name] for name in ("mu", "Sigma"))
        units = DenseMoments(mu[..., 0], Sigma).features.deviations[:, None]
        self.data = _data(replace(reduction, coordinates={"mu": mu / units, "Sigma": Sigma / (units * units.T)}))
        self.penalty = samplers.penalty_sampler(penalty_function(formula), basis)
        self.units = np.tile(units, (len(basis), 1))
        self.basis, d = basis, self.data["d"]
        size = basis.shape[1] * d
        # Opposite pairs, and an exact covariance where there are enough of them, take out most of the noise.
        pairs = max(entries // (2 * size), _LEAST_PAIRS)
        left, _, right = np.linalg.svd(np.random.default_rng(seed).normal(size=(size, pairs)), full_matrices=False)
        half = left @ right * np.sqrt(max(size, pairs))
        self.xi = np.hstack([half, -half])
        # Each call starts from the weights and slopes of the last. `own` has the weights in the penalty's units.
        self.weights, self.own, self.slopes = np.zeros((3, len(basis) * d, 2 * pairs))
        self.step_size, self.stiffness = 0.3, np.zeros((size, 1))

    def equations(self, given: Given, before: Given | None = None) -> Given:
        inputs = {**measurable(given), **self.data, "average": self._average}
        found = dense_penalty_convex.equations(inputs)
        # For the Jacobian, a ridge stands in under which each weight alone is as stiff as it is on average.
        stand_in = dense_penalty_ridge.response(inputs | {"lam": self.stiffness})
        mean = self._seen(self.weights).mean(axis=1)[None, None, :, None]
        return {**found, **stand_in, "penalty_optimum": mean, "V": _without_negative_part(found["V"])}

    def _average(self, mean: Array, root: Array, a: Array, lam: Array, requests: Sequence[str]) -> list[Array]:
        field, count = mean[0, 0] + root[0, 0] @ self.xi, self.xi.shape[1]
        weights = self._minimisers(field, a[0, 0], lam.item())
        x, observed = self._seen(weights), self.penalty.observed(self.own.reshape(len(self.basis), -1)[None])
        means = {
            "x": x.mean(axis=1, keepdims=True),
            # By Stein's lemma, since a sample's own response jumps whenever a weight leaves a kink.
            "x_response": 2 * root_change(root[0, 0], symmetric(x @ self.xi.T)) / count,
            "x x'": x @ x.T / count,
            "tr x' g": np.vdot(x, field - a[0, 0] @ x) / (lam.item() * count),
            "height": observed["height"].sum() / count,
            "nonzero": observed["nonzero"].mean(),
        }
        return [np.atleast_2d(means[request])[None, None] for request in requests]

    def _minimisers(self, field: Array, a: Array, lam: float) -> Array:
        """The weights that minimise xᵀax/2 − field·x + λ·r, by ADMM: all samples then share one inverse."""
        function, d, units = self.penalty.function, self.data["d"], self.units
        field, matrix = self._spread(field), self._spread(self._spread(a).T)
        scale, proximal = self._scale(matrix), _proximal(function)
        weights, force, step_size = self.weights, lam * self.slopes, 0.0
        for sweep in range(_MOST_SWEEPS):
            if step_size != self.step_size:
                step_size, step = self.step_size, self.step_size * scale
                solver = resolvent(matrix[None, None], step)[0, 0]
            free, before = solver @ (field - force + step * weights), weights
            pull = step * (_RELAXATION * free + (1 - _RELAXATION) * weights) + force
            own = self._applied(proximal, pull * units, step * units**2, lam)
            weights = own * units
            force = pull - step * weights
            if sweep % 10 != 9:
                continue
            size, gap, drift = (np.linalg.norm(np.sqrt(scale) * v) for v in (weights, free - weights, weights - before))
            if not np.isfinite(size):
                break
            if max(gap, drift) <= _SWEEP_TOLERANCE * size + 1e-14 * np.linalg.norm(field / np.sqrt(scale)):
                self.weights, self.own, self.slopes = weights, own, force / lam
                share = self._applied(function.stiffness, own, scale * units**2, lam).reshape(len(self.basis), d, -1)
                held = np.tile(share.mean(axis=(0, 2)), self.basis.shape[1]).clip(1e-6)
                self.stiffness = (np.maximum(a.diagonal(), scale.min()) * held / (1 - held + 1e-100))[:, None]
                return weights
            if sweep % 50 == 49 and not 0.2 * drift < gap < 5 * drift:
                self.step_size = float(np.clip(step_size * (2 if gap > drift else 0.5), 1e-6, 1e3))
        return np.full_like(field, np.nan)

    def _scale(self, matrix: Array) -> Array:
        scale: Array = np.maximum(matrix.diagonal(), 1e-12 * matrix.diagonal().max())[:, None]
        rows = self.by_feature(scale)
        if isinstance(self.penalty.function, Grouped) and (rows < _UNEVEN * rows.min(axis=1, keepdims=True)).all():
            return np.tile(rows.mean(axis=1), (len(self.basis), 1))  # its proximal is then far quicker
        return scale

    def by_feature(self, columns: Array) -> Array:
        """As an array (feature, output, sample)."""
        return columns.reshape(len(self.basis), self.data["d"], -1).swapaxes(0, 1)

    def _applied(self, method: Callable[[Array, Array, Array], Array], x: Array, a: Array, lam: float) -> Array:
        rows, steps = self.by_feature(x), self.by_feature(a)
        return method(rows, steps, np.full((1, 1, 1), lam)).swapaxes(0, 1).reshape(x.shape)

    def _spread(self, columns: Array) -> Array:
        """From the outputs that the loss sees to all of them."""
        return np.asarray((self.basis @ columns.reshape(self.basis.shape[1], -1)).reshape(-1, columns.shape[1]))

    def _seen(self, columns: Array) -> Array:
        return np.asarray((self.basis.T @ columns.reshape(len(self.basis), -1)).reshape(-1, columns.shape[1]))


class Differentiable(Sampled):
    """With the weights' last digits and each sample's own response, which Newton's method needs at a threshold."""

    def changes(self, given: Given) -> Given:
        def responded(pushes: Array) -> Array:
            by_sample = self.responses @ pushes[:, 0, 0].T
            return np.asarray(by_sample.T[:, None, None])

        sample = {"x": self.x, "xi": self.xi, "responded": responded}
        return dense_penalty_convex.changes({**given, **self.data, **sample})

    def _minimisers(self, field: Array, a: Array, lam: float) -> Array:
        """One Newton step on x = prox(field − (a − D)·x), where D is the diagonal of a."""
        weights, outputs, d = super()._minimisers(field, a, lam), len(self.basis), self.data["d"]
        (size, count), matrix, identity = weights.shape, self._spread(self._spread(a).T), np.eye(outputs)
        require_memory(32 * count * size**2, f"A constraint on {size:,} weights at lam=0", "Use a small positive lam.")
        units, diagonal = self.units[:d, :, None], self._scale(matrix)
        others = matrix - np.diagflat(diagonal)
        pull, steps = (self.by_feature(part) for part in (self._spread(field) - others @ weights, diagonal))
        setting = Field(0 * pull, pull, steps * units**2 * identity, np.full((1, 1, 1), lam))
        nodes = samplers.penalty_sampler(self.penalty.function, identity).optimum(
            pull * units, setting, np.arange(d), 0
        )
        alone: Array = np.zeros((count, outputs, d, outputs, d))
        np.einsum("naibi->iabn", alone)[...] = nodes["x_response"]() * units[..., None] ** 2
        alone, gap = alone.reshape(count, size, size), (nodes["w"] * units).swapaxes(0, 1).reshape(size, -1) - weights
        feedback, seen = inverse(shifted(alone @ others, 1.0)), self._seen(np.eye(size))
        self.responses = seen @ feedback @ alone @ seen.T
        self.x = self._seen(weights := weights + (feedback @ gap.T[..., None])[..., 0].T)
        return np.asarray(weights)


class _Apart(Sampled):
    """Outputs that V̂ does not couple, each with a penalty of its own. Only their weights are of use."""

    def __init__(self, reduction: Reduction, penalties: Sequence[Formula]) -> None:
        super().__init__(reduction, penalties[0], np.eye(len(penalties)), 2 * ENTRIES, 0)
        entries = self.xi.size // len(penalties)
        self.parts = [Sampled(reduction, penalty, np.eye(1), entries, 0) for penalty in penalties]

    def _minimisers(self, field: Array, a: Array, lam: float) -> Array:
        blocks = zip(self.parts, np.split(np.arange(len(a)), len(self.parts)), strict=True)
        return np.vstack([part._minimisers(field[rows], a[np.ix_(rows, rows)], lam) for part, rows in blocks])


def of_outputs(reduction: Reduction, penalties: Sequence[Formula], strengths: Array) -> Callable[[Given], Given]:
    """The half at one point, for outputs that each have their own variant of a penalty, and their own λ."""
    is_ridge = all(penalty.name == "ridge" for penalty in penalties)
    d = reduction.coordinates["Sigma"].shape[-1]
    half = Ridge(where_noisy(reduction), 1.0, d) if is_ridge else _Apart(reduction, penalties)
    lam = strengths.repeat(half.data["Sigma"].shape[-1])[:, None] if is_ridge else np.array(strengths.max() or 1)

    def equations(given: Given) -> Given:
        # V̂ is diagonal. Where W vanishes, rounding gives it either sign.
        conjugates = {
            "m_hat": as_sites(given["m_hat"]),
            "Q_hat": given["Q_hat"],
            "V_hat": np.abs(given["V_hat"]),
        }
        return {"new_Q": half.equations(conjugates | {"lam": lam})["Q"]}

    return equations


def _without_negative_part(V: Array) -> Array:
    """Noise can push a small response below 0."""
    return spectral(lambda values: np.maximum(values, 0), V)
