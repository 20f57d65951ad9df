"""Put into the derived steps what one mixture's inputs settle: a weight of 1, a basis of one member, a single block."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from saddlemix.derive.indices import Index, Kronecker, Symmetric, Total, entry, indices_of, name_of
from saddlemix.derive.matrices import Matrix, is_symbol, substituted
from saddlemix.derive.stationarity import Half
from saddlemix.derive.terms import Rewrite


@dataclass
class Setting:
    """The inputs that are left, notes on their meaning, and the passes that take the others out."""

    values: dict[str, Any]
    notes: list[str]
    passes: list[Rewrite] = field(default_factory=list)
    settled: set[str] = field(default_factory=set)  # results whose equations are left out

    is_shared: bool = True  # whether all kinds of samples have the same order parameters

    def applied(self, half: Half) -> Half:
        half = half.without(self.settled)
        for rewrite in self.passes:
            half = half.rewritten(rewrite)
        return half

    def fix(self, name: str, value: sp.Expr | int) -> None:
        self.values.pop(name, None)
        self.settled |= {name, f"{name}_condition"}
        self.passes.append(lambda expr: substituted(expr, lambda node: sp.S(value) if _is_named(node, name) else None))

    def drop(self, letter: Index) -> None:
        """An index that has a single value."""

        def rule(node: sp.Expr) -> sp.Expr | None:
            if isinstance(node, Total) and node.index.size == letter.size:
                return substituted(node.body, rule)
            if not isinstance(node, sp.Indexed | Matrix):
                return None
            kept = [index for index in node.args[1:] if index.size != letter.size]
            is_array = isinstance(node, Matrix) or (isinstance(node, Symmetric) and len(kept) > 1)
            return node.func(node.args[0], *kept) if is_array else entry(name_of(node), *kept)

        self.passes.append(lambda expr: substituted(expr, rule))

    def by_sites(self, loading: str, letter: Index, site: Index) -> None:
        """A basis with a member for each site, whose loadings are then the identity."""
        self.values.pop(loading, None)
        self.is_shared = False
        copies = {letter.copy_number(number): site.copy_number(number) for number in range(4)}

        def rule(node: sp.Expr) -> sp.Expr | None:
            return Kronecker(*indices_of(node)) if _is_named(node, loading) else None

        self.passes.append(lambda expr: substituted(expr, rule).xreplace(copies))

    def hide(self, names: Iterable[str]) -> None:
        self.settled |= set(names)


def _is_named(node: sp.Expr, name: str) -> bool:
    return is_symbol(node) and type(node) is not Index and name_of(node) == name
