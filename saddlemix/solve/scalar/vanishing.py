"""The bias where W vanishes as λ → ∞, for the generated loss `TANGENT` and a free energy of any kind.

It is the best constant's, which sets the tangent's slopes, plus a part that vanishes with W. See
`saddlemix.derive.vanishing`. Arrays have a row for each site of the loss term, and a column for each point.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from saddlemix.arrays import Array, Indices, Mask
from saddlemix.errors import InputError
from saddlemix.halves import Given
from saddlemix.numerics.bisection import first_true
from saddlemix.numerics.proximal import Separable
from saddlemix.numerics.quadrature import Field
from saddlemix.problem.formula import BEND, Formula
from saddlemix.solve.lookup import half_module, pieces

_BALANCED = 1e-14  # a sum, relative to its terms: weights such as 0.1 + 0.4 and 0.5 are meant to balance
_STEEPEST = 1e30  # a slope that no margin can pass, for that of a wall
_BEND_LEVEL = 4  # of a quadrature


@dataclass(frozen=True)
class BestConstant:
    """The bias that minimises Σ weight·loss(lever·bias), in which site k has the loss `losses[which[k]]`."""

    losses: Sequence[Formula]
    which: Indices
    weight: Array
    lever: Array  # 0 without a bias

    @cached_property
    def bias(self) -> Array:
        """Where several are least, the middle one, or 0 if that lies between them."""
        if not self.lever.any():
            return np.zeros(self.lever.shape[1])

        def is_past(bias: Array) -> Mask:
            """The first half of the columns asks for the least minimiser, and the other for the greatest."""
            lever, weight, side = (
                np.tile(self.lever, 2),
                np.tile(self.weight, 2),
                np.repeat([1, -1], bias.shape[1] // 2),
            )
            left, right = self._slopes(lever[:, None] * bias)
            terms = (weight * lever)[:, None] * np.where((lever * side > 0)[:, None], right, left)
            total, rounding = (
                np.nansum(terms, axis=0),
                _BALANCED * np.abs(np.nan_to_num(terms, posinf=0, neginf=0)).sum(axis=0),
            )
            return np.asarray(np.where(side > 0, total + rounding >= 0, total - rounding > 0))

        with np.errstate(all="ignore"):  # far trials overflow, and keep their sign
            lower, upper = first_true(is_past, 2 * self.lever.shape[1]).reshape(2, -1)
        bias = np.where(np.abs(upper) < 1e29, np.where(np.abs(lower) < 1e29, (lower + upper) / 2, upper), lower)
        return np.where((np.abs(bias) < 1e-300) | ((lower < -1e-300) & (upper > 1e-300)), 0, bias)

    @cached_property
    def outputs(self) -> Array:
        """Each site's, on a knot wherever only rounding parts them."""
        outputs = self.lever * self.bias
        for function in self._functions:
            for knot in {end for segment in function.segments for end in segment[:2] if np.isfinite(end)}:
                outputs = np.where(np.abs(outputs - knot) <= _BALANCED * abs(knot), knot, outputs)
        return outputs

    @property
    def heights(self) -> Array:
        with np.errstate(all="ignore"):
            return self._by_site([function.value(self.outputs[:, None])[:, 0] for function in self._functions])

    @cached_property
    def tangent(self) -> dict[str, Array]:
        """The parameters of `TANGENT`."""
        left, right = self._slopes(self.outputs)
        if (np.isinf(left) & (left == right)).any():
            raise InputError("lam=inf needs a loss that some constant output keeps finite. Use a large finite lam.")
        return {"left": np.maximum(left, -_STEEPEST), "right": np.minimum(right, _STEEPEST)}

    @property
    def has_kink(self) -> Mask:
        """Where the leading order fixes the bias's vanishing part."""
        kinked: Mask = ((self.tangent["left"] < self.tangent["right"]) & (self.lever != 0)).any(axis=0)
        return kinked

    @property
    def is_flat(self) -> Mask:
        """Where every output lies within a linear piece, so that only the tails that leave it fix the bias."""
        flat: Mask = np.isfinite(self._linear_ends).any(axis=0).all(axis=0) & self.lever.any(axis=0) & ~self.has_kink
        return flat

    @property
    def is_bent(self) -> Mask:
        """Where the best constant is 0, so that the vanishing part counts, and only the next order fixes it."""
        bent: Mask = (self.bias == 0) & self.lever.any(axis=0) & ~self.is_flat & ~self.has_kink
        return bent

    def biases(self, sites: Given) -> tuple[Array, Array]:
        """The best constant, and the vanishing part in the unit of W, from `with_sites` at a bias of 0.

        The latter is left at 0 where it changes nothing, or where there is a kink.
        """
        margin, spread, _ = np.broadcast_arrays(sites["site_margin"], sites["site_spread"], self.lever)
        constant, part = self.bias + 0 * margin[0], 0 * margin[0]
        if (flat := self.is_flat).any():
            constant, part = np.where(flat, self._between_tails(margin, spread), [constant, part])
        if self.is_bent.any():
            part = np.where(self.is_bent, self._at_bend(margin, spread), part)
        return constant, part

    @cached_property
    def bend(self) -> Formula:
        """How the losses leave their tangents at 0, to the leading power."""
        degrees, *sides = np.array([_bend(*pair) for pair in zip(self.losses, self._functions, strict=True)]).T
        left, right = ((side * (degrees == degrees.min()))[self.which, None] for side in sides)
        definition = str(BEND.definition).replace("**2", f"**{degrees.min():.17g}")
        return replace(BEND, definition=definition, params={"left": left, "right": right})

    def _at_bend(self, margin: Array, spread: Array) -> Array:
        module = half_module(replace(self.bend, params=BEND.params), "blocks")
        given = {"site_weight": self.weight, "site_lever": self.lever, "site_margin": margin, "site_spread": spread}
        size = np.sqrt(spread.max(axis=0)) + np.abs(margin).max(axis=0)
        scaled = given | {
            "site_margin": margin / size,
            "site_spread": spread / size**2,
        }  # a power has no scale of its own

        def condition(bias: Array) -> tuple[Array, Array]:
            values, jacobian = module.equations(scaled | {"b": bias}, self.bend.params, _BEND_LEVEL)
            return values[0], jacobian[0, 0]

        tolerance = 1e-14 * condition(0 * size)[1]
        return np.asarray(size * Field(condition, 0.0, 1.0).invert(0 * size, -1e3, 1e3, 0.0, tolerance))

    def _between_tails(self, margin: Array, spread: Array) -> Array:
        """The nearest end of a linear piece is as many deviations above the bias as the nearest one below it."""
        ends, shifts = np.sort(self._linear_ends / self.lever, axis=0), -margin / self.lever
        deviations = np.sqrt(spread) / np.abs(self.lever)

        def weighted(above: Array, below: Array) -> Array:
            """For each site above, along the first axis, and each one below."""
            return np.asarray(
                (above[:, None] * deviations + below * deviations[:, None]) / (deviations[:, None] + deviations)
            )

        constants, parts = weighted(ends[1], ends[0]), weighted(shifts, shifts)
        constants = np.where(np.isinf(ends[1])[:, None], np.inf, np.where(np.abs(constants) < 1e-12, 0, constants))
        constant = constants.max(axis=1).min(axis=0)
        part = np.where(constants == 0, parts, np.copysign(np.inf, constants)).max(axis=1).min(axis=0)
        return np.array([constant, np.where(constant == 0, part, 0)])

    @cached_property
    def _functions(self) -> list[Separable]:
        return [pieces(loss) for loss in self.losses]

    @cached_property
    def _linear_ends(self) -> Array:
        """Those of the linear piece that each output lies within, or NaN."""
        ends = np.full((2, *self.outputs.shape), np.nan)
        for number, function in enumerate(self._functions):
            for segment in (one for one in function.segments if one.straight and not one.slopes(0.0)[1]):
                inside = (
                    (self.which == number)[:, None] & (segment.lower < self.outputs) & (self.outputs < segment.upper)
                )
                ends[:, inside] = [[segment.lower], [segment.upper]]
        return ends

    def _slopes(self, outputs: Array) -> list[Array]:
        with np.errstate(all="ignore"):  # each piece is evaluated everywhere
            return [self._by_site([function.slope(outputs, side) for function in self._functions]) for side in (-1, 1)]

    def _by_site(self, by_loss: Sequence[Array]) -> Array:
        return np.array(by_loss)[self.which, np.arange(len(self.which))]


def _bend(loss: Formula, function: Separable) -> tuple[float, float, float]:
    """The degree of the leading power, which is infinite if there is none, and its coefficients."""
    beside = [next(one for one in function.segments if one.lower < at < one.upper) for at in (-1e-300, 1e-300)]
    with np.errstate(all="ignore"):
        left, right = (float(segment.slopes(np.float64(0))[1]) / 2 for segment in beside)
    if all(0 < side < np.inf or segment.straight for side, segment in zip((left, right), beside, strict=True)):
        return 2 if left or right else np.inf, left, right
    from saddlemix.specialise.reading import bend_at_zero

    return bend_at_zero(loss)
