"""Formulas as trees."""

from collections.abc import Iterator
from dataclasses import dataclass


class Unreadable(Exception):
    """What was printed is not mathematics, or holds a name that nothing defines."""


@dataclass(frozen=True)
class Name:
    name: str
    indices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Call:
    """An operator or a function. One that binds a variable or an index has that as its second argument."""

    function: str
    arguments: tuple[Node, ...]


Node = float | Name | Call


@dataclass(frozen=True)
class Line:
    left: Node
    right: Node
    is_asymptotic: bool = False


def call(function: str, *arguments: Node) -> Call:
    return Call(function, arguments)


def walk(node: Node) -> Iterator[Node]:
    yield node
    for argument in node.arguments if isinstance(node, Call) else ():
        yield from walk(argument)


def terms(node: Node) -> list[Node]:
    """Those of a sum, each with its sign."""
    match node:
        case Call("+", (left, right)):
            return terms(left) + terms(right)
        case Call("-", (left, right)):
            return terms(left) + [call("negative", term) for term in terms(right)]
    return [node]


def added(parts: list[Node]) -> Node:
    return call("+", added(parts[:-1]), parts[-1]) if parts else 0.0


def cases(branches: list[tuple[Node, Node]]) -> Node:
    """The value of the first pair (value, condition) whose condition holds."""
    (value, condition), *others = branches
    return call("where", condition, value, cases(others) if others else float("nan"))
