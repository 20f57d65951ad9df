"""Equations as LaTeX and as plain text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable
from keyword import iskeyword
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.latex import LatexPrinter, greek_letters_set
from sympy.printing.str import StrPrinter

from saddlemix.derive.functions import Parameter
from saddlemix.derive.indices import Index, name_of
from saddlemix.derive.matrices import Matrix, Tr, Transposed
from saddlemix.derive.means import Average
from saddlemix.derive.terms import Dot, Form, Kron, Trace
from saddlemix.specialise import operators
from saddlemix.specialise.operators import Root

COLUMNS, CONTINUED = 100, " " * 6
_ROW_WIDTH = 46  # in visible characters, which fits an article's page
_NAMES = {
    "lam": r"\lambda",
    "loss": r"\ell",
    "positive": r"\ell_{+}",
    "risk": r"\mathcal{R}",
    "penalty": "r",
    "free_energy": "f",
    "test_error": r"\epsilon_{\mathrm{test}}",
    "train_error": r"\epsilon_{\mathrm{train}}",
    "train_loss": r"\epsilon_{\ell}",
    "nonzero_fraction": r"\epsilon_{\neq 0}",
    "mean_loss_h": r"\bar{\ell}",
    "mean_loss_omega": r"\bar{\ell}",
}
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθκλμνξπρστφχψω"
}


class InOrder(sp.Function):
    """A sum that is shown in the order of its terms."""


def aligned(groups: Iterable[list[str]]) -> str:
    body = " \\\\[1.5ex]\n".join(" \\\\\n".join(rows) for rows in groups if rows)
    return f"\\begin{{align*}}\n{body}\n\\end{{align*}}"


def prose(notes: Iterable[str]) -> str:
    return " ".join(notes).replace("$", "").replace("^1 ", " ").replace("^1;", ";").replace("^1.", ".")


def wrapped(lines: str) -> str:
    """At `COLUMNS`. An indented line is a formula, which goes on further in, and is broken at its outermost sign."""
    rows = []
    for line in lines.split("\n"):
        if not line.startswith("  ") and not re.match(r"\S+ [=~] ", line):
            rows += textwrap.wrap(line, COLUMNS, break_on_hyphens=False) or [""]
            continue
        while len(line) > COLUMNS and (places := _breaks(line)):
            place = min(places, key=lambda place: (place < COLUMNS / 3, places[place], -place))
            rows.append(line[:place])
            line = CONTINUED + line[place:].lstrip()
        rows.append(line)
    return "\n".join(rows)


def _breaks(line: str) -> dict[int, int]:
    """The places before an operator, each with its depth in brackets. A product is the last resort."""
    depth, places = 0, {}
    for found in re.finditer(
        r"""(?<![\w'])(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|\*\*|[(\[)\]*/]| [-+] |(?<=,) """, line[:COLUMNS]
    ):
        depth += (found[0] in "([") - (found[0] in ")]")
        if found[0].strip() in ("+", "-", "", "*", "/") and found.start() > len(CONTINUED) + 1:
            places[found.start()] = 2 * depth + 3 * (found[0] in "*/")
    return places


def text(equation: sp.Eq, relation: str = "=") -> str:
    relation = "~" if isinstance(equation.rhs, operators.Normal) else relation
    return f" {relation} ".join(_Text().doprint(_roots_joined(side)) for side in equation.args)


def display(equations: Iterable[sp.Eq]) -> str:
    return aligned([[row for equation in equations for row in latex_rows(equation)]])


def latex_rows(equation: sp.Eq, relation: str = "=") -> list[str]:
    """Rows of an `align`, broken between terms where the equation is too wide. Each case has its condition after it."""
    printer, (left, right) = _Latex(), equation.args
    if isinstance(right, sp.Piecewise):
        cases, rows = [(printer.doprint(_roots_joined(value)), when) for value, when in _with_ranges(right)], []
        if all(_width(code) + _width(printer.doprint(when)) < _ROW_WIDTH for code, when in cases):
            body = r" \cr ".join(f"{code}, & {printer.doprint(when)}" for code, when in cases)
            return [rf"{printer.doprint(left)} &= \begin{{cases}} {body} \end{{cases}}"]
        for value, when in _with_ranges(right):
            *first, last = latex_rows(sp.Eq(left, value, evaluate=False))
            rows += [*first, rf"{last}, \qquad {printer.doprint(when)}"]
        return rows
    rows = [f"{printer.doprint(left)} &" + (r"\sim" if isinstance(right, operators.Normal) else relation)]
    width = 0.0
    for number, code in enumerate(_fragments(printer, right)):
        size = _width(code)
        if number and width + size > _ROW_WIDTH:
            rows.append(r"&\quad")
            width = 0
        rows[-1] += f" {code}"
        width += size
    return rows


def _fragments(printer: _Latex, expr: sp.Expr) -> list[str]:
    """The terms with their signs. One that is too wide is opened at its last factor, if that is a sum."""
    fragments: list[str] = []
    for term in map(_roots_joined, _in_order(expr)):
        parts = [printer.doprint(term)]
        sums = [node for node in _outer_sums(term) if _width(printer.doprint(node)) > _ROW_WIDTH / 2]
        if _width(parts[0]) > _ROW_WIDTH and sums and (inner := _bracketed(printer.doprint(sums[0]))) in parts[0]:
            (before, after), parts = parts[0].split(inner, 1), _fragments(printer, sums[0])
            is_free = before.count("{") == before.count("}") and before.count(r"\left") == before.count(r"\right")
            parts[0], parts[-1] = rf"{before}\Big({parts[0]}", parts[-1]
            parts = [*parts[:-1], rf"{parts[-1]}\Big){after}"] if is_free else [before + inner + after]
        fragments += [parts[0] if parts[0].startswith("-") or not fragments else f"+ {parts[0]}", *parts[1:]]
    return fragments


def _outer_sums(term: sp.Expr) -> list[sp.Expr]:
    if isinstance(term, sp.Sum | operators.Over | operators.Lowest):
        return _outer_sums(term.args[0])
    return [term] if term.is_Add else [node for part in term.args if term.is_Mul for node in _outer_sums(part)]


def _with_ranges(cases: sp.Piecewise) -> list[tuple[sp.Expr, sp.Expr]]:
    """Each condition in full: a case holds only where the one before it does not."""
    found, before = [], None
    for value, given in cases.args:
        condition = given.reversed if isinstance(given, sp.Ge | sp.Gt) else given
        is_chained = (
            before is not None
            and before.rel_op in ("<", "<=")
            and (condition == sp.true or condition.lhs == before.lhs)
        )
        if is_chained and before is not None:
            lower = (sp.Lt if before.rel_op == "<=" else sp.Le)(before.rhs, before.lhs, evaluate=False)
            found.append((value, lower.reversed if condition == sp.true else operators.Between(lower, condition)))
        else:
            found.append((value, condition))
        before = condition if condition.is_Relational else None
    return found


def latex_prose(words: str) -> str:
    """$…$ marks a name, which may have an index or a power, as in m_k and epsilon^2."""

    def math(name: str) -> str:
        base, _, power = name.partition("^")
        if indexed := re.fullmatch(r"(.+)_([jk])", base):
            return f"${_latex_name(indexed[1])}_{indexed[2]}$"
        return f"${_latex_name(base)}" + f"^{{{power}}}" * (power not in ("", "1")) + "$"

    code = "".join(math(part) if n % 2 else _escaped(part) for n, part in enumerate(words.split("$")))
    code = re.sub(r"\$ ([=+]) (?:\$|(-?[\d.]*\d))", lambda m: f" {m[1]} " + (f"{m[2]}$" if m[2] else ""), code)
    return "\n".join(textwrap.wrap(code.replace("$ $", " ").replace(" -1", " $-1$"), COLUMNS, break_on_hyphens=False))


def appearance(name: str) -> str:
    """How a name looks in print. Two names that look alike must not meet in one system."""
    return _latex_name(_GREEK.get(normal := unicodedata.normalize("NFKC", name), normal))


def _in_order(expr: sp.Expr) -> list[sp.Expr]:
    """The terms of a sum: envelopes last, and no minus sign in front if it can be helped."""
    if isinstance(expr, InOrder):
        return [*expr.args]
    terms = expr.as_ordered_terms() if expr.is_Add else [expr]
    terms.sort(key=lambda term: any(str(symbol).startswith("Psi") for symbol in term.free_symbols))
    first = next((term for term in terms if not term.could_extract_minus_sign()), terms[0])
    return [first, *(term for term in terms if term is not first)]


class _Common:
    def _as_ordered_terms(self, expr: sp.Expr, order: Any = None) -> list[sp.Expr]:
        return _in_order(expr)


def _width(code: str) -> float:
    """Roughly how many characters wide a formula is set. A fraction is narrower than its two halves."""
    visible = re.sub(r"\\(,|left|right|frac|operatorname|mathrm|limits|hat)|[{}^_ ]", "", code)
    return len(re.sub(r"\\[a-zA-Z]+", "x", visible)) * (0.8 if r"\frac" in code else 1.1) + 2


def _roots_joined(expr: sp.Expr) -> sp.Expr:
    """Write √2·x/(2√π√q) as x/√(2πq)."""

    def join(product: sp.Mul) -> sp.Expr:
        roots = [factor for factor in product.args if factor.is_Pow and abs(factor.exp) == sp.S.Half]
        if len(roots) < 2:
            return product
        parts = [factor.as_content_primitive(clear=True) for factor in product.args if factor not in roots]
        scale, rest = sp.Mul(*(content for content, _ in parts)), [primitive for _, primitive in parts]
        square = sp.Mul(*(root**2 for root in roots))
        if square.as_coeff_Mul()[0] == 2 and sp.fraction(scale)[1] % 2 == 0:
            scale, square = 2 * scale, square / 4
        return sp.Mul(scale, *rest, 1 / Root(1 / square) if sp.fraction(square)[0] == 1 else Root(square))

    def walk(node: sp.Expr) -> sp.Expr:
        if not node.has(sp.Pow):
            return node
        parts = [walk(argument) for argument in node.args]
        rebuilt = node.func(*parts, evaluate=False) if isinstance(node, sp.Function) else node.func(*parts)
        return join(rebuilt) if rebuilt.is_Mul else rebuilt

    return walk(expr)


def _escaped(words: str) -> str:
    """Text that LaTeX cannot mistake for a command. Anything unusual becomes its code point."""
    return re.sub(r"[^A-Za-z0-9_ .,:;()/=+'-]", lambda match: f"U+{ord(match[0]):04X}", words).replace("_", r"\_")


def _latex_name(name: str) -> str:
    if name in _NAMES:
        return _NAMES[name]
    if name.endswith("_hat") and not name.startswith("Psi_"):
        return rf"\hat{{{_latex_name(name.removesuffix('_hat'))}}}"
    if name.startswith("Psi_"):
        _, term, *by = re.split("_(?!hat)", name)
        return "".join(rf"\partial_{{{_latex_name(symbol)}}}" for symbol in by) + rf"\Psi^{{{_latex_name(term)}}}"
    if re.fullmatch(r"[A-Za-z]", name):
        return name
    letter = sp.latex(sp.Symbol(name)) if name.lower() in greek_letters_set else ""
    if letter.startswith("\\"):
        return letter
    if match := re.fullmatch(r"([A-Za-z]+)_?(\d+)", name):
        return f"{_latex_name(match[1])}_{{{match[2]}}}"
    return rf"\,\mathrm{{{_escaped(name).replace(' ', '~')}}}\,"


def _rank(factor: sp.Expr) -> int:
    """How late in a product a factor stands, or 0 if it is part of the coefficient."""
    if factor.is_Add and factor.has(AppliedUndef, Average):
        return 7
    if isinstance(factor, sp.Symbol | sp.Indexed):
        return int(not isinstance(factor, Parameter) and name_of(factor).startswith(("Psi", "mean_")))
    kinds = (
        Root,
        sp.exp,
        sp.erfc,
        Tr | Dot | Form | Trace | Kron,
        Average,
        AppliedUndef,
        operators.Across | sp.Sum,
        operators.Least,
        sp.Integral,
    )
    return next((rank for rank, kind in enumerate(kinds, start=2) if isinstance(factor, kind)), 0)


def _primed(index: Index) -> str:
    return str(index.name[0] + "'" * int(index.name[1:] or 0))


class _Latex(_Common, LatexPrinter):
    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        return _primed(symbol) if isinstance(symbol, Index) else _latex_name(symbol.name)

    def _print_Parameter(self, parameter: Parameter) -> str:
        return f"{{{appearance(str(parameter.name))}}}"

    def _print_Indexed(self, entry: sp.Indexed) -> str:
        name, indices = _latex_name(name_of(entry)), " ".join(map(self._print, entry.indices))
        return f"{name[:-1]}, {indices}}}" if re.search(r"_\{\d+\}$", name) else f"{name}_{{{indices}}}"

    def _print_Pow(self, power: sp.Pow) -> str:
        base, exponent = power.args
        if power.is_commutative and exponent.could_extract_minus_sign():
            return self._fraction([power])
        if exponent == sp.S.Half:
            return rf"\sqrt{{{self._print(base)}}}"
        code = self._print(base)
        if not (base.is_Symbol or isinstance(base, sp.Indexed | Matrix) or (base.is_Integer and base > 0)):
            code = _bracketed(code)
        elif "^" in code:
            code = f"{{{code}}}"
        return f"{code}^{{{exponent if exponent.is_Rational else self._print(exponent)}}}"

    def _print_Sum(self, node: sp.Sum) -> str:
        return self._over(r"\sum", node.function, *reversed(node.variables))

    def _print_Least(self, node: operators.Least) -> str:
        return self._over(r"\min", *node.args)

    def _over(self, operator: str, body: sp.Expr, *indices: Index) -> str:
        code = self._print(body)
        is_term = not (body.is_Add or code.startswith("-"))
        return f"{operator}_{{{', '.join(map(self._print, indices))}}} {code if is_term else _bracketed(code)}"

    def _print_Mul(self, product: sp.Mul) -> str:
        """Sums, integrals, special functions and matrices follow their coefficient, rather than sit on top of it."""
        numbers, matrices = product.args_cnc()
        tall = sorted((factor for factor in numbers if _rank(factor)), key=lambda f: (_rank(f), sp.default_sort_key(f)))
        scale, rest = product.as_coeff_Mul()[0], [f for f in numbers if not (f.is_Number or _rank(f))]
        front = self._fraction([abs(scale), *sorted(rest, key=sp.default_sort_key)], is_whole=not (tall or matrices))
        factors = [self._factor(factor) for factor in (*tall, *matrices)]
        for place, factor in enumerate(tall):  # its scope would take in whatever follows
            if isinstance(factor, sp.Sum | operators.Least) and place + 1 < len(factors):
                factors[place] = _bracketed(factors[place])
        return "- " * bool(scale < 0) + " ".join(factors if front == "1" and factors else [front, *factors])

    def _fraction(self, factors: list[sp.Expr], *, is_whole: bool = True) -> str:
        above, below = [], []
        for factor in factors:
            base, exponent = factor.args if factor.is_Pow else (factor, sp.S.One)
            if factor.is_Rational:
                above.append(sp.Integer(factor.p))
                below.append(sp.Integer(factor.q))
            elif exponent.could_extract_minus_sign():
                below.append(base if exponent == -1 else sp.Pow(base, -exponent, evaluate=False))
            else:
                above.append(factor)
        above, below = ([factor for factor in side if factor != 1] for side in (above, below))
        if below:
            return rf"\frac{{{self._side_by_side(above)}}}{{{self._side_by_side(below)}}}"
        return self._side_by_side(above, is_whole)

    def _side_by_side(self, factors: list[sp.Expr], is_whole: bool = True) -> str:
        if len(factors) == 1 and is_whole:
            return str(self._print(factors[0]))
        first, *others = map(self._factor, factors or [sp.S.One])
        return " ".join([first, *(rf"\cdot {code}" if code[0].isdigit() else code for code in others)])

    def _factor(self, factor: sp.Expr) -> str:
        return _bracketed(self._print(factor)) if factor.is_Add else str(self._print(factor))

    def _print_AppliedUndef(self, call: sp.Expr) -> str:
        argument, *indices = map(self._print, call.args)
        return f"{{{_latex_name(call.name)}}}" + f"_{{{' '.join(indices)}}}" * bool(indices) + _around(argument)

    def _print_erfc(self, node: sp.erfc) -> str:
        return rf"\operatorname{{erfc}}{_bracketed(self._print(_over_root(node.args[0])))}"

    def _print_Root(self, root: Root) -> str:
        code = self._print(root.args[0])
        return rf"\sqrt{{{code}}}" if root.is_commutative else f"{{{code}}}^{{1/2}}"

    def _print_exp(self, node: sp.exp) -> str:
        code = self._print(node.args[0])
        return f"e^{{{code}}}" if sp.count_ops(node.args[0]) <= 2 else rf"\exp{_bracketed(code)}"

    def _print_EntriesBase(self, call: operators.EntriesBase) -> str:
        return rf"\operatorname{{{_function_name(call)}}}({self._print(call.args[0])})"

    def _print_argmin(self, call: sp.Function) -> str:
        objective, *bound = map(self._print, call.args)
        return rf"\operatorname{{{_function_name(call)}}}_{{{' : '.join(bound)}}}{_bracketed(objective)}"

    _print_argmax = _print_argmin

    def _print_diff(self, call: operators.diff) -> str:
        return rf"\frac{{\partial {self._print(call.args[0])}}}{{\partial {self._print(call.args[1])}}}"

    def _print_prox(self, call: operators.prox) -> str:
        step, at, function = call.args
        scaled = f"{self._factor(step)} " * (step != 1) + self._print(function)
        return rf"\operatorname{{prox}}_{{{scaled}}}{_bracketed(self._print(at))}"

    def _print_Tr(self, trace: sp.Expr) -> str:
        """Of a product with one transpose, it is an inner product."""
        factors = sp.Mul.make_args(trace.args[0])
        plain = [factor.args[0] if isinstance(factor, Transposed) else factor for factor in factors]
        if len(factors) != 2 or sum(isinstance(factor, Transposed) for factor in factors) != 1:
            return rf"\operatorname{{tr}}({self._print(trace.args[0])})"
        return self._inner(*plain)

    def _inner(self, left: sp.Expr, right: sp.Expr) -> str:
        if left == right:
            return rf"\lVert {self._print(left)} \rVert^{{2}}"
        return rf"\langle {self._print(left)}, {self._print(right)} \rangle"

    def _print_Dot(self, node: sp.Expr) -> str:
        return self._inner(*node.args)

    def _print_Trace(self, node: sp.Expr) -> str:
        return rf"\operatorname{{tr}}({' '.join(map(self._print, node.args))})"

    def _print_Form(self, node: sp.Expr) -> str:
        return rf"{self._factor(node.args[1])}^{{\top}} {self._factor(node.args[0])} {self._factor(node.args[1])}"

    def _print_Inverse(self, node: sp.Expr) -> str:
        return f"{self._factor(node.args[0])}^{{-1}}"

    def _print_Kron(self, node: sp.Expr) -> str:
        return r" \otimes ".join(map(self._print, node.args))

    def _print_Lowest(self, node: operators.Lowest) -> str:
        return self._over(r"\max" if isinstance(node, operators.Highest) else r"\min", *node.args)

    _print_Highest = _print_Lowest

    def _print_Over(self, node: operators.Over) -> str:
        return self._over(r"\operatorname{E}", *node.args)

    def _print_Across(self, node: operators.Across) -> str:
        return self._over(r"\sum", *node.args)

    def _print_Normal(self, law: operators.Normal) -> str:
        return r"\mathcal{N}" + _bracketed(", ".join(map(self._print, law.args)))

    def _print_Verbatim(self, formula: operators.Verbatim) -> str:
        return str(formula.name.partition("|")[2])

    def _print_Between(self, node: operators.Between) -> str:
        lower, upper = map(self._print, node.args)
        return str(lower + upper.removeprefix(self._print(node.args[1].lhs)))

    def _print_ComparisonBase(self, node: operators.ComparisonBase) -> str:
        return f" {node.latex} ".join(map(self._print, node.args))


def _bracketed(code: str) -> str:
    return rf"\left({code}\right)"


def _around(code: str) -> str:
    return r"\mathopen{}" + _bracketed(code) if r"\frac" in code else f"({code})"


def _over_root(argument: sp.Expr) -> sp.Expr:
    """√2·x/2 as x/√2."""
    return argument.xreplace({sp.sqrt(2): 2 / Root(2)}) if sp.denom(argument.as_coeff_Mul()[0]) % 2 == 0 else argument


def _function_name(call: sp.Function) -> str:
    return type(call).__name__.removeprefix("entry_")


class _Text(_Common, StrPrinter):
    def _print_InOrder(self, terms: InOrder) -> str:
        return " + ".join(map(self._print, terms.args)).replace("+ -", "- ")

    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        return _primed(symbol) if isinstance(symbol, Index) else str(symbol.name)

    def _print_Parameter(self, parameter: Parameter) -> str:
        name = str(parameter.name)
        return name if name.isidentifier() and not iskeyword(name) else repr(name)

    def _print_Sum(self, node: sp.Sum) -> str:
        return f"sum_{'_'.join(map(self._print, reversed(node.variables)))}({self._print(node.function)})"

    def _print_prox(self, call: operators.prox) -> str:
        step, at, function = call.args
        return f"prox({f'{self.parenthesize(step, 49)}*' * (step != 1)}{function}, {self._print(at)})"

    def _print_Lowest(self, node: operators.Lowest) -> str:
        name = "max" if isinstance(node, operators.Highest) else "min"
        return f"{name}_{name_of(node.args[1])}({self._print(node.args[0])})"

    _print_Highest = _print_Lowest

    def _print_Over(self, node: operators.Over) -> str:
        return f"E[{self._print(node.args[0])}]"

    def _print_Across(self, node: operators.Across) -> str:
        return f"sum_{node.args[1]}({self._print(node.args[0])})"

    def _print_Verbatim(self, formula: operators.Verbatim) -> str:
        return str(formula.name.partition("|")[0])

    def _print_Trace(self, node: sp.Expr) -> str:
        return f"tr({'*'.join(map(self._print, node.args))})"

    def _print_Inverse(self, node: sp.Expr) -> str:
        return f"inverse({self._print(node.args[0])})"

    def _print_Root(self, root: Root) -> str:
        return f"sqrt({self._print(root.args[0])})"

    def _print_Least(self, node: operators.Least) -> str:
        return f"min_{self._print(node.args[1])}({self._print(node.args[0])})"

    def _print_Function(self, call: sp.Function) -> str:
        return f"{_function_name(call)}({self.stringify(call.args, ', ')})"

    def _print_ComparisonBase(self, node: operators.ComparisonBase) -> str:
        return f" {node.sign} ".join(map(self._print, node.args))
