"""The means that generated modules ask for, where each output has a proximal of its own. They are over two fields."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.numerics.pairs import Hermite, Proximal, on_panels
from saddlemix.numerics.proximal import Separable


def margins(
    labels: Indices, losses: Sequence[Sequence[Separable]], output: int, mean: Array, *others: Array
) -> list[tuple[Indices, Proximal, int]]:
    """The sites at which an output is a rival's, and those at which it is the label's, with the sign of its margin."""
    sides = ((np.flatnonzero((labels == output) == own), losses[output][own], 2 * own - 1) for own in (0, 1))
    return [
        (at, Proximal(f, sign * mean[:, at], *(a[:, at] for a in others)), sign) for at, f, sign in sides if at.size
    ]


class Pairwise:
    """As `Average`, for weights that are diagonal. Only the fields' correlations may change from call to call."""

    def __init__(self, proximals: Callable[..., list[tuple[Indices, Proximal, int]]]) -> None:
        self.proximals, self.series = proximals, dict[str, Hermite]()

    def __call__(self, mean: Any, root: Array, x_weight: Any, g_weight: Any, requests: Sequence[str]) -> list[Array]:
        covariance, name = root @ root, requests[0][0]
        deviations = np.sqrt(np.einsum("nkaa->nka", covariance)) + 1e-150
        if name not in self.series:
            weights = (np.einsum("...aa->...a", w * np.eye(root.shape[-1])).clip(1e-150) for w in (x_weight, g_weight))
            centres = (mean + 0 * root[..., :1])[..., 0]
            self.series[name] = self._expanded(name, *np.broadcast_arrays(centres, deviations, *weights))
        series = self.series[name]
        response = diagonal(series.term(1) / deviations)
        means = {
            name: series.term(0)[..., None],
            f"{name} {name}'": series.products(correlation_of(covariance)),
            f"{name} xi'": response @ root,
            f"{name}_response": response,
        }
        # The observables are each output's own, so they are not worked out again.
        return [means.get(request, np.nan * root[..., :1, :1]) for request in requests]

    def _expanded(self, name: str, *setting: Array) -> Hermite:
        rules, values = [], []
        for output in range(setting[0].shape[-1]):
            parts = [
                (at, one, sign, on_panels(one.edges()))
                for at, one, sign in self.proximals(output, *(a[..., output, None] for a in setting))
            ]
            xi, weight, value = np.zeros((3, *setting[0].shape[:2], max(rule[0].shape[-1] for *_, rule in parts)))
            for at, one, sign, (nodes, weights) in parts:
                used = np.s_[:, at, : nodes.shape[-1]]
                xi[used], weight[used], value[used] = sign * nodes, weights, sign * one.at(nodes)[name == "g"]
            rules.append((xi, weight))
            values.append(value)
        return Hermite(rules, values)


def diagonal(rows: Array) -> Array:
    return np.where(np.eye(rows.shape[-1], dtype=bool), rows[..., None], 0)


def outer(rows: Any) -> Array:
    return np.asarray(rows[..., None] * rows[..., None, :])


def correlation_of(covariance: Array) -> Array:
    """An output that does not vary has none."""
    sizes, identity = (
        outer(np.sqrt(np.einsum("...aa->...a", covariance).clip(0))),
        np.eye(covariance.shape[-1], dtype=bool),
    )
    return np.where(identity, 1, np.where(sizes == 0, 0, covariance / sizes)).clip(-1, 1)
