"""The equations at α = ∞. By the rescaling `derive.limits.POPULATION`, V and Q̂ drop out, and α is a mere factor."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from saddlemix.arrays import Array
from saddlemix.halves import Given, HalfModule, Linearised, Tails
from saddlemix.results.results import Results
from saddlemix.solve.scalar.saddle import Saddle, Side

# It stands for 0, which the closed forms of a kink divide by. Its square is still a float.
VANISHED = 1e-140
_MANY = 1e22  # an α


def from_many_samples(solve: Callable[[Array], Results]) -> Results:
    """α = ∞ for a solver that samples: it measures responses through the fields' noise, so it cannot drop V and Q̂."""
    found = solve(np.full(1, _MANY))
    # On classes that hardly overlap, even so many samples are too few: one of them still moves the weights.
    found.blank_out(np.flatnonzero(np.abs(found.V).max() > 1e-9))
    return replace(found, alpha=np.full(1, np.inf), V=_MANY * found.V)


class PopulationSaddle(Saddle):
    def __init__(self, loss: Side, penalty: Side, sizes: Mapping[str, int | None], data: Given) -> None:
        super().__init__(loss, penalty, sizes, {**data, "alpha": np.ones(len(data["alpha"]))})
        self.loss = loss._replace(module=_Without(loss.module, "V", self.unknowns.rows["V"]))
        self.penalty = penalty._replace(module=_Without(penalty.module, "Q_hat", self.conjugates.rows["Q_hat"]))

    def _force(self, given: Given) -> Array:
        """Where classes hardly overlap, rare samples bear all the force, and its mean square overstates it."""
        others = np.abs(given["m_hat"]).sum(axis=0) + given["V_hat"].sum(axis=0)
        force: Array = np.minimum(super()._force(given), 1e3 * others)
        return force


class _Without:
    """A `HalfModule` in which the variable `name`, in these `columns` of the Jacobian, is 0."""

    def __init__(self, module: HalfModule, name: str, columns: slice | int) -> None:
        self.module, self.name, self.columns = module, name, columns
        self.VARIABLES, self.RESULTS, self.POSITIVE = module.VARIABLES, module.RESULTS, module.POSITIVE
        self.AXES, self.EXACT = module.AXES, module.EXACT

    def equations(self, given: Given, params: Given, level: int) -> Linearised:
        values, jacobian = self.module.equations(self._held(given), params, level)
        jacobian = jacobian.copy()
        jacobian[:, self.columns] = 0
        return Linearised(values, jacobian)

    def observables(self, given: Given, params: Given, level: int) -> Given:
        return self.module.observables(self._held(given), params, level)

    def site_observables(self, given: Given, params: Given, level: int) -> Given:
        return self.module.site_observables(self._held(given), params, level)

    @property
    def tails(self) -> Callable[[Given, Given, int], Tails] | None:
        tails = self.module.tails
        return tails and (lambda given, params, level: tails(self._held(given), params, level))

    def _held(self, given: Given) -> Given:
        return {**given, self.name: np.full_like(given[self.name], VANISHED)}
