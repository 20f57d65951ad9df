"""Read equations that are printed as text. They are in Python's notation, but for primes on indices."""

import ast
import re
from functools import reduce

from saddlemix.witnesses.printed.tree import Call, Line, Name, Node, Unreadable, call, cases

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.NotEq: "!=",
}
_PRIME = "_prime"
_SPELLINGS = {"'": _PRIME, " = ": " == ", " ~ ": " is "}
_QUOTED = r"""(?<![\w'])(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""


def read_text(text: str) -> list[list[Line]]:
    """The lines of each system of equations."""
    systems = re.sub(r"\n {6}", " ", text).split("\nFree energy\n")[1:]
    return [[_line(row.strip()) for row in system.split("\n") if row.startswith("  ")] for system in systems]


def _line(row: str) -> Line:
    python = re.sub(f"{_QUOTED}|'| = | ~ ", lambda found: _SPELLINGS.get(found[0], found[0]), row)
    try:
        tree = ast.parse(python, mode="eval").body
    except SyntaxError:
        raise Unreadable(f"{row!r} cannot be read") from None
    match tree:
        case ast.Compare(left, [ast.Eq() | ast.Is() as relation], [right]):
            return Line(_node(left), _node(right), isinstance(relation, ast.Is))
    raise Unreadable(f"{row!r} is no equation")


def _node(tree: ast.expr) -> Node:
    match tree:
        case ast.Constant(str(name)) | ast.Name(name):
            return Name(name.replace(_PRIME, "'"))
        case ast.Constant(int() | float() as number):
            return float(number)
        case ast.UnaryOp(ast.USub(), operand):
            return call("negative", _node(operand))
        case ast.UnaryOp(ast.Invert(), operand):
            return call("not", _node(operand))
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if type(operator) in _OPERATORS:
            return call(_OPERATORS[type(operator)], _node(left), _node(right))
        case ast.Attribute(matrix, "T"):
            return call("transpose", _node(matrix))
        case ast.Subscript(ast.Name("E"), random):
            return call("E", _node(random))
        case ast.Subscript(ast.Name(name), indices):
            return Name(name, tuple(re.findall(r"\w+'*", ast.unparse(indices).replace(_PRIME, "'"))))
        case ast.Call(ast.Name(function), arguments, []):
            return _call(function, arguments)
    raise Unreadable(f"{ast.unparse(tree)!r} has no meaning")


def _call(function: str, arguments: list[ast.expr]) -> Node:
    match function.replace(_PRIME, "'").split("_"), arguments:
        case ["Integral"], [integrand, ast.Tuple(span)]:
            return call("integral", *map(_node, (integrand, *span)))
        case ["Piecewise"], _:
            return cases([(_node(p.elts[0]), _node(p.elts[1])) for p in arguments if isinstance(p, ast.Tuple)])
        case ["sum" | "min" as reduction, first, *others], [body]:
            indices = reversed([first, *others])
            return reduce(lambda inner, index: call(f"{reduction} over", inner, Name(index)), indices, _node(body))
    return Call(function, tuple(map(_node, arguments)))
