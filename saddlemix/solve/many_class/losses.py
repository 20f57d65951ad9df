"""The optimum at a node for any loss of many outputs, from what was derived of it."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.halves import Given
from saddlemix.numerics import cubature
from saddlemix.numerics.proximal import FirstApart, Segment, Separable
from saddlemix.numerics.scores import Derivatives, Smooth, proximal, summed
from saddlemix.numerics.stacks import inverse, solve_at_nodes
from saddlemix.solve.many_class.averages import Average, Field, Nodes, Sampler, smoothed_step
from saddlemix.solve.many_class.pairwise import Pairwise, margins
from saddlemix.solve.many_class.samplers import towards_boundary

_PAIRWISE = ("g", "g g'", "g xi'")
_ONE = np.ones((1, 1, 1))
_RIGID = 1e9  # a curvature, relative to 1/V, that stands for that of a kink


class _Loss(Sampler):
    """On the scores basis·x, with a label at each site."""

    def __init__(self, labels: Indices, basis: Array) -> None:
        self.labels, self.basis, self.dimension = labels, basis, basis.shape[1]
        self.label_first = (labels[:, None] + np.arange(len(basis))) % len(basis)
        self.to_leads = basis[self.label_first[:, 1:]] - basis[labels, None]

    def rule(self, level: int) -> cubature.Rule:
        return cubature.normal_rule(self.dimension, level)

    def turns(self, sites: int, level: int) -> Array:
        return cubature.rotations(sites, self.dimension, level, self.basis[self.labels, :, None])

    @abstractmethod
    def _solved(self, field: Array, v: Array | None, sites: Indices) -> tuple[Array, Array, Array, Callable[[], Array]]:
        """The optimiser, the height and the slope there, and the slope's response. Without `v`, nothing moves."""

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        v = weights.g_weight if weights.g_weight.any() else None
        x, height, g, respond = self._solved(field, v, sites)
        known: list[Array] = []

        def response() -> Array:
            known[:] = known or [respond()]
            return known[0]

        def wrong() -> Array:
            to_leads = self.to_leads[sites]
            pushed = (to_leads @ weights.g_weight) @ response().reshape(len(x), self.dimension, -1)
            moves = weights.root.mT[:, None] @ (to_leads[..., None] - pushed.reshape(*to_leads.shape, -1))
            widths = np.linalg.norm(moves, axis=2) + 1e-8 * np.abs(weights.root).max(axis=(1, 2), keepdims=True)
            return np.asarray(1 - smoothed_step(-(to_leads @ x), blur * widths).prod(axis=1, keepdims=True))

        return {"g": g, "g_response": response, "height": height, "wrong": wrong}


class SmoothLoss(_Loss):
    def __init__(self, labels: Indices, basis: Array, function: Smooth, *, has_tail: bool) -> None:
        super().__init__(labels, basis)
        self.function, self.has_tail, self.targets = function, has_tail, np.eye(len(basis))[labels, :, None]

    def stretch(self, field: Field, sites: Indices) -> Array | None:
        return towards_boundary(self.to_leads[sites], field) if self.has_tail else None

    def _solved(self, field: Array, v: Array | None, sites: Indices) -> tuple[Array, Array, Array, Callable[[], Array]]:
        along = partial(self.function.along, self.basis, self.targets[sites])
        if v is None:
            height, g, hessian = along(field)
            return field, height, g, lambda: hessian
        height, g, hessian = along(x := proximal(along, field, precision := inverse(v)))

        def response() -> Array:
            solved = solve_at_nodes(hessian + precision[..., None], hessian)
            return np.asarray(precision @ solved.reshape(len(x), self.dimension, -1)).reshape(solved.shape)

        return x, height, g, response


class PairwiseSampler(Sampler):
    """Without the entries of V between outputs, its means are over two fields. Nodes add what those change."""

    @abstractmethod
    def pairwise(self) -> Pairwise: ...

    @abstractmethod
    def uncorrected(self) -> Sampler:
        """On the same nodes, for a diagonal V."""

    def corrections(self, field: Field, level: int) -> dict[str, Callable[[], Array]]:
        v, averages = field.g_weight * np.eye(self.dimension), (self.pairwise(), Average(self.uncorrected(), level))
        means = (average(field.mean, field.root, 1, v, _PAIRWISE) for average in averages)
        return {name: partial(np.subtract, *pair) for name, *pair in zip(_PAIRWISE, *means, strict=True)}


class EachOutput(_Loss, PairwiseSampler):
    """A loss of each output's margin, where V couples them. `functions` are the rivals' and the label's."""

    def __init__(self, labels: Indices, size: int, functions: list[Separable]) -> None:
        super().__init__(labels, np.eye(size))
        self.function = FirstApart(functions[0].segments, functions[1]) if functions[1:] else functions[0]
        self.functions, self.to_margins = functions, self.basis[self.label_first] * (2 * np.eye(size, 1) - 1)

    @property
    def has_kink(self) -> bool:
        return any(one.has_kink for one in self.functions)

    def pairwise(self) -> Pairwise:
        return Pairwise(partial(margins, self.labels, [(self.functions * 2)[:2]] * self.dimension))

    def uncorrected(self) -> Sampler:
        return _Apart(self.labels, self.dimension, self.functions)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        def response() -> Array:
            """Only a Jacobian needs it. Nodes would miss the narrow band on a kink, so there V is made wider."""
            deviations = np.linalg.norm(weights.root, axis=-1, keepdims=True)
            slope = np.abs(nodes["g"]).mean(axis=(1, 2), keepdims=True) + 1e-300
            least = np.maximum(blur * deviations / slope - weights.g_weight, 0) * self.basis
            return self._solved(field, weights.g_weight + least, sites)[3]()

        nodes = super().optimum(field, weights, sites, blur)
        return nodes | {"g_response": response} if self.has_kink else nodes

    def _solved(self, field: Array, v: Array | None, sites: Indices) -> tuple[Array, Array, Array, Callable[[], Array]]:
        turn = self.to_margins[sites]
        z = centre = turn @ field
        if v is not None:
            z = self._margins(centre, precision := inverse(v := turn @ v @ turn.mT))
        local = self.function.near(z)
        g = local.slope if v is None else np.where(local.free, local.slope, precision @ (centre - z))

        def response() -> Array:
            """(H⁻¹ + V)⁻¹, for a Hessian H that may be 0 or infinite."""
            rigid = 0 if v is None else _RIGID / np.einsum("caa->ca", v)[..., None]
            root = np.sqrt(np.where(local.free, local.curvature, rigid))
            moved = root[:, :, None] * turn[..., None]
            if v is not None:
                matrix = root[:, :, None] * v[..., None] * root[:, None] + np.eye(self.dimension)[..., None]
                moved = solve_at_nodes(matrix, moved)
            return np.asarray(
                (turn.mT @ (root[:, :, None] * moved).reshape(len(z), self.dimension, -1)).reshape(moved.shape)
            )

        return turn.mT @ z, self.function.value(z), turn.mT @ g, response

    def _margins(self, centre: Array, precision: Array) -> Array:
        return self.function.coupled(precision @ centre, precision, _ONE, start=centre)


class _Apart(EachOutput):
    """For a diagonal V."""

    def corrections(self, field: Field, level: int) -> dict[str, Callable[[], Array]]:
        return {}

    def _margins(self, centre: Array, precision: Array) -> Array:
        a = np.einsum("caa->ca", precision)[..., None]
        parts = ((0, slice(1)), (1, slice(1, None)))
        return np.hstack([self.function.of_entry(n).scalar((a * centre)[:, at], a[:, at], _ONE) for n, at in parts])


@dataclass(frozen=True)
class SmoothMargins:
    """As a `ScoresModule`, the sum over the outputs of one analytic function of each margin."""

    segment: Segment
    IS_ANALYTIC = True

    def derivatives(self, h: Any, y: Any, size: int, params: Given) -> Derivatives:
        slope, curvature = self.segment.slopes(z := (2 * y - 1) * h)
        return Derivatives(summed(self.segment.value(z)), (2 * y - 1) * slope, curvature, ())


class Exchangeable(Sampler):
    """A sampler on the outputs that sum to zero, for fields that have all outputs and weights that are numbers."""

    def __init__(self, inner: Sampler, basis: Array, special: int) -> None:
        self.inner, self.basis, self.special, self.dimension = inner, basis, special, inner.dimension

    def rule(self, level: int) -> cubature.Rule:
        return cubature.exchangeable_rule(self.dimension + 1, self.special, level)

    def stretch(self, field: Field, sites: Indices) -> Array | None:
        return self.inner.stretch(self._seen(field), sites)

    def optimum(self, field: Array, weights: Field, sites: Indices, blur: float) -> Nodes:
        basis = self.basis
        nodes = self.inner.optimum(basis.T @ field, self._seen(weights), sites, blur)

        def on_all(response: Callable[[], Array]) -> Array:
            rows = basis @ response().reshape(len(field), self.dimension, -1)
            return np.asarray(basis @ rows.reshape(len(field), len(basis), self.dimension, -1))

        vectors = {name: basis @ nodes[name] for name in nodes.keys() & {"x", "g"}}
        responses = {name: partial(on_all, value) for name, value in nodes.items() if name.endswith("_response")}
        return nodes | vectors | responses | {"e": np.eye(len(basis), 1)[None] - 1 / len(basis)}

    def _seen(self, field: Field) -> Field:
        """A loss's V is a matrix, and so is a penalty's curvature. Its λ stays a number."""
        identity, mean = np.eye(self.dimension), self.basis.T @ (field.mean + np.zeros((len(self.basis), 1)))
        g_weight = field.g_weight * identity if self.special else field.g_weight
        return Field(mean, field.root * identity, field.x_weight * identity, g_weight)
