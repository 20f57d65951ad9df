"""The chain rule for a sum over sites, Σ weight·Ψ(arguments), as a few products of whole arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from saddlemix.arrays import Array, Indices
from saddlemix.halves import Linearised
from saddlemix.numerics.layout import Layout

_SMALL_PRODUCT = 1000  # multiplications a point, up to which a loop over the points beats a BLAS call for each

Table = Sequence[Sequence[Any]]  # None stands for 0


def chained(
    variables: Sequence[Array],
    arguments: Sequence[Any],
    slopes: Table,
    weight: Any,
    gradient: Sequence[Any],
    hessian: Table,
    direct: Mapping[tuple[int, ...], Any] | None = None,
    over_sites: Callable[[Array, Array], Array] | None = None,
) -> list[Array]:
    """For each variable, an array (entry, column, point): the sum's derivative by it, then the gradient of that.

    `slopes` are those of each argument by each variable, and `gradient` and `hessian` are Ψ's by its arguments.
    `direct` holds what curved arguments or a moving weight add, by the numbers of the one or two variables.
    `over_sites` stands in for the last sum, of two arrays (row, argument, site, point).
    """
    places, strips, size = _places(tuple([variable.shape[:-1] for variable in variables]))
    *sites, count = np.broadcast(weight, *arguments).shape
    shape, like = (len(arguments), prod(sites), count), variables[0]
    inner, outer, pushed = [np.zeros((rows, *shape), like.dtype, like=like) for rows in (size, 1 + shape[0], 1 + size)]
    by_argument = inner.transpose(1, 2, 0, 3)
    for argument, row in enumerate(slopes):
        for place, slope in zip(places, row, strict=True):
            if slope is not None:
                by_argument[argument, :, place] = slope
    for order, row in enumerate((gradient, *hessian)):
        for argument, value in enumerate(row):
            if value is not None:
                outer[order, argument] = value
    outer *= weight
    pushed[0] = outer[0]
    np.einsum("pakn,abkn->pbkn", inner, outer[1:], out=pushed[1:])
    if over_sites:
        result = over_sites(inner, pushed)
    else:
        result = product(inner.reshape(size, -1, count), pushed.reshape(1 + size, -1, count).swapaxes(0, 1))
    if direct:
        _add(result, places, direct)
    return [result[strip] for strip in strips]


def assembled(variables: Sequence[Array], parts: Mapping[tuple[int, ...], Any]) -> Array:
    """As the rows of `chained`, from `direct` parts alone."""
    places, _, size = _places(tuple([variable.shape[:-1] for variable in variables]))
    result = np.zeros((size, 1 + size, max(variable.shape[-1] for variable in variables)), variables[0].dtype)
    _add(result, places, parts)
    return result


def _add(result: Array, places: Sequence[slice | int], parts: Mapping[tuple[int, ...], Any]) -> None:
    for numbers, value in parts.items():
        part = result[:, 1:] if numbers[1:] else result[:, 0]
        part[tuple([places[number] for number in numbers])] += value


def linearised(*results: Array) -> Linearised:
    """Join results in the form that `chained` gives."""
    stack = np.concatenate(results)
    return Linearised(stack[:, 0], stack[:, 1:])


def product(left: Array, right: Array) -> Array:
    """The matrix product at each point. Points are the last axis."""
    rows, terms, _ = left.shape
    if rows * terms * right.shape[1] <= _SMALL_PRODUCT or left.dtype == object:
        small: Array = np.einsum("abn,bcn->acn", left, right)
        return small
    first, second = (np.ascontiguousarray(side) for side in (left.transpose(2, 0, 1), right.transpose(2, 1, 0)))
    return np.asarray((first @ second.mT).transpose(1, 2, 0))


@cache
def _places(shapes: tuple[tuple[int, ...], ...]) -> tuple[list[slice | int], list[slice | Indices], int]:
    layout = Layout.of({str(number): shape[0] if shape else None for number, shape in enumerate(shapes)})
    return list(layout.rows.values()), [layout.marking((name,)) for name in layout.rows], layout.size
