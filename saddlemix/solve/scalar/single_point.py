"""One point of a small problem, where floats are quicker than arrays. It runs the code of `Saddle`, unrolled."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from saddlemix.arrays import Indices
from saddlemix.halves import Given, HalfModule
from saddlemix.numerics.unrolling import Program, unrolled
from saddlemix.solve.scalar.saddle import PARAMETER, Saddle, Side

_MOST_NUMBERS = 60  # in the data. Beyond that, unrolling costs more than 20 solves save.

Stage = Callable[..., Given]


def is_single_point(loss: Side, penalty: Side, data: Given) -> bool:
    """Only generated closed forms can be unrolled, and the penalty's is needed at every stage."""
    return (
        len(data["alpha"]) == 1
        and all(isinstance(side.module, ModuleType) for side in (loss, penalty))
        and penalty.module.EXACT
        and sum(value.size for value in data.values()) <= _MOST_NUMBERS
    )


class SinglePointSaddle(Saddle):
    def __init__(self, loss: Side, penalty: Side, sizes: Mapping[str, int | None], data: Given) -> None:
        params = {PARAMETER + name: np.array([value]) for name, value in {**loss.params, **penalty.params}.items()}
        super().__init__(loss, penalty, sizes, params | dict(data))
        self._system: tuple[Any, Any, Any] = loss.module, penalty.module, tuple(sizes.items())
        self._programs: dict[Stage, Program] = {}

    def data_at(self, points: Indices) -> dict[str, Any]:
        return dict(self.data)

    def run(self, stage: Stage, given: dict[str, Any], level: int, **arrays: Any) -> Given:
        one_start = arrays["old"].shape[1] == 1
        if not (one_start and (self.loss.module.EXACT or stage is Saddle.joined)):
            return super().run(stage, given, level, **arrays)
        inputs = given | arrays
        if stage not in self._programs:
            shapes = tuple((name, getattr(value, "shape", (1,))) for name, value in inputs.items())
            self._programs[stage] = _program(stage, *self._system, shapes, tuple(arrays))
        return self._programs[stage](inputs) or super().run(stage, given, level, **arrays)


@lru_cache(maxsize=256)
def _program(
    stage: Stage,
    loss: HalfModule,
    penalty: HalfModule,
    sizes: tuple[tuple[str, int | None], ...],
    shapes: tuple[tuple[str, tuple[int, ...]], ...],
    keywords: tuple[str, ...],
) -> Program:
    params = dict.fromkeys(name.removeprefix(PARAMETER) for name, _ in shapes if name.startswith(PARAMETER))
    system = Saddle(Side(loss, params), Side(penalty, params), dict(sizes), {})
    return unrolled(lambda given: stage(system, given, 0, **{name: given.pop(name) for name in keywords}), dict(shapes))
