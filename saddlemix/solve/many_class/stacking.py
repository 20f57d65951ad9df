"""Matrix order parameters as one vector of unknowns, and the chart in which Newton's method moves them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.halves import Given
from saddlemix.numerics.stacks import eigen, shifted, spectral, total, trace

# Q may be singular, so the logarithm is that of Q plus this share of its trace. No root moves.
PADDING = 1e-6
_WIDTHS = 10  # the deviations in a large move of scores that lie on a kink
_LEAST_RATIO = 1e-12  # of a new Q or V to the old one


class Stack(NamedTuple):
    """A `positive` one is stored as upper triangles. A `bias` has no conjugate, and a `held` one is 0."""

    name: str
    shape: tuple[int, int, int]
    space: Literal["signed", "positive", "bias", "held"]

    @property
    def size(self) -> int:
        sites, rows, columns = self.shape
        return {"positive": sites * rows * (rows + 1) // 2, "held": 0}.get(self.space, sites * rows * columns)


@dataclass(frozen=True)
class Stacking:
    """The first positive stack is a variance, and sets the scale of the signed ones. There is one bias at most."""

    stacks: tuple[Stack, ...]
    has_kinks: bool = False  # on which each output's scores may lie, with a spread of their own

    @classmethod
    def of_mixture(cls, outputs: int, means: int, covariances: int, bias: bool) -> Stacking:
        positive = (Stack(name, (covariances, outputs, outputs), "positive") for name in "QV")
        return cls(
            (
                Stack("m", (1, outputs, means), "signed"),
                *positive,
                Stack("b", (1, outputs, 1), "bias" if bias else "held"),
            )
        )

    def names(self, *spaces: str) -> list[str]:
        return [stack.name for stack in self.stacks if stack.space in spaces]

    @cached_property
    def places(self) -> dict[str, slice]:
        ends = pairwise(accumulate((stack.size for stack in self.stacks), initial=0))
        return {stack.name: slice(*pair) for stack, pair in zip(self.stacks, ends, strict=True)}

    @cached_property
    def size(self) -> int:
        return sum(stack.size for stack in self.stacks)

    @cached_property
    def outputs(self) -> int:
        return max(stack.shape[1] for stack in self.stacks)

    @cached_property
    def bias(self) -> str | None:
        return next(iter(self.names("bias")), None)

    @cached_property
    def variance(self) -> str:
        return self.names("positive")[0]

    def split(self, flat: Array) -> dict[str, Array]:
        lead, parts = flat.shape[:-1], {}
        for name, shape, space in self.stacks:
            part = flat[..., self.places[name]]
            if space == "positive":
                parts[name] = part.reshape(*lead, shape[0], -1)[..., _triangle(shape[1])[1]]
            else:
                parts[name] = np.zeros((*lead, *shape)) if space == "held" else part.reshape(*lead, *shape)
        return parts

    def joined(self, parts: Given) -> Array:
        moving = [stack for stack in self.stacks if stack.size]
        lead = parts[self.variance].shape[:-3]
        pieces = [
            parts[name][..., *_triangle(shape[1])[0]] if space == "positive" else parts[name]
            for name, shape, space in moving
        ]
        return np.concatenate([piece.reshape(*lead, -1) for piece in pieces], axis=-1)

    def cold_start(self, count: int) -> Array:
        zeros = self.split(np.zeros((count, self.size)))
        return self.joined(zeros | {name: shifted(zeros[name], 1.0) for name in self.names("positive")})


class Chart:
    """Coordinates around the unknowns, in which a step of 1 is a large one. Positive stacks move in logarithms."""

    def __init__(self, layout: Stacking, unknowns: Array) -> None:
        self.layout, self.at = layout, layout.split(unknowns)
        self.spectra = {name: eigen(_padded(self.at[name])) for name in layout.names("positive")}
        self.roots = {name: (axes * np.sqrt(values)) @ axes.mT for name, (values, axes) in self.spectra.items()}
        self.spread, self.signed = spread_of(self.at[layout.variance]), layout.names("signed")
        self.units = {
            name: self.spread + np.abs(self.at[name]).max(axis=(-2, -1), keepdims=True) for name in self.signed
        }
        self.units |= dict.fromkeys(layout.names("bias", "held"), 1 + self.spread)
        if layout.has_kinks:
            widths = _WIDTHS * np.sqrt(np.einsum("...aa->...a", total(self.at[layout.variance])))[..., None]
            self.units = {name: np.minimum(unit, widths) for name, unit in self.units.items()}

    def changes(self, steps: Array) -> Given:
        """The differentials of the unknowns."""
        parts = self.layout.split(steps)
        changes = {f"d{name}": unit * parts[name] for name, unit in self.units.items()}
        return changes | {f"d{name}": _unpadded(root @ parts[name] @ root) for name, root in self.roots.items()}

    def moved(self, step: Array) -> Array:
        parts = self.layout.split(step)
        new = {name: _unpadded(root @ spectral(np.exp, parts[name]) @ root) for name, root in self.roots.items()}
        # Signed unknowns move in proportion to the spread, which is exact when everything only rescales.
        growth = np.log(spread_of(new[self.layout.variance]) / self.spread) + 1e-300
        new |= {
            name: self.at[name] + parts[name] * unit * np.expm1(growth) / growth for name, unit in self.units.items()
        }
        return self.layout.joined(new)

    def towards(self, new: Given) -> tuple[dict[str, Array], Callable[[Given], dict[str, Array]]]:
        """The step to new order parameters, and its differential, which is exact where the step is 0."""
        step, whiteners = {name: (new[name] - self.at[name]) / self.units[name] for name in self.signed}, {}
        for name, (values, axes) in self.spectra.items():
            # Along the old axes, a nearly singular direction's rounding stays out of the others.
            whitener: Array = (axes / np.sqrt(values)).mT
            ratios, turn = eigen(whitener @ _padded(new[name]) @ whitener.mT)
            greatest: Array = np.maximum(ratios[..., -1:], 1e-250)
            ratios, vectors = np.maximum(ratios, _LEAST_RATIO * greatest), axes @ turn
            step[name] = (vectors * np.log(ratios)) @ vectors.mT
            whiteners[name] = (vectors / np.sqrt(ratios)) @ turn.mT @ whitener

        def change(moved: Given) -> dict[str, Array]:
            matrices = {name: side @ _padded(moved[f"d{name}"]) @ side.mT for name, side in whiteners.items()}
            return matrices | {name: moved[f"d{name}"] / self.units[name] for name in self.signed}

        return step, change


def spread_of(Q: Array) -> Array:
    return np.asarray(np.sqrt(total(trace(Q)) / Q.shape[-1]))


def _padded(stack: Array) -> Array:
    return shifted(stack, PADDING * trace(stack))


def _unpadded(stack: Array) -> Array:
    return shifted(stack, -PADDING * trace(stack) / (1 + PADDING * stack.shape[-1]))


@cache
def _triangle(size: int) -> tuple[tuple[Indices, Indices], Indices]:
    """The rows and columns of an upper triangle, and the place in it of each entry of a symmetric matrix."""
    rows, columns = np.triu_indices(size)
    places = np.zeros((size, size), dtype=np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return (rows, columns), places
