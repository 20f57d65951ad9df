"""What a generated module offers."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from saddlemix.arrays import Array, Indices

# Arrays by name. Each has an axis for each of its indices, and a last one (maybe of length 1) for the points.
Given = Mapping[str, Any]


class Linearised(NamedTuple):
    values: Array  # (result, point), with the entries of RESULTS in order
    jacobian: Array  # (result, variable, point)


class Tails(NamedTuple):
    """A condition Σ_sites weight·Σ_segments exp(log_mass)·slope = 0, term by term."""

    weight: Any
    log_masses: tuple[Any, ...]
    slopes: tuple[Any, ...]  # the mean slope on each segment
    linear: tuple[bool, ...]  # whether that slope is constant


class Faint(NamedTuple):
    """What some segments add to each result, in a unit that may have underflowed long ago.

    They are those on which a loss is not linear, or on which a penalty is linear without end.
    """

    log_unit: Array
    results: Given


class HalfModule(Protocol):
    """Half of the saddle-point equations: those of the loss term, or those of the penalty term."""

    VARIABLES: tuple[str, ...]
    RESULTS: tuple[str, ...]  # the other half's variables, then the conditions that must vanish
    POSITIVE: tuple[str, ...]
    AXES: Mapping[str, str]  # the letters of each array's indices
    EXACT: bool  # whether it is free of quadrature, so that `level` changes nothing

    @property
    def tails(self) -> Callable[[Given, Given, int], Tails] | None:
        """Present where the function has a linear piece, on which a condition can be flat."""

    @property
    def faint(self) -> Callable[[Given, Given, int], Faint] | None:
        """Likewise. Stored modules of the formats 1 and 2 lack it."""

    def equations(self, given: Given, params: Given, level: int) -> Linearised: ...

    def observables(self, given: Given, params: Given, level: int) -> Given: ...

    def site_observables(self, given: Given, params: Given, level: int) -> Given: ...


def at_points(given: Given, points: Indices) -> dict[str, Any]:
    return {name: value if value.shape[-1] == 1 else value[..., points] for name, value in given.items()}
