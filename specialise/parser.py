"""Read a user's expression without running it: Python's `ast`, a list of what is allowed, and size limits."""

import ast
import operator
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice, pairwise

import sympy as sp
from sympy.logic.boolalg import Boolean

from saddlemix.derive.functions import evaluate
from saddlemix.derive.vectors import Sum
from saddlemix.errors import InputError, unknown_name
from saddlemix.specialise.notation import LAMBDA, missing_product, names_in, python_notation

MAX_CHARACTERS = 2000
MAX_NODES = 300
MAX_DEPTH = 40
MAX_EXPONENT = 64
MAX_MAGNITUDE = 1e30

_abs, _max, _min = (partial(function, evaluate=False) for function in (sp.Abs, sp.Max, sp.Min))
_ONE, _TWO, _MANY = range(1, 2), range(2, 3), range(2, 17)
# By name, in any letter case: how many arguments a function takes, and what it builds.
_FUNCTIONS: dict[str, tuple[range, Callable[..., sp.Expr]]] = {
    "abs": (_ONE, _abs),
    "max": (_MANY, _max),
    "min": (_MANY, _min),
    "relu": (_ONE, lambda x: _max(0, x)),
    "clip": (range(3, 4), lambda x, lowest, highest: _min(_max(x, lowest), highest)),
    "sqrt": (_ONE, lambda x: _power(x, sp.S.Half)),
    "square": (_ONE, lambda x: _power(x, sp.S(2))),
    "power": (_TWO, lambda base, power: _power(base, power)),
    "hypot": (_TWO, lambda x, y: _power(x**2 + y**2, sp.S.Half)),
    "rational": (_TWO, operator.truediv),
    "exp": (_ONE, lambda x: _exp(x)),
    "expm1": (_ONE, lambda x: _exp(x) - 1),
    "log": (range(1, 3), lambda x, base=sp.E: sp.log(x) / sp.log(base)),
    "log1p": (_ONE, lambda x: sp.log(1 + x)),
    "log2": (_ONE, lambda x: sp.log(x) / sp.log(2)),
    "log10": (_ONE, lambda x: sp.log(x) / sp.log(10)),
    "logaddexp": (_TWO, lambda x, y: sp.log(_exp(x) + _exp(y))),
    "softplus": (_ONE, lambda x: sp.log(1 + _exp(x))),
    "sigmoid": (_ONE, lambda x: 1 / (1 + _exp(-x))),
    "log_sigmoid": (_ONE, lambda x: -sp.log(1 + _exp(-x))),
    "cosh": (_ONE, sp.cosh),
    "sinh": (_ONE, sp.sinh),
    "tanh": (_ONE, sp.tanh),
    "log_cosh": (_ONE, lambda x: sp.log(sp.cosh(x))),
}
_SYNONYMS = {
    **dict.fromkeys(("absolute", "fabs"), "abs"),
    **dict.fromkeys(("maximum", "fmax"), "max"),
    **dict.fromkeys(("minimum", "fmin"), "min"),
    **dict.fromkeys(("logsigmoid", "log_expit"), "log_sigmoid"),
    **{"clamp": "clip", "pow": "power", "ln": "log", "expit": "sigmoid", "logcosh": "log_cosh"},
}
# A name may carry one of these before it, as np.maximum does. Nothing is imported.
_MODULES = ("np", "numpy", "sp", "sympy", "math", "scipy", "special", "torch", "nn", "functional", "F", "jax", "jnp")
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
_CONSTANTS = {"oo": sp.oo, "inf": sp.oo, "pi": sp.pi, "π": sp.pi, "E": sp.E, "e": sp.E}
_SPELLINGS = {"α": "alpha", "λ": "lam", "lambda": "lam", "Δ": "Delta"}
_MEANINGS = {"z": "the margin", "w": "the weight", "h": "the vector of scores"}
_SCORES_HINT = " A loss of the scores h adds over the outputs with Sum(...)."
_HINTS = {
    "I": " An expression must be real.",
    "y": " If it is the label, leave it out: the margin z holds it already.",
    **dict.fromkeys(("lam", "lambda", "λ"), " If it is the penalty's strength, leave it out: lam multiplies that."),
}


def parse(
    definition: str | sp.Expr, meanings: Mapping[str, sp.Expr], kind: type[_Reader] | None = None
) -> tuple[sp.Expr, set[str]]:
    """The expression with each name replaced by its meaning, and the names that it used.

    Messages are predicates ("is not …"): the caller knows the subject.
    """
    text, aliases = (definition, {}) if isinstance(definition, str) else _as_text(definition)
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"is longer than {MAX_CHARACTERS} characters, which is the limit.")
    kind = kind or _Reader
    text = python_notation(text, {*kind.functions, *_SYNONYMS} - set(meanings))
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "it cannot be read")
        raise InputError(f"is not mathematics in Python's notation ({reason}). Write 2*z, Abs(z), z**2.") from None
    if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > MAX_NODES:
        raise InputError(f"has more than {MAX_NODES} numbers, names and operations, which is the limit.")
    # Python normalises identifiers, so that ϵ in an expression arrives as ε.
    spellings = {unicodedata.normalize("NFKC", name): name for name in meanings}
    aliases = {**spellings, LAMBDA: "lambda", **aliases}
    reader = kind(meanings, aliases, {aliases.get(name, name) for name in names_in(text)})
    return reader.number(tree, 0), reader.used


def parse_formula(formula: str | sp.Expr, names: Sequence[str]) -> tuple[sp.Expr, list[sp.Symbol]]:
    """A claim about a result, with those of these names that it holds. It may use more functions than a loss."""
    if not isinstance(formula, str | sp.Expr | int | float):
        raise InputError(f"The formula must be a string or a SymPy expression, not a {type(formula).__name__}.")
    symbols = {name: sp.Symbol(name, real=True) for name in names}
    spellings = {other: symbols[name] for other, name in _SPELLINGS.items() if name in symbols}
    try:
        expr, _ = parse(formula if isinstance(formula, sp.Expr) else str(formula), spellings | symbols, _FormulaReader)
    except InputError as error:
        raise InputError(f"The formula {error}") from None
    return expr, sorted(expr.free_symbols, key=str)


def text_of(definition: object) -> str:
    """Enough to see which functions it calls."""
    return (
        definition
        if isinstance(definition, str)
        else _as_text(definition)[0]
        if isinstance(definition, sp.Expr)
        else ""
    )


def parse_vector(definition: str | sp.Expr, meanings: Mapping[str, sp.Expr]) -> tuple[sp.Expr, set[str]]:
    """As `parse`, with sums over the outputs."""
    return parse(definition, meanings, _VectorReader)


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
    functions = _FUNCTIONS

    def __init__(self, meanings: Mapping[str, sp.Expr], aliases: Mapping[str, str], typed: set[str]) -> None:
        self.meanings, self.aliases, self.typed = meanings, aliases, typed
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
            case ast.Attribute(module, name) if _is_module(module) and name in _CONSTANTS:
                return _CONSTANTS[name]
            case ast.Call(ast.Name(id=name), arguments, []):
                return _checked(self.call(name, arguments, depth + 1))
            case ast.Call(ast.Attribute(module, name), arguments, []) if _is_module(module):
                return _checked(self.call(name, arguments, depth + 1))
        raise InputError(f"holds {_quoted(node)}, which is not arithmetic on numbers.")

    def name(self, name: str) -> sp.Expr:
        if name in self.meanings:
            self.used.add(name)
            return self.meanings[name]
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        variable = next(iter(self.meanings))
        if variable not in self.typed:
            raise InputError(
                f"must be a function of {variable}, but holds {name!r} and no {variable}: "
                f"{_MEANINGS[variable]} is {variable}.{_SCORES_HINT * (name == 'h')}"
            )
        if name.lower() in (*_FUNCTIONS, *_SYNONYMS):
            raise InputError(f"needs brackets around the argument of {name}, as in {name}(...).")
        raise InputError(
            f"is a function of {variable}, and has no value for its parameter {name!r}. "
            f"Give one in params, as {{{name!r}: 1.0}}, or to the command as --param {name}=1.{_HINTS.get(name, '')}"
        )

    def call(self, name: str, arguments: list[ast.expr], depth: int) -> sp.Expr:
        known = _SYNONYMS.get(name.lower(), name.lower())
        if known == "where" and len(arguments) == 3:
            return self.number(ast.IfExp(*arguments), depth)
        if known == "piecewise":
            pairs = [pair.elts for pair in arguments if isinstance(pair, ast.Tuple) and len(pair.elts) == 2]
            if not pairs or len(pairs) < len(arguments):
                raise InputError("needs pairs (value, condition) in Piecewise.")
            return _piecewise([(self.number(v, depth), self.condition(c, depth)) for v, c in pairs])
        if known not in self.functions:
            if (value := self.aliases.get(name, name)) in (*self.meanings, *_CONSTANTS):
                raise missing_product(value, "(")
            unknown = unknown_name("function", name, [*self.functions, "Piecewise"])
            raise InputError(f"is not mathematics that saddlemix reads. {unknown}")
        counts, build = self.functions[known]
        if len(arguments) not in counts:
            taken = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else counts[0]
            raise InputError(f"gives {name} {len(arguments)} arguments. It takes {taken}.")
        return build(*(self.number(argument, depth) for argument in arguments))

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


class _VectorReader(_Reader):
    functions = _FUNCTIONS | {"sum": (_ONE, Sum), "logsumexp": (_ONE, lambda x: sp.log(Sum(_exp(x))))}


class _FormulaReader(_Reader):
    functions = _FUNCTIONS | {
        **{name: (_ONE, getattr(sp, name)) for name in ("erf", "erfc", "acos", "asin", "atan", "cos", "sin")},
        **{f"arc{name}": (_ONE, getattr(sp, f"a{name}")) for name in ("cos", "sin", "tan")},
        **dict.fromkeys(("phi", "φ", "ndtr"), (_ONE, lambda x: sp.erfc(-x / sp.sqrt(2), evaluate=False) / 2)),
    }

    def name(self, name: str) -> sp.Expr:
        if name not in (*self.meanings, *_CONSTANTS):
            raise InputError(f"holds a name that has no value. {unknown_name('name', name, self.meanings)}")
        return super().name(name)

    def call(self, name: str, arguments: list[ast.expr], depth: int) -> sp.Expr:
        if name in ("phi", "φ"):
            raise InputError(f"holds {name}, which could be a density. The normal distribution function is Phi.")
        return super().call(name, arguments, depth)


def _is_module(node: ast.expr) -> bool:
    return all(part in _MODULES for part in ast.unparse(node).split("."))


def _quoted(node: ast.expr) -> str:
    return repr(ast.unparse(node).replace(LAMBDA, "lambda")[:40])


def _piecewise(pairs: list[tuple[sp.Expr, Boolean]]) -> sp.Expr:
    return sp.Piecewise(*pairs, evaluate=False)


def _exp(power: sp.Expr) -> sp.Expr:
    return sp.exp(_tame(power))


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
    return _exp(power * sp.log(base)) if base.is_number else base ** _tame(power)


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
