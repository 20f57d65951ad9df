"""What a forecast will cost."""

import logging

from joblib import cpu_count

from saddlemix.data.dataset import Dataset
from saddlemix.data.estimation import MOST_CLUSTERS
from saddlemix.solve.dense.backend import bytes_needed
from saddlemix.system.memory import memory_limit

_LEAST_SHARED = 300  # features × classes, below which starting workers takes longer than the work
_TRIALS = 8  # of the ridge, in a search
_LONG = 300  # seconds
# Seconds of one core for a point: for each cubed row of the large matrices, and for each squared output.
_ONE_OUTPUT, _MANY_OUTPUTS, _QUADRATURE = 3e-9, 2.4e-10, 0.1


def useful_workers(d: int, classes: int) -> int:
    """One for short work, and otherwise as many as have a core and fit in memory."""
    if d * classes < _LEAST_SHARED:
        return 1
    room = memory_limit() // bytes_needed(max(MOST_CLUSTERS, classes), d, classes - 1)
    return int(max(min(cpu_count(), room), 1))


def announce(data: Dataset, sizes: int, searching: bool) -> None:
    """Say at once if it will take long."""
    d, outputs = data.features.shape[1], len(data.classes) - 1
    point = (_ONE_OUTPUT if outputs == 1 else _MANY_OUTPUTS) * (outputs * d) ** 3 + _QUADRATURE * outputs**2
    if (total := point * sizes * (_TRIALS if searching else 1)) < _LONG:
        return
    fixed = f"A fixed ridge (--C or --lam) takes {_duration(point * sizes)}. " * searching
    logging.getLogger("saddlemix").warning(
        f"This forecast of {outputs + 1} classes in {d:,} dimensions will take roughly {_duration(total)} of one core. "
        f"{fixed}The time is in proportion to the number of sizes (--samples), and falls steeply with fewer classes or "
        "features, such as the leading principal components."
    )


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:,.0f} hours" if seconds > 5400 else f"{max(seconds / 60, 1):.0f} min"
