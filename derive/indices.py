"""Indices, the entries of arrays, and sums over them."""

import sympy as sp

# Copies 0 and 1 of an index are for sums, and these for the rows and columns of a Jacobian.
ROW, COLUMN = 2, 3


class Index(sp.Symbol):
    """An index that runs from 1 to its letter's capital: k and its copies k1, k2 … all run to K."""

    def __new__(cls, name: str, **assumptions: bool) -> Index:
        index: Index = super().__new__(cls, name, integer=True)
        return index

    @property
    def size(self) -> sp.Symbol:
        return sp.Symbol(self.name[0].upper(), integer=True, positive=True)

    def copy_number(self, number: int) -> Index:
        """Another index over the same range. Copy 0 is the plain letter."""
        return Index(f"{self.name[0]}{number or ''}")


class Symmetric(sp.Indexed):
    """An entry of an array that is symmetric in its last two indices."""

    def __new__(cls, base: sp.IndexedBase, *indices: sp.Expr) -> Symmetric:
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


class Kronecker(sp.Function):
    """1 if the two indices are equal, else 0."""


def renumbered(expr: sp.Expr, number: int) -> sp.Expr:
    """With this copy of each free index. A sum that would capture it takes another."""
    copies = {index: index.copy_number(number) for index in indices_of(expr)}
    captors = [node for node in expr.atoms(Total) if node.index in {copies.get(index) for index in indices_of(node)}]
    return expr.xreplace({n: n.xreplace({n.index: n.index.copy_number(1)}) for n in captors}).xreplace(copies)
