"""Read a user's expression without running it: Python's `ast`, a list of what is allowed, and size limits."""

import ast
import operator
import re
import unicodedata
from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice, pairwise

import sympy as sp
from sympy.logic.boolalg import Boolean

from saddlemix.derive.functions import evaluate
from saddlemix.errors import InputError, unknown_name

MAX_CHARACTERS = 2000
MAX_NODES = 300
MAX_DEPTH = 40
MAX_EXPONENT = 64
MAX_MAGNITUDE = 1e30

_SWITCHES = {name: partial(getattr(sp, name), evaluate=False) for name in ("Abs", "Max", "Min")}
_UNARY = {
    "Abs": _SWITCHES["Abs"],
    "abs": _SWITCHES["Abs"],
    "exp": lambda power: sp.exp(_tame(power)),
    "log": sp.log,
    "log1p": lambda argument: sp.log(1 + argument),
    "sqrt": lambda argument: _power(argument, sp.S.Half),
    "cosh": sp.cosh,
    "sinh": sp.sinh,
    "tanh": sp.tanh,
}
_VARIADIC = {"Max": _SWITCHES["Max"], "max": _SWITCHES["Max"], "Min": _SWITCHES["Min"], "min": _SWITCHES["Min"]}
_ARITHMETIC: dict[type, Callable[..., sp.Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, power: _power(base, power),
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS = {ast.Lt: sp.Lt, ast.LtE: sp.Le, ast.Gt: sp.Gt, ast.GtE: sp.Ge}
_CONNECTIVES = {ast.And: sp.And, ast.BitAnd: sp.And, ast.Or: sp.Or, ast.BitOr: sp.Or}
_CONSTANTS = {"oo": sp.oo, "pi": sp.pi, "E": sp.E}
_LAMBDA = "lambda_keyword"  # Python would not let `lambda` be a name


def parse(definition: str | sp.Expr, meanings: Mapping[str, sp.Expr]) -> tuple[sp.Expr, set[str]]:
    """The expression with each name replaced by its meaning, and the names that it used.

    Messages are predicates ("is not …"): the caller knows the subject.
    """
    text, aliases = (definition, {}) if isinstance(definition, str) else _as_text(definition)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"is longer than {MAX_CHARACTERS} characters, which is the limit.")
    text = re.sub(r"\blambda\b", _LAMBDA, " ".join(text.split()).replace("^", "**").replace("−", "-"))
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "it cannot be read")
        raise InputError(f"is not mathematics in Python's notation ({reason}). Write 2*z, Abs(z), z**2.") from None
    if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > MAX_NODES:
        raise InputError(f"has more than {MAX_NODES} numbers, names and operations, which is the limit.")
    # Python normalises identifiers, so that ϵ in an expression arrives as ε.
    spellings = {unicodedata.normalize("NFKC", name): name for name in meanings}
    reader = _Reader(meanings, {**spellings, _LAMBDA: "lambda", **aliases})
    return reader.number(tree, 0), reader.used


def exact(value: float) -> sp.Rational:
    """The decimal that was typed, so that z**2.0 is a polynomial."""
    if value and not 1 / MAX_MAGNITUDE <= abs(value) <= MAX_MAGNITUDE:
        raise InputError(f"holds a number outside {1 / MAX_MAGNITUDE:g} to {MAX_MAGNITUDE:g}, the limits.")
    return sp.Rational(repr(value))


def _as_text(expr: sp.Expr) -> tuple[str, dict[str, str]]:
    """A SymPy expression as text, so that one reader checks both. Its symbols may have any name."""
    if len(list(islice(sp.preorder_traversal(expr), MAX_NODES + 1))) > MAX_NODES:
        raise InputError(f"has more than {MAX_NODES} numbers, names and operations, which is the limit.")
    aliases: dict[str, str] = {}

    class Printer(sp.StrPrinter):
        def _print_Symbol(self, symbol: sp.Symbol) -> str:
            alias = f"symbol_{len(aliases)}"
            aliases[alias] = symbol.name
            return alias

        _print_Dummy = _print_Symbol

    return Printer().doprint(expr), aliases


class _Reader:
    def __init__(self, meanings: Mapping[str, sp.Expr], aliases: Mapping[str, str]) -> None:
        self.meanings, self.aliases = meanings, aliases
        self.used: set[str] = set()

    def number(self, node: ast.expr, depth: int) -> sp.Expr:
        if depth > MAX_DEPTH:
            raise InputError(f"is nested more than {MAX_DEPTH} deep, which is the limit.")
        inner = partial(self.number, depth=depth + 1)
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return exact(value)
            case ast.Constant(value=complex()):
                raise InputError("is not real.")
            case ast.Name(id=name):
                return self.name(self.aliases.get(name, name))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                # A long sum or product is a chain in Python's tree, but is not deep.
                return _checked(_ARITHMETIC[type(op)](self.number(left, depth), inner(right)))
            case ast.UnaryOp(op, operand) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](inner(operand))
            case ast.IfExp(test, body, otherwise):
                return _piecewise([(inner(body), self.condition(test, depth + 1)), (inner(otherwise), sp.true)])
            case ast.Call(ast.Name(id=name), arguments, []):
                return _checked(self.call(name, arguments, depth + 1))
            case ast.Call(ast.Attribute(ast.Name(id="np" | "numpy" | "sp" | "sympy" | "math"), name)):
                raise InputError(f"holds {_quoted(node)}. Write {name} alone, with no module before it.")
        raise InputError(f"holds {_quoted(node)}, which is not arithmetic on numbers.")

    def name(self, name: str) -> sp.Expr:
        if name in self.meanings:
            self.used.add(name)
            return self.meanings[name]
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        variable = next(iter(self.meanings))
        hint = {"e": " Write exp(1) for Euler's number.", "I": " An expression must be real."}.get(name, "")
        raise InputError(
            f"is a function of {variable}, and has no value for its parameter {name!r}. "
            f"Give one in params, as {{{name!r}: 1.0}}, or to the command as --param {name}=1.{hint}"
        )

    def call(self, name: str, arguments: list[ast.expr], depth: int) -> sp.Expr:
        if name == "Piecewise":
            pairs = [pair.elts for pair in arguments if isinstance(pair, ast.Tuple) and len(pair.elts) == 2]
            if not pairs or len(pairs) < len(arguments):
                raise InputError("needs pairs (value, condition) in Piecewise.")
            return _piecewise([(self.number(v, depth), self.condition(c, depth)) for v, c in pairs])
        if name not in _UNARY and name not in _VARIADIC:
            known = unknown_name("function", name, [*_UNARY, *_VARIADIC, "Piecewise"])
            raise InputError(f"is not mathematics that saddlemix reads. {known}")
        values = [self.number(argument, depth) for argument in arguments]
        if name in _UNARY and len(values) == 1:
            return _UNARY[name](*values)
        if name == "log" and len(values) == 2:
            return sp.log(values[0]) / sp.log(values[1])
        if name in _VARIADIC and 2 <= len(values) <= 16:
            return _VARIADIC[name](*values)
        raise InputError(f"gives {name} {len(values)} arguments. It takes {1 if name in _UNARY else '2 to 16'}.")

    def condition(self, node: ast.expr, depth: int) -> Boolean:
        inner = partial(self.condition, depth=depth + 1)
        match node:
            case ast.Constant(value=bool() as value):
                return sp.true if value else sp.false
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                sides = pairwise(self.number(side, depth + 1) for side in (left, *others))
                links = zip(ops, sides, strict=True)
                return sp.And(*(_COMPARISONS[type(op)](*pair, evaluate=False) for op, pair in links))
            case ast.BoolOp(op, operands):
                return _CONNECTIVES[type(op)](*map(inner, operands))
            case ast.BinOp(left, op, right) if type(op) in _CONNECTIVES:
                return _CONNECTIVES[type(op)](inner(left), inner(right))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return sp.Not(inner(operand))
            case ast.Call(ast.Name(id="And" | "Or" as name), operands, []):
                return getattr(sp, name)(*map(inner, operands))
        raise InputError(f"holds {_quoted(node)} as a condition. Use <, <=, >, >=, and, or, not, or True.")


def _quoted(node: ast.expr) -> str:
    return repr(ast.unparse(node).replace(_LAMBDA, "lambda")[:40])


def _piecewise(pairs: list[tuple[sp.Expr, Boolean]]) -> sp.Expr:
    return sp.Piecewise(*pairs, evaluate=False)


def _tame(power: sp.Expr) -> sp.Expr:
    """SymPy would work out exp(n*log(9)) as the integer 9**n, however large."""
    if power.has(sp.log) and any(max(abs(n.p), n.q) > 1000 for n in power.atoms(sp.Rational)):
        raise InputError("has a logarithm and a long number in one exponent, which is past the limit of size.")
    return power


def _power(base: sp.Expr, power: sp.Expr) -> sp.Expr:
    if power.is_Rational:
        if abs(power) > MAX_EXPONENT:
            raise InputError(f"has an exponent beyond {MAX_EXPONENT}, which is the limit.")
        if not power.is_Integer:
            base = _with_squares_shown(base)
        # SymPy would raise a factor of the base to the numerator, exactly.
        return base ** (sp.Float(power, 17) if power.q > 1000 else power)
    return sp.exp(_tame(power * sp.log(base))) if base.is_number else base ** _tame(power)


def _with_squares_shown(expr: sp.Expr) -> sp.Expr:
    """Write z**2 - 2*z + 1 as a square, so that its root is seen to have a kink."""
    short = sp.count_ops(expr) < 30 and all(
        p.base.is_Symbol and abs(p.exp) <= 8 for p in expr.atoms(sp.Pow) if p.exp.is_Number
    )
    if not (short and expr.is_Add and expr.free_symbols and expr.is_polynomial()):
        return expr
    factored = sp.factor(expr)
    return factored if any(factor.is_Pow for factor in sp.Mul.make_args(factored)) else expr


def _checked(expr: sp.Expr) -> sp.Expr:
    """Refuse what is not real or has grown too large, before SymPy builds anything on it."""
    if expr.has(sp.I, sp.zoo, sp.nan):
        raise InputError("is not real: it divides by 0, or takes a root or logarithm of a negative number.")
    constant = expr.is_number and expr.is_finite and not expr.has(sp.Max, sp.Min, sp.Piecewise)
    if (
        any(max(abs(n.p), n.q).bit_length() > 400 for n in expr.atoms(sp.Rational))
        or any(p.exp.is_Number and abs(p.exp) > MAX_EXPONENT for p in expr.atoms(sp.Pow))
        or (constant and abs(evaluate(expr, {})) > MAX_MAGNITUDE)
    ):
        raise InputError(f"is past a limit of size: numbers to {MAX_MAGNITUDE:g}, exponents to {MAX_EXPONENT}.")
    return expr
