"""Convex functions of several numbers that may have kinks, and their proximal under any quadratic form.

Arrays hold a row for each vector.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.problem.problem import Problem
from saddlemix.witnesses.general.convex import Convex, Proximal, convex_of
from saddlemix.witnesses.general.numerics import SOLVED, minimise_rows

LEAST_SHRINKAGE = 1e-14  # stands for 0, by which the proximal of single weights would divide


@dataclass(frozen=True)
class RowProximal:
    """The minimiser x of Σ a·x²/2 − field·x + c·f(x) for each row."""

    x: Array
    value: Array  # (N,)
    slope: Array
    response: Callable[[], Array]  # ∂x/∂field, (N, n, n)

    @classmethod
    def of_entries(cls, found: Proximal, signs: Array | float = 1.0) -> RowProximal:
        """For a sum of functions of sign·x."""
        return cls(signs * found.x, found.value.sum(1), signs * found.slope, partial(_diagonal, found.x_response))


Prox = Callable[[Array, Array], RowProximal]  # of the field, and of a for each entry


@dataclass(frozen=True)
class Entrywise:
    """Each function, with the entries that it applies to. The methods are those of `Convex`."""

    groups: list[tuple[Convex, Mask]]

    @property
    def is_smooth(self) -> bool:
        return all(function.is_smooth for function, _ in self.groups)

    @property
    def is_piecewise_quadratic(self) -> bool:
        return all(function.is_piecewise_quadratic for function, _ in self.groups)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        value, slope = self._merged(lambda function, own: function.evaluate(own), x)
        return value, slope

    def prox(self, field: Array, a: Array | float, c: Array | float) -> Proximal:
        return Proximal(*self._merged(lambda function, *own: tuple(vars(function.prox(*own)).values()), field, a, c))

    def column(self, number: int) -> Entrywise:
        return Entrywise([(function, mask[:, number]) for function, mask in self.groups])

    def _merged(self, method: Callable[..., tuple[Array, ...]], *arguments: Array | float) -> tuple[Array, ...]:
        if len(self.groups) == 1:
            return method(self.groups[0][0], *arguments)
        arrays = np.broadcast_arrays(*arguments)
        masks = [np.broadcast_to(mask, arrays[0].shape) for _, mask in self.groups]
        found = [method(f, *(x[at] for x in arrays)) for (f, _), at in zip(self.groups, masks, strict=True)]
        merged = np.empty((len(found[0]), *arrays[0].shape))
        for at, values in zip(masks, found, strict=True):
            merged[:, at] = values
        return tuple(merged)


def margin_losses(problem: Problem, signs: Array) -> Entrywise:
    """The losses of the margins sign·h. The entries whose sign is +1 may have their own."""
    functions = [convex_of(part) for loss in problem.losses for part in loss.split()]
    owner = (signs > 0) * (len(functions) - 1)
    return Entrywise([(function, owner == number) for number, function in enumerate(functions)])


@dataclass(frozen=True)
class FeaturePenalty:
    """F(‖w‖) + Σ r(w_l) on the weights of one feature. One of the two may be missing."""

    radial: Convex | None
    single: Convex | None

    @classmethod
    def of(cls, problem: Problem) -> FeaturePenalty:
        if problem.penalty.form != "norm" or problem.outputs == 1:
            return cls(None, convex_of(problem.penalty))
        radial, *single = map(convex_of, problem.penalty.split())
        return cls(radial, single[0] if single else None)

    @property
    def separable(self) -> Convex | None:
        """r, if there is no F."""
        return None if self.radial else self.single

    def evaluate(self, w: Array) -> Array:
        # Rounding may put a norm just past a wall.
        of_norm = self.radial.evaluate(_norm(w)[:, 0] * (1 - 1e-12))[0] if self.radial else 0
        return np.asarray(of_norm + (self.single.evaluate(w)[0].sum(1) if self.single else 0))

    def on_joints(self, w: Array) -> Mask:
        """Which weights lie on a joint, themselves or by their feature's norm."""
        found = np.zeros(w.shape, bool)
        if self.single:
            found |= np.isin(w, self.single.x[self.single.joints])
        if self.radial:
            found |= np.isclose(_norm(w), self.radial.x[self.radial.joints], rtol=1e-12, atol=0).any(1, keepdims=True)
        return found

    def prox(self, field: Array, a: Array | float, c: float) -> RowProximal:
        """With F, `a` is one number for each row.

        F then adds to the curvature a, which becomes a/θ for a shrinkage θ between 0 and 1.
        """
        if self.separable:
            return RowProximal.of_entries(self.separable.prox(field, a, c))
        a = a + np.zeros((len(field), 1))
        single, norm, shrinkage = self._consistent(field, a, c)
        w = np.where(norm.x > 0, single.x if single else shrinkage * field / a, 0)

        def response() -> Array:
            alone = shrinkage * (single.x_response if single else 1 / a + 0 * w)
            direction = w / (_norm(w) + 1e-300)
            pushed, excess = alone * direction, shrinkage - a * norm.x_response
            gain = excess / (shrinkage * norm.x_response + excess * (direction * pushed).sum(1, keepdims=True) + 1e-300)
            return np.asarray(_diagonal(alone) - (gain * pushed)[:, :, None] * pushed[:, None, :])

        value = norm.value[:, 0] + (self.single.evaluate(w)[0].sum(1) if self.single else 0)
        return RowProximal(w, value, (field - a * w) / c, response)

    def _shrunk(self, field: Array, a: Array, c: float, trial: Array) -> tuple[Proximal | None, Proximal, Array]:
        """The proximal of r at a trial shrinkage, that of F on the field that is left, and the shrinkage of that."""
        assert self.radial is not None
        trial = np.maximum(trial, LEAST_SHRINKAGE)
        single = self.single.prox(trial * field, a, trial * c) if self.single else None
        left = _norm(field - c * single.slope if single else field) + 1e-140
        norm = self.radial.prox(left, a, c)
        return single, norm, (a * norm.x / left).clip(0, 1)

    def _consistent(self, field: Array, a: Array, c: float) -> tuple[Proximal | None, Proximal, Array]:
        """At the trial that gives itself back, by secant steps within a bracket. One step finds it if r is a cone."""
        low, high, trial = 0 * a, 1 + 0 * a, 1 + 0 * a
        before = gap_before = 0 * a
        for step in range(80):
            found = self._shrunk(field, a, c, trial)
            gap = found[2] - trial
            low, high = np.where(gap > 0, trial, low), np.where(gap < 0, trial, high)
            is_open = (np.abs(gap) > 1e-14) & (high - low > 1e-15)
            if not (self.single and is_open.any()):
                break
            with np.errstate(all="ignore"):
                secant = trial - gap * (trial - before) / (gap - gap_before) if step else found[2]
            # The root is 0 where F holds the feature there, and bisection would only creep up on it.
            secant = np.where((secant < 0) & (step < 6), 0, secant)
            is_inside = (low <= secant) & (secant <= high) & (step < 12 or step % 2 == 0)
            before, gap_before = trial, gap
            trial = np.where(is_open, np.where(is_inside, secant, (low + high) / 2), trial)
        return found


def coupled_prox(prox: Prox, start: Array, fields: Array, A: Array, units: Array, c: float) -> RowProximal:
    """The minimiser of xᵀAx/2 − field·x + c·f(x), where `prox` knows that for a diagonal A.

    It takes semismooth Newton steps on the forward-backward envelope, which has the same minimum. Step sizes need
    entries of one scale, so each is held times its unit.
    """
    identity, squares = np.eye(len(A)), np.outer(units, units)
    A, fields = A / squares, fields / units
    a = 1.5 * np.linalg.eigvalsh(A)[-1] or 1.0
    scale = np.abs(fields).max() / a + 1e-300

    def newton(x: Array, rows: Indices) -> tuple[Array, Array, Array]:
        gradient = x @ A - fields[rows]
        forward = prox((a * x - gradient) * units, a * units**2)
        move = forward.x * units - x
        envelope = x * (gradient - fields[rows]) / 2 + move * (gradient + a * move / 2)
        residual = np.abs(move).max(1) / (scale + np.abs(x).max(1))
        step, is_open = np.zeros_like(x), residual > SOLVED
        damping = (1e-9 + 0.1 * residual[is_open])[:, None, None]  # A may be singular
        jacobian = identity - (forward.response()[is_open] * squares) @ (a * (1 - damping) * identity - A)
        step[is_open] = np.linalg.solve(jacobian, move[is_open, :, None])[..., 0]
        return envelope.sum(1) + c * forward.value, step, residual

    x = minimise_rows(newton, start * units + np.zeros_like(fields))
    return prox((a * x - x @ A + fields) * units, a * units**2)


def _norm(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("na,na->n", rows, rows)))[:, None]


def _diagonal(rows: Array) -> Array:
    return rows[:, :, None] * np.eye(rows.shape[1])
