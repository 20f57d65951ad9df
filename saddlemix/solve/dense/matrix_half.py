"""A dense penalty as the `MatrixHalf` that `MatrixSaddle` joins to a loss with many outputs."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given
from saddlemix.solve.dense.operations import as_sites
from saddlemix.solve.dense.penalties import Penalty, Ridge, free_energy
from saddlemix.solve.many_class.saddle import measurable

_CONJUGATES = ("m_hat", "Q_hat", "V_hat")
_BATCH_VALUES = 2**20  # in the large matrices of the points that are taken together


@dataclass(frozen=True)
class DenseMatrixHalf:
    penalty: Penalty
    strengths: Array | None = None  # a λ for each output. Those are in different units, so they share no free energy.
    finest_level: int = 0

    @property
    def sites(self) -> int:
        return len(self.penalty.data["Sigma"])

    def cost(self, level: int) -> int:
        return self.sites

    def equations(self, given: Given, level: int) -> Given:
        def evaluated(own: Given) -> Given:
            found = self.penalty.equations(own)
            numbers = {
                "free_energy": free_energy(self.penalty, {**found, **own}) if self.strengths is None else 0,
                "nonzero_fraction": found["nonzero_fraction"],
            }
            results = {"new_m": as_sites(found["m"]), "new_Q": found["Q"], "new_V": found["V"]}
            return results | {name: value + 0 * own["m"][:, :1, :1] for name, value in numbers.items()}

        return self._in_batches(evaluated, given, "m", "Q", "V")

    def linearised(self, given: Given, level: int) -> Given:
        def evaluated(own: Given) -> Given:
            found = self.penalty.equations(own)
            found = {**found, **self.penalty.changes({**own, **found})}
            return {name: _turned(name, found[name]) for name in ("m", "Q", "V", "dm", "dQ", "dV")}

        return self._in_batches(evaluated, given, *(f"d{name}" for name in _CONJUGATES))

    def _in_batches(self, method: Callable[[Given], Given], given: Given, *others: str) -> Given:
        given = measurable(given)
        inputs = {name: _turned(name, given[name]) for name in ("lam", *_CONJUGATES, *others)}
        (points, _, outputs, _), d = given["V_hat"].shape, self.penalty.data["Sigma"].shape[-1]
        if self.strengths is not None:
            inputs["lam"] = np.tile(self.strengths.repeat(d)[:, None], (points, 1, 1, 1))
        step = max(_BATCH_VALUES // (outputs * d) ** 2, 1) if isinstance(self.penalty, Ridge) else 1
        parts = [
            method({name: value[..., start : start + step, :, :, :] for name, value in inputs.items()})
            for start in range(0, points, step)
        ]
        return {name: np.concatenate([part[name] for part in parts], axis=-4) for name in parts[0]}


def _turned(name: str, value: Array) -> Array:
    return as_sites(value) if name in ("m", "dm", "m_hat", "dm_hat") else value
