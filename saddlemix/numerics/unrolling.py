"""Turn a NumPy function of tiny arrays into straight-line Python on floats.

A NumPy call costs as much as thirty operations on floats, so on a handful of numbers it is nearly all overhead. The
function is run once on arrays of names, which write down what is done to them. It may branch on its data only by
`np.count_nonzero(rare)`: the program is for the case that this is 0, and gives up otherwise.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from saddlemix.halves import Given

# Any other ufunc is called as it is.
_OPERATORS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "square": "{0} * {0}",
    "reciprocal": "1 / {0}",
    "absolute": "abs({0})",
    "bitwise_and": "{0} and {1}",
    "bitwise_or": "{0} or {1}",
    "less": "{0} < {1}",
    "greater": "{0} > {1}",
    "maximum": "{0} if {0} >= {1} or {0} != {0} else {1}",  # NaN wins, as in NumPy
    "minimum": "{0} if {0} <= {1} or {0} != {0} else {1}",
}

Program = Callable[[Given], Given | None]


def unrolled(function: Callable[[dict[str, Any]], Given], shapes: Mapping[str, tuple[int, ...]]) -> Program:
    """`function`, for inputs of these shapes. It returns None on a rare branch, and on a division by 0."""
    tape = _Tape()
    inputs = {name: tape.inputs(shape) for name, shape in shapes.items()}
    found = function({name: array.copy() for name, array in inputs.items()})  # it may write to them
    results = {name: np.asarray(result) for name, result in found.items()}
    compiled = tape.compiled(inputs.values(), results.values())
    ends = pairwise(accumulate((result.size for result in results.values()), initial=0))
    # One lookup gives each result its shape.
    places = {name: np.arange(*pair).reshape(results[name].shape) for name, pair in zip(results, ends, strict=True)}

    in_order = itemgetter(*shapes)

    def program(given: Given) -> Given | None:
        try:
            numbers = np.array(compiled(*np.concatenate(in_order(given), axis=None).tolist()))
        except ArithmeticError:
            return None
        return {name: numbers[place] for name, place in places.items()}

    return program


class _Tape:
    """The statements so far. Nothing is computed twice."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[str, _Name] = {}
        self.library: dict[str, Any] = {"inf": np.inf, "nan": np.nan}

    def inputs(self, shape: tuple[int, ...]) -> Any:
        names = [_Name(self, f"input_{len(self.names)}") for _ in range(prod(shape))]
        return _recording(np.reshape(np.array(names), shape))

    def apply(self, template: str, *operands: Any) -> _Name:
        code = template.format(*map(_code, operands))
        if code not in self.names:
            self.lines.append(f"{_Name(self, code)} = {code}")
        return self.names[code]

    def call(self, ufunc: np.ufunc, *operands: Any) -> Any:
        """Sums and products with 0 or 1 are left out, since the arrays of a chain rule are mostly those."""
        constants = [operand for operand in operands if not isinstance(operand, _Name)]
        if ufunc is np.multiply and constants == [0]:
            return 0
        if (ufunc, constants) in ((np.add, [0]), (np.multiply, [1])):
            return next(operand for operand in operands if isinstance(operand, _Name))
        self.library[name := ufunc.__name__] = ufunc
        return self.apply(_OPERATORS.get(name, f"float({name}({', '.join(['{}'] * ufunc.nin)}))"), *operands)

    def compiled(self, inputs: Iterable[Any], results: Iterable[Any]) -> Any:
        taken, returned = (", ".join(map(_code, _entries(arrays))) for arrays in (inputs, results))
        exec("\n    ".join([f"def program({taken}):", *self.lines, f"return [{returned}]"]), self.library)
        return self.library["program"]


class _Name:
    """A number on a tape. The operators are those that `einsum` uses."""

    def __init__(self, tape: _Tape, code: str) -> None:
        self.tape, self.text = tape, f"x{len(tape.names)}"
        tape.names[code] = self

    def __add__(self, other: Any) -> Any:
        return self.tape.call(np.add, self, other)

    def __mul__(self, other: Any) -> Any:
        return self.tape.call(np.multiply, self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __bool__(self) -> bool:
        raise TypeError("A function that is unrolled may branch on its data only by np.count_nonzero.")

    def __str__(self) -> str:
        return self.text


class _Recording(np.ndarray[Any, Any]):
    """An array of names and constants."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, /, *inputs: Any, out: Any = (), **options: Any) -> Any:
        entrywise = np.frompyfunc(partial(_on_tape, ufunc), ufunc.nin, 1)
        return _recording(getattr(entrywise, method)(*map(np.asarray, inputs), *map(np.asarray, out), **options))

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.count_nonzero:
            for rare in _entries(arguments):
                rare.tape.lines.append(f"if {rare}: raise ArithmeticError")
            return 0
        if function is np.where:
            choose = np.frompyfunc(lambda test, *sides: test.tape.apply("{1} if {0} else {2}", test, *sides), 3, 1)
            return _recording(choose(*map(np.asarray, arguments)))
        return _recording(super().__array_function__(function, types, arguments, options))


def _on_tape(ufunc: np.ufunc, *operands: Any) -> Any:
    tapes = [operand.tape for operand in operands if isinstance(operand, _Name)]
    return tapes[0].call(ufunc, *operands) if tapes else ufunc(*operands)


def _code(operand: Any) -> str:
    return str(operand) if isinstance(operand, _Name) else f"({float(operand)!r})"


def _entries(arrays: Iterable[Any]) -> list[Any]:
    return [entry for array in arrays for entry in array.flat]


def _recording(array: Any) -> Any:
    return np.asarray(array, dtype=object).view(_Recording)
