"""Print steps in matrices as a NumPy function, on the stacks of `saddlemix.numerics.stacks`."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from textwrap import indent

import sympy as sp
from sympy.core.function import Application, AppliedUndef

from saddlemix.derive.closed_root import positive_root
from saddlemix.derive.indices import Total, indices_of, name_of
from saddlemix.derive.matrices import (
    Matrix,
    SymmetricMatrix,
    Tr,
    Transposed,
    is_symbol,
    mentions,
    split,
    symmetrised,
    transposed,
)
from saddlemix.derive.means import RANDOM, Average, Expect, Steps, wrong
from saddlemix.specialise.printer import Code, python, quoted

HELPERS = "inverse mixed positive_root root_change sandwich shifted square_root symmetric total trace"


def function_source(name: str, steps: Steps, results: Iterable[sp.Expr], setting: Sequence[sp.Expr] = ()) -> str:
    """A function from the inputs, by name, to the results. It takes only the steps that they need."""
    writer = _Writer(steps, setting)
    names = [writer.code(result) for result in results]
    inputs = sorted(writer.given)
    lines = [f"{', '.join(inputs)} = itemgetter({', '.join(map(quoted, inputs))})(given)"]
    lines += ["", *writer.statements(), "", "return {", *(f"    {quoted(n)}: {n}," for n in names), "}"]
    return f"def {name}(given: Given) -> Given:\n" + indent("\n".join(lines), "    ")


class _Writer:
    def __init__(self, steps: Steps, setting: Sequence[sp.Expr]) -> None:
        self.steps = {name_of(symbol): (symbol, value) for symbol, value in steps.items()}
        self.setting = setting
        self.lines: dict[str, str] = {}
        self.given: set[str] = set()
        self.moments: dict[str, str] = {}  # name → the product that the quadrature averages

    def statements(self) -> list[str]:
        if self.moments:
            self.lines["average"] = "\n".join(
                [
                    f"[{', '.join(self.moments)}] = average(",
                    f"    {self.lines['average']},",
                    f"    [{', '.join(map(quoted, self.moments.values()))}],",
                    ")",
                ]
            )
        return list(self.lines.values())

    def code(self, node: sp.Expr) -> str:
        if is_symbol(node):
            return self._symbol(name_of(node))
        if node.is_number:
            return python(node)
        if isinstance(node, Total):
            return self._total(node)
        if isinstance(node, Expect | Average):
            return self._mean(node.args[0])
        if isinstance(node, Transposed):
            return f"{self.code(node.args[0])}.mT"
        if isinstance(node, Tr | AppliedUndef | wrong | positive_root):
            name = "trace" if isinstance(node, Tr) else type(node).__name__
            name = name if name in [*HELPERS.split(), "zeros_like"] else self._symbol(name)
            return f"{name}({', '.join(map(self.code, node.args))})"
        if node.is_commutative:
            return python(self._scalar(node))
        return self._sum(node) if node.is_Add else self._product(node)

    def _symbol(self, name: str) -> str:
        if name not in self.steps:
            self.given.add(name)
        elif name not in self.lines:
            symbol, value = self.steps[name]
            if isinstance(symbol, SymmetricMatrix) and value.has(Expect):
                halves = sp.Add(*map(_response_first, sp.Add.make_args(value)))
                code = self.code(halves) if halves == symmetrised(halves) else f"symmetric({self.code(halves)})"
            else:
                code = self.code(value)
            self.lines[name] = f"{name} = {code}"
        return name

    def _scalar(self, node: sp.Expr) -> sp.Expr:
        if node.is_Add or node.is_Mul or node.is_Pow or _is_entrywise(node):
            return node.func(*map(self._scalar, node.args))
        return node if node.is_number else Code(self.code(node))

    def _sum(self, node: sp.Expr) -> str:
        number = sp.Add(*(term for term in node.args if term.is_commutative))
        matrices = sorted((self.code(term) for term in node.args if not term.is_commutative), key=_sign_last)
        code = " + ".join(matrices).replace("+ -", "- ")
        return code if number == 0 else f"shifted({code}, {self.code(number)})"

    def _product(self, node: sp.Expr) -> str:
        number, chain = split(node)
        factors = [
            f"inverse({self.code(f.base)})" if f.is_Pow else f"({self.code(f)})" if f.is_Add else self.code(f)
            for f in chain
        ]
        matrix = " @ ".join(factors)
        return python(self._scalar(number) * Code(f"({matrix})" if len(chain) > 1 and number != 1 else matrix))

    def _total(self, node: Total) -> str:
        loadings = [factor for factor in sp.Mul.make_args(node.body) if len(indices_of(factor)) == 2]
        if not loadings:
            return f"total({self.code(node.body)})"
        (loading,) = loadings
        flip = ".T" if loading.indices[0] == node.index else ""
        return f"mixed({self.code(loading)}{flip}, {self.code(node.body / loading)})"

    def _mean(self, integrand: sp.Expr) -> str:
        if is_symbol(integrand) and integrand.is_commutative:
            return self._moment([integrand])
        if isinstance(integrand, Tr):
            chain = split(integrand.args[0])[1]
            start = next((n for n, factor in enumerate(chain) if isinstance(factor, Transposed)), 0)
            return self._moment(chain[start:] + chain[:start], prefix="tr ")
        runs = [list(run) for _, run in groupby(split(integrand)[1], lambda factor: mentions(factor, RANDOM))]
        if len(runs) == 1:
            return self._moment(runs[0])
        left, middle, right = runs
        return f"sandwich({self._moment(left, right)}, {self.code(sp.Mul(*middle))})"

    def _moment(self, *sides: Sequence[sp.Expr], prefix: str = "") -> str:
        """Ask the quadrature for the mean of a product, or of the outer product of two."""
        if "average" not in self.lines:
            self.lines[self._symbol("average")] = ", ".join(map(self.code, self.setting))
        words = [
            " ".join(f"{name_of(f.args[0])}'" if isinstance(f, Transposed) else name_of(f) for f in s) for s in sides
        ]
        request = prefix + " | ".join(words)
        name = "E_" + "_".join(request.replace("'", "T").replace("|", "by").split())
        self.moments[name] = request
        return name


def _is_entrywise(node: sp.Expr) -> bool:
    return isinstance(node, Application) and not isinstance(node, AppliedUndef | wrong | positive_root)


def _response_first(term: sp.Expr) -> sp.Expr:
    """A term of a symmetric sum, or its transpose: whichever needs no new moment."""
    ends = [split(mean.args[0])[1][-1] for mean in term.atoms(Expect)]
    return transposed(term) if any(isinstance(end, Matrix) and "response" in end.name for end in ends) else term


def _sign_last(code: str) -> tuple[bool, str]:
    return code.startswith("-"), code
