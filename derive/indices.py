"""Sums over indices, and their derivatives with respect to one entry of an indexed symbol."""

from collections.abc import Mapping, Sequence

import sympy as sp

Rules = Mapping[sp.Expr, Sequence[tuple[sp.Expr, sp.Expr]]]


class Index(sp.Symbol):
    """An index that runs from 1 to its letter's capital: k and its copies k1, k2 … all run to K."""

    def __new__(cls, name: str, **assumptions: bool) -> "Index":
        index: Index = super().__new__(cls, name, integer=True)
        return index

    @property
    def size(self) -> sp.Symbol:
        return sp.Symbol(self.name[0].upper(), integer=True, positive=True)

    def copy_number(self, number: int) -> "Index":
        """Another index over the same range. Copy 0 is the plain letter."""
        return Index(f"{self.name[0]}{number or ''}")


class Symmetric(sp.Indexed):
    """An entry of an array that is symmetric in its last two indices."""

    def __new__(cls, base: sp.IndexedBase, *indices: sp.Expr) -> "Symmetric":
        entry: Symmetric = super().__new__(cls, base, *indices[:-2], *sorted(indices[-2:], key=str))
        return entry


def entry(name: str, *indices: Index) -> sp.Expr:
    """The symbol `name`, at these indices if there are any."""
    return sp.IndexedBase(name, real=True)[indices] if indices else sp.Symbol(name, real=True)


def name_of(symbol: sp.Expr) -> str:
    return str(symbol.base.name if isinstance(symbol, sp.Indexed) else symbol.name)


def indices_of(expr: sp.Expr) -> tuple[Index, ...]:
    """The free indices: in their own order for one entry, and sorted otherwise."""
    if isinstance(expr, sp.Indexed):
        return tuple(expr.indices)
    return tuple(sorted((symbol for symbol in expr.free_symbols if isinstance(symbol, Index)), key=str))


class Total(sp.Expr):
    """The sum of `body` over `index`. SymPy's `Sum` is slower, and rearranges itself."""

    is_commutative = True

    @property
    def body(self) -> sp.Expr:
        return self.args[0]

    @property
    def index(self) -> Index:
        index: Index = self.args[1]
        return index

    @property
    def free_symbols(self) -> set[sp.Basic]:
        return {symbol for symbol in self.body.free_symbols if not symbol.has(self.index)}

    def as_sum(self) -> sp.Sum:
        return sp.Sum(self.body, (self.index, 1, self.index.size))


def total(body: sp.Expr, index: Index | None) -> sp.Expr:
    """Σ over `index`, term by term, with constant factors outside and Kronecker deltas contracted."""
    if index is None:
        return body
    terms = []
    for term in sp.Add.make_args(body):
        factors = sp.Mul.make_args(term)
        deltas = [f for f in factors if isinstance(f, Kronecker) and index in f.args]
        if deltas:
            (other,) = set(deltas[0].args) - {index}
            terms.append((term / deltas[0]).xreplace({index: other}))
        elif term != 0:
            inside = [factor for factor in factors if index in indices_of(factor)]
            outside = [factor for factor in factors if factor not in inside]
            terms.append(sp.Mul(*outside) * (Total(sp.Mul(*inside), index) if inside else index.size))
    return sp.Add(*terms)


class Kronecker(sp.Function):
    """1 if the two indices are equal, else 0."""


def derivative(expr: sp.Expr, variable: sp.Expr, rules: Rules | None = None) -> sp.Expr:
    """The derivative with respect to `variable`, whose index must not appear in `expr`.

    `rules` gives, for a symbol that stands for a function, the pairs (partial derivative, argument).
    """
    known = {name_of(symbol): symbol for symbol in rules or {}}

    def walk(node: sp.Expr) -> sp.Expr:
        if isinstance(node, sp.Indexed | sp.Symbol) and (generic := known.get(name_of(node))) is not None:
            sites = dict(zip(indices_of(generic), indices_of(node), strict=True))
            pairs = [
                (partial.xreplace(sites), argument.xreplace(sites)) for partial, argument in (rules or {})[generic]
            ]
            return sp.Add(*(_distributed(partial, walk(argument)) for partial, argument in pairs))
        if isinstance(node, sp.Indexed):
            same = isinstance(variable, sp.Indexed) and node.base == variable.base
            return sp.Mul(*map(Kronecker, node.indices, variable.indices)) if same else sp.S.Zero
        if not node.args:
            return sp.S.One if node == variable else sp.S.Zero
        if isinstance(node, Total):
            return _innermost_renamed(total(walk(node.body), node.index))
        if isinstance(node, sp.Piecewise):
            return sp.Piecewise(*((walk(value), condition) for value, condition in node.args))
        terms = []
        for place, argument in enumerate(node.args):
            if (inner := walk(argument)) != 0:
                blank = sp.Dummy(real=True)
                outer = node.func(*node.args[:place], blank, *node.args[place + 1 :]).diff(blank)
                outer = outer.replace(sp.DiracDelta, lambda *_: sp.S.Zero)  # a root does not lie on the jump
                terms.append(_distributed(outer.xreplace({blank: argument}), inner))
        return sp.Add(*terms)

    return walk(expr)


def _distributed(factor: sp.Expr, terms: sp.Expr) -> sp.Expr:
    return sp.Add(*(factor * term for term in sp.Add.make_args(terms)))


def _innermost_renamed(expr: sp.Expr) -> sp.Expr:
    """Give innermost sums over a symmetric array one dummy index, so that the halves of its form add up."""

    def rename(node: Total) -> sp.Expr:
        return node.xreplace({node.index: node.index.copy_number(1)})

    return expr.replace(
        lambda node: (
            isinstance(node, Total)
            and not node.body.has(Total, node.index.copy_number(1))
            and any(node.index in array.indices[-2:] for array in node.body.atoms(Symmetric))
        ),
        rename,
    )
