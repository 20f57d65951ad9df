"""Matrices of any size that need not commute, and their derivatives. SymPy's own are silently wrong here.

Sums, products and `A**-1` are SymPy's. A number that is added to a matrix stands for that multiple of the
identity. A vector is a column, and xᵀy is the number `tr(transposed(x)*y)`. Build nodes with the lower-case
functions, which put them in a canonical form.
"""

from collections.abc import Callable, Collection, Mapping
from itertools import count, product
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

    def _latex(self, printer: Any) -> str:
        return rf"\operatorname{{tr}}({printer._print(self.args[0])})"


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
        return summed(transposed(expr.body), expr.index)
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


def summed(body: sp.Expr, index: Index | None) -> sp.Expr:
    """Σ over `index`, with constant numbers and constant outer factors outside, and deltas contracted."""
    if index is None:
        return body
    terms = []
    for term in sp.Add.make_args(expanded(body) if body.has(Kronecker) else body):
        number, chain = split(term)
        factors = sp.Mul.make_args(number)
        if deltas := [f for f in factors if isinstance(f, Kronecker) and index in f.args]:
            (other,) = set(deltas[0].args) - {index}
            terms.append(_reindexed(term / deltas[0], index, other))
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
    return expr if args == expr.args else _rebuilt(expr, *args)


def differential(
    expr: sp.Expr, varying: Collection[str], prefix: str = "d", rules: Mapping[sp.Expr, sp.Expr] | None = None
) -> sp.Expr:
    """The change in `expr` when each symbol whose name is in `varying` changes by its namesake with `prefix`.

    `rules` gives the change of any other node. For a second derivative, apply it again with another prefix.
    """

    def change(node: sp.Expr) -> sp.Expr:
        if rules and node in rules:
            return rules[node]
        if is_symbol(node):
            return renamed(node, prefix + name_of(node)) if name_of(node) in varying else sp.S.Zero
        if node.is_Add:
            return sp.Add(*map(change, node.args))
        if node.is_Pow and not node.is_commutative:
            if node.exp == -1:
                return -node * change(node.base) * node
            return _product_rule(split(node)[1], change, sp.Mul)
        if node.is_Mul or isinstance(node, MatrixNode | Tr | Total):
            return _product_rule(list(node.args), change, lambda *args: _rebuilt(node, *args))
        changes = enumerate(map(change, node.args))
        return sp.Add(*(_partial(node, place) * moved for place, moved in changes if moved != 0))

    return change(expr)


def gradient(expr: sp.Expr, variable: sp.Expr) -> sp.Expr:
    """G such that the number `expr` changes by tr(Gᵀ d variable). It is symmetric if the variable is.

    No sum in `expr` may run over the variable's own index.
    """
    name = name_of(variable)

    def varies(node: sp.Expr) -> bool:
        return name_of(node) == name if is_symbol(node) else any(map(varies, node.args))

    def pull(node: sp.Expr, weight: sp.Expr) -> sp.Expr:
        """The gradient of ⟨weight, node⟩ at a fixed weight."""
        if not varies(node):
            return sp.S.Zero
        if is_symbol(node):
            pairs = zip(node.args[1:], variable.args[1:], strict=True)
            return sp.Mul(*(Kronecker(*pair) for pair in pairs if pair[0] != pair[1])) * weight
        if isinstance(node, Total):
            copies = map(node.index.copy_number, count(4))
            clash = node.index in indices_of(weight)
            index = next(i for i in copies if not weight.has(i) and not node.has(i)) if clash else node.index
            return summed(pull(_reindexed(node.body, node.index, index), weight), index)
        return sp.Add(*(pull(part, share) for part, share in _shares(node, weight, varies)))

    result = pull(expr, sp.S.One)
    return symmetrised(result) if isinstance(variable, SymmetricMatrix) else expanded(result)


def solved(equation: sp.Expr, unknown: sp.Expr) -> sp.Expr:
    """The root of an expression that is linear in `unknown`, which is multiplied from one side only."""
    rest, lefts, rights = sp.S.Zero, [], []
    for term in sp.Add.make_args(expanded(equation)):
        number, chain = split(term)
        if unknown in chain:
            place = chain.index(unknown)
            lefts.append(sp.Mul(number, *chain[:place]))
            rights.append(sp.Mul(*chain[place + 1 :]))
        else:
            rest -= term
    factor = sp.Add(*(left * right for left, right in zip(lefts, rights, strict=True)))
    from_left = all(right == 1 for right in rights)
    if rest.has(unknown) or factor.has(unknown) or not (from_left or sp.Add(*lefts).is_commutative):
        raise ValueError(f"{equation} = 0 is not a one-sided linear equation for {unknown}.")
    return expanded(factor**-1 * rest) if from_left else rest * factor**-1


def _shares(node: sp.Expr, weight: sp.Expr, varies: Callable[[sp.Expr], bool]) -> list[tuple[sp.Expr, sp.Expr]]:
    """The parts of a node, each with its weight in ⟨weight, d node⟩."""
    if node.is_Add:
        parts = filter(varies, node.args)
        return [(p, weight if p.is_commutative == node.is_commutative else tr(weight)) for p in parts]
    if isinstance(node, Tr):
        return [(node.args[0], weight)]
    if isinstance(node, Transposed):
        return [(node.args[0], transposed(weight))]
    if isinstance(node, KroneckerProduct) and not varies(node.args[1]):
        return [(node.args[0], Contracted(weight, node.args[1]))]
    if isinstance(node, Contracted) and not varies(node.args[1]):
        return [(node.args[0], KroneckerProduct(weight, node.args[1]))]
    if node.is_commutative:
        return [(part, weight * _partial(node, n)) for n, part in enumerate(node.args) if varies(part)]
    if node.is_Pow and node.exp == -1:
        return [(node.base, -transposed(node) * weight * transposed(node))]
    if not (node.is_Mul or node.is_Pow):
        raise NotImplementedError(f"There is no rule for the gradient of {node}.")
    number, chain = split(node)
    shares = [(number, inner(weight, sp.Mul(*chain)))] if varies(number) else []
    for n, matrix in enumerate(chain):
        left, right = transposed(sp.Mul(*chain[:n])), transposed(sp.Mul(*chain[n + 1 :]))
        shares.append((matrix, number * left * weight * right))
    return shares


def _product_rule(args: list[sp.Expr], change: Callable[[sp.Expr], sp.Expr], build: Callable[..., sp.Expr]) -> sp.Expr:
    changes = enumerate(map(change, args))
    return sp.Add(*(build(*args[:n], moved, *args[n + 1 :]) for n, moved in changes if moved != 0))


def _partial(node: sp.Expr, place: int) -> sp.Expr:
    blank = sp.Dummy()
    others = {argument: sp.Dummy() for argument in node.args if not argument.is_number}
    args = [blank if n == place else others.get(argument, argument) for n, argument in enumerate(node.args)]
    meanings = {blank: node.args[place]} | {dummy: argument for argument, dummy in others.items()}
    return sp.powsimp(node.func(*args).diff(blank)).xreplace(meanings)


def _rebuilt(node: sp.Expr, *args: sp.Expr) -> sp.Expr:
    if isinstance(node, MatrixNode):
        return node.rebuilt(*args)
    return summed(*args) if isinstance(node, Total) else tr(*args) if isinstance(node, Tr) else node.func(*args)


def _reindexed(expr: sp.Expr, old: Index, new: Index) -> sp.Expr:
    """Rename a free index. Sums over it keep it."""

    def rule(node: sp.Expr) -> sp.Expr | None:
        if isinstance(node, Total) and node.index == old:
            return node
        return node.xreplace({old: new}) if is_symbol(node) else None

    return substituted(expr, rule)
