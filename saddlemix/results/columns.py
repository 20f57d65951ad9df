"""A solution's quantities as named columns, for tables and plots."""

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import unknown_name
from saddlemix.results.results import SCALARS, Results

ORDER_PARAMETERS = ("m", "Q", "V", "bias")


def columns_of(solution: Results, name: str) -> dict[str, Array]:
    """A flat column for an observable or for one entry, such as `m[0]`, or one for each entry of an order parameter."""
    if name in SCALARS:
        return {name: np.ravel(getattr(solution, name))}
    classes = {f"class_error[{label}]": number for number, label in enumerate(solution.classes)}
    if name in classes:
        return {name: np.ravel(solution.class_errors[..., classes[name]])}
    whole = str(name).partition("[")[0]
    if whole not in ORDER_PARAMETERS:
        raise unknown_name("observable", name, [*SCALARS, *ORDER_PARAMETERS, *[*classes][:3]])
    entries = _entries(solution, whole)
    if name != whole and name not in entries:
        raise unknown_name("entry", name, list(entries)[:20])
    return entries if name == whole else {name: entries[name]}


def _entries(solution: Results, name: str) -> dict[str, Array]:
    """Clusters go by number. Outputs, if there are several, go by the label of their class."""
    array = getattr(solution, name)
    array = array.reshape(-1, *array.shape[np.ndim(solution.alpha) :])
    outputs = [f"[{label}]" for label in solution.classes] if array.shape[-1] > 1 else [""]
    axes = [outputs] * (array.ndim - 1)
    if name != "bias":
        axes[0] = [f"[{cluster}]" for cluster in range(array.shape[1])]
    return {
        name + "".join(axis[place] for axis, place in zip(axes, places, strict=True)): array[:, *places]
        for places in np.ndindex(array.shape[1:])
    }
