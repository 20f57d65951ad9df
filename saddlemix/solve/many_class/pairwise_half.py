"""The loss half for a loss of each output, where the penalty couples the outputs."""

from dataclasses import dataclass

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given
from saddlemix.solve.many_class.losses import PairwiseSampler
from saddlemix.solve.many_class.saddle import GeneratedHalf, new_values

_STEP = 1e-4  # in a chart's units
_MOST_ROWS = 2000  # outputs at sites, in one batch of differences


@dataclass(frozen=True)
class PairwiseHalf(GeneratedHalf):
    """Nodes miss narrow bends, so its differentials are differences of the exact means for a diagonal V.

    Only those along the other entries of V come from nodes. The values, and so the root, are the module's own.
    """

    def linearised(self, given: Given, level: int) -> Given:
        across = given["dV"] * (1 - np.eye(outputs := given["V"].shape[-1]))
        still = {f"d{name}": 0 * given[f"d{name}"] for name in "mQb"}
        found = super().linearised({**given, **still, "dV": across}, level)
        places = {name: np.insert(given[f"d{name}"], 0, 0, axis=0) * _STEP + given[name] for name in "mQVb"}
        lead = places["Q"].shape[:2]
        rows = {
            name: np.broadcast_to(stack, (*lead, *stack.shape[-3:])).reshape(-1, *stack.shape[-3:])
            for name, stack in (places | {"alpha": given["alpha"]}).items()
        }
        size = max(_MOST_ROWS // (self.sites * outputs), 1)
        batches = [
            self._apart({name: stack[start : start + size] for name, stack in rows.items()})
            for start in range(0, len(rows["Q"]), size)
        ]

        def change(name: str) -> Array:
            values = np.concatenate([batch[name] for batch in batches])
            values = values.reshape(*lead, *values.shape[1:])
            return np.asarray(found[f"d{name}"] + (values[1:] - values[0]) / _STEP)

        return {**found, **{f"d{name}": change(name) for name in batches[0]}}

    def _apart(self, given: Given) -> Given:
        assert isinstance(self.sampler, PairwiseSampler)
        return new_values(self.module.equations({**self.data, **given, "average": self.sampler.pairwise()}))
