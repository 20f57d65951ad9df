"""Matrices of any size that need not commute, and the canonical forms of expressions in them and in numbers.

Sums, products and `A**-1` are SymPy's. A number that is added to a matrix stands for that multiple of the
identity. A vector is a column, and xᵀy is the number `tr(transposed(x)*y)`. Build nodes with the lower-case
functions, which put them in a canonical form.
"""

from collections.abc import Callable, Collection, Mapping
from itertools import product
from typing import Any, Self

import sympy as sp
from sympy.core.symbol import Str

from saddlemix.derive.indices import Index, Kronecker, Total, entry, indices_of, name_of

SIZE = sp.Symbol("R", integer=True, positive=True)  # the trace of the identity


class MatrixNode(sp.Expr):
    """A matrix. A subclass that is linear in each argument needs only `rebuilt` to be differentiated."""

    is_commutative = False

    def rebuilt(self, *args: sp.Expr) -> sp.Expr:
        return self.func(*args)

    def flipped(self) -> sp.Expr:
        return Transposed(self)


class Matrix(MatrixNode):
    """A named matrix, or one of a family with these indices."""

    def __new__(cls, name: str | Str, *indices: Index) -> Self:
        matrix: Self = super().__new__(cls, Str(str(name)), *indices)
        return matrix

    @property
    def name(self) -> str:
        return str(self.args[0])

    def _sympystr(self, printer: Any) -> str:
        return self.name + (f"[{', '.join(map(printer._print, self.args[1:]))}]" if self.args[1:] else "")

    def _latex(self, printer: Any) -> str:
        letter = rf"\boldsymbol{{{printer._print(sp.Symbol(self.name))}}}"
        return letter + (f"_{{{' '.join(map(printer._print, self.args[1:]))}}}" if self.args[1:] else "")


class SymmetricMatrix(Matrix):
    def flipped(self) -> sp.Expr:
        return self


class Transposed(MatrixNode):
    def rebuilt(self, *args: sp.Expr) -> sp.Expr:
        return transposed(*args)

    def flipped(self) -> sp.Expr:
        return self.args[0]

    def _sympystr(self, printer: Any) -> str:
        return f"{printer._print(self.args[0])}.T"

    def _latex(self, printer: Any) -> str:
        return rf"{printer._print(self.args[0])}^{{\top}}"


class KroneckerProduct(MatrixNode):
    """A ⊗ B."""

    def flipped(self) -> sp.Expr:
        return KroneckerProduct(*map(transposed, self.args))

    def _sympystr(self, printer: Any) -> str:
        return f"kron({printer.stringify(self.args, ', ')})"

    def _latex(self, printer: Any) -> str:
        return r" \otimes ".join(map(printer._print, self.args))


class Contracted(MatrixNode):
    """For S of the shape of A ⊗ B, the matrix Σ_pq S[ap, bq]·B[p, q] of the shape of A."""

    def flipped(self) -> sp.Expr:
        return Contracted(*map(transposed, self.args))

    def rebuilt(self, *args: sp.Expr) -> sp.Expr:
        terms = map(split, sp.Add.make_args(expanded(args[0])))
        return sp.Add(*(number * Contracted(sp.Mul(*chain), args[1]) for number, chain in terms))

    def _sympystr(self, printer: Any) -> str:
        product = f"kron(I, {printer._print(transposed(self.args[1]))})*{printer._print(self.args[0])}"
        return f"tr_d({product})" if isinstance(self.args[1], SymmetricMatrix) else product

    def _latex(self, printer: Any) -> str:
        large, factor = printer._print(self.args[0]), printer._print(transposed(self.args[1]))
        product = rf"\left(I \otimes {factor}\right) {large}"
        return rf"\operatorname{{tr}}_d[{product}]" if isinstance(self.args[1], SymmetricMatrix) else product


class MatrixTotal(Total):
    is_commutative = False

    def _sympystr(self, printer: Any) -> str:
        return f"sum_{printer._print(self.index)}({printer._print(self.body)})"

    def _latex(self, printer: Any) -> str:
        return rf"\Big(\sum_{{{printer._print(self.index)}}} {printer._print(self.body)}\Big)"


class Tr(sp.Expr):
    is_commutative = True

    def _sympystr(self, printer: Any) -> str:
        return f"tr({printer._print(self.args[0])})"


def is_symbol(node: sp.Expr) -> bool:
    return isinstance(node, Matrix | sp.Indexed | sp.Symbol)


def renamed(symbol: sp.Expr, name: str) -> sp.Expr:
    """A symbol of the same kind, with the same indices."""
    if isinstance(symbol, Matrix):
        return symbol.func(name, *symbol.args[1:])
    return entry(name, *indices_of(symbol))


def split(term: sp.Expr) -> tuple[sp.Expr, list[sp.Expr]]:
    """A product's numbers, and its matrices in order, with powers written out."""
    numbers, matrices = [], []
    for factor in sp.Mul.make_args(term):
        if factor.is_commutative:
            numbers.append(factor)
        elif factor.is_Pow:
            matrices += [factor.base ** sp.sign(factor.exp)] * int(abs(factor.exp))
        else:
            matrices.append(factor)
    return sp.Mul(*numbers), matrices


def expanded(expr: sp.Expr) -> sp.Expr:
    """Products multiplied out, with the insides of inverses and other nodes left alone."""
    if expr.is_Add:
        return sp.Add(*map(expanded, expr.args))
    number, matrices = split(expr)
    factors = [*sp.Mul.make_args(number), *matrices]
    if not any(factor.is_Add for factor in factors):
        return expr
    choices = (sp.Add.make_args(expanded(factor)) for factor in factors)
    return sp.Add(*(sp.Mul(*choice) for choice in product(*choices)))


def transposed(expr: sp.Expr) -> sp.Expr:
    if expr.is_commutative:
        return expr
    if isinstance(expr, MatrixNode):
        return expr.flipped()
    if isinstance(expr, Total):
        return total(transposed(expr.body), expr.index)
    return expr.func(*map(transposed, expr.args[::-1] if expr.is_Mul else expr.args))


def symmetrised(expr: sp.Expr) -> sp.Expr:
    return expanded((expr + transposed(expr)) / 2)


def tr(expr: sp.Expr) -> sp.Expr:
    """The trace, term by term. Each product takes the first of its rotations and transposes."""
    terms = []
    for term in sp.Add.make_args(expanded(expr)):
        number, chain = split(term)
        chains = chain, split(transposed(sp.Mul(*chain)))[1]
        turns = [sp.Mul(*each[n:], *each[:n]) for each in chains for n in range(len(each))]
        first = min(turns, key=lambda turn: (len(split(turn)[1]), str(turn)), default=sp.S.One)
        terms.append(number * (SIZE if first == 1 else Tr(first)))
    return sp.Add(*terms)


def inner(left: sp.Expr, right: sp.Expr) -> sp.Expr:
    """The sum of the products of their entries."""
    return tr(transposed(left) * right)


def paired(left: sp.Expr, right: sp.Expr) -> sp.Expr:
    """`inner`, for two numbers too."""
    return left * right if left.is_commutative else inner(left, right)


def total(body: sp.Expr, index: Index | None) -> sp.Expr:
    """Σ over `index`, with constant numbers and constant outer factors outside, and deltas contracted."""
    if index is None:
        return body
    terms = []
    for term in sp.Add.make_args(expanded(body) if body.has(Kronecker) else body):
        number, chain = split(term)
        factors = sp.Mul.make_args(number)
        if deltas := [f for f in factors if isinstance(f, Kronecker) and index in f.args]:
            (other,) = set(deltas[0].args) - {index}
            terms.append(reindexed(term / deltas[0], index, other))
            continue
        places = [n for n, matrix in enumerate(chain) if index in indices_of(matrix)]
        start, end = (places[0], places[-1] + 1) if places else (0, 0)
        inside = sp.Mul(*(f for f in factors if index in indices_of(f)), *chain[start:end])
        outside = sp.Mul(*(f for f in factors if index not in indices_of(f)))
        node = index.size if inside == 1 else (MatrixTotal if places else Total)(inside, index)
        terms.append(sp.Mul(outside, *chain[:start], node, *chain[end:]))
    return sp.Add(*terms)


def substituted(expr: sp.Expr, rule: Callable[[sp.Expr], sp.Expr | None]) -> sp.Expr:
    """`expr` with each outermost node for which `rule` gives a value replaced, in canonical form again."""
    if (value := rule(expr)) is not None:
        return value
    if is_symbol(expr) or not expr.args:
        return expr
    args = tuple(substituted(argument, rule) for argument in expr.args)
    return expr if args == expr.args else rebuilt(expr, *args)


def replaced(expr: sp.Expr, values: Mapping[sp.Expr, sp.Expr]) -> sp.Expr:
    return substituted(expr, values.get)


def mentions(expr: sp.Basic, names: Collection[str]) -> bool:
    return name_of(expr) in names if is_symbol(expr) else any(mentions(part, names) for part in expr.args)


def rebuilt(node: sp.Expr, *args: sp.Expr) -> sp.Expr:
    if isinstance(node, MatrixNode):
        return node.rebuilt(*args)
    return total(*args) if isinstance(node, Total) else tr(*args) if isinstance(node, Tr) else node.func(*args)


def reindexed(expr: sp.Expr, old: Index, new: Index) -> sp.Expr:
    """Rename a free index. Sums over it keep it."""

    def rule(node: sp.Expr) -> sp.Expr | None:
        if isinstance(node, Total) and node.index == old:
            return node
        return node.xreplace({old: new}) if is_symbol(node) else None

    return substituted(expr, rule)
