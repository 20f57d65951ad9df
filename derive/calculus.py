"""Derivatives of expressions in numbers, arrays and matrices. SymPy's own are silently wrong for the last."""

from collections.abc import Callable, Collection, Mapping
from itertools import count

import sympy as sp

from saddlemix.derive.indices import Kronecker, Symmetric, Total, indices_of, name_of
from saddlemix.derive.matrices import (
    Contracted,
    KroneckerProduct,
    MatrixNode,
    SymmetricMatrix,
    Tr,
    Transposed,
    expanded,
    inner,
    is_symbol,
    mentions,
    rebuilt,
    reindexed,
    renamed,
    split,
    symmetrised,
    total,
    tr,
    transposed,
)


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
            return _product_rule(list(node.args), change, lambda *args: rebuilt(node, *args))
        changes = enumerate(map(change, node.args))
        return sp.Add(*(_partial(node, place) * moved for place, moved in changes if moved != 0))

    return change(expr)


def gradient(expr: sp.Expr, variable: sp.Expr) -> sp.Expr:
    """G such that the number `expr` changes by tr(Gᵀ d variable). It is symmetric if the variable is.

    No sum in `expr` may run over the variable's own index.
    """
    name = name_of(variable)

    def varies(node: sp.Expr) -> bool:
        return mentions(node, [name])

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
            return total(pull(reindexed(node.body, node.index, index), weight), index)
        if isinstance(node, sp.Piecewise):
            return weight * sp.Piecewise(*((pull(value, sp.S.One), condition) for value, condition in node.args))
        return sp.Add(*(pull(part, share) for part, share in _shares(node, weight, varies)))

    result = _innermost_renamed(pull(expr, sp.S.One))
    return symmetrised(result) if isinstance(variable, SymmetricMatrix) else expanded(result)


def solved(equation: sp.Expr, unknown: sp.Expr) -> sp.Expr:
    """The root of an expression that is linear in `unknown`, which is multiplied from one side only."""
    if unknown.is_commutative:
        return expanded(-equation.xreplace({unknown: sp.S.Zero}) / gradient(equation, unknown))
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
    blank = sp.Dummy(real=True)
    others = {argument: sp.Dummy(real=True) for argument in node.args if not argument.is_number}
    args = [blank if n == place else others.get(argument, argument) for n, argument in enumerate(node.args)]
    meanings = {blank: node.args[place]} | {dummy: argument for argument, dummy in others.items()}
    slope = node.func(*args).diff(blank).replace(sp.DiracDelta, lambda *_: sp.S.Zero)  # no root lies on a jump
    return sp.powsimp(slope).xreplace(meanings)


def _innermost_renamed(expr: sp.Expr) -> sp.Expr:
    """Give innermost sums over a symmetric array one dummy index, so that the halves of its form add up."""

    def is_innermost(node: sp.Expr) -> bool:
        if not isinstance(node, Total) or node.body.has(Total, node.index.copy_number(1)):
            return False
        return any(node.index in array.indices[-2:] for array in node.body.atoms(Symmetric))

    return expr.replace(is_innermost, lambda node: node.xreplace({node.index: node.index.copy_number(1)}))
