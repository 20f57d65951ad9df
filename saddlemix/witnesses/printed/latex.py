"""Read equations that are printed as LaTeX, by the conventions of written mathematics.

Factors stand side by side. A sum over an index reaches to the next plus or minus sign. Brackets that follow a name
closely hold a function's arguments.
"""

import re

from saddlemix.witnesses.printed.tree import Line, Name, Node, Unreadable, call, cases

_TOKEN = re.compile(
    r"\\mathopen\{\}|(?:\\,)?\\mathrm\{[^{}]*\}(?:\\,)?|\\operatorname\{\w+\}(?:_d)?"
    r"|\\(?:begin|end)\{cases\}|\\text\{\w+\}(?:\\:)?|\\\\"
    r"|\\(?:left|right|Big)[()|\[\]]|\\[a-zA-Z]+|\\,|[\d.]+|\S"
)
_RELATIONS = {"<": "<", ">": ">", r"\leq": "<=", r"\geq": ">=", r"\neq": "!="}
_BRACKETS = {
    "{": "}",
    "(": ")",
    "[": "]",
    r"\left[": r"\right]",
    r"\left(": r"\right)",
    r"\Big(": r"\Big)",
    r"\left|": r"\right|",
}
_BRACKETS |= {r"\langle": r"\rangle", r"\lVert": r"\rVert"}
_ENDS = {*_BRACKETS.values(), *_RELATIONS, "", "+", "-", ",", ":", r"\,", r"\otimes", r"\wedge", r"\vee"}
_ENDS |= {"&", r"\cr", r"\\", r"\end{cases}"}
_FUNCTIONS = {rf"\{name}": name for name in ("exp", "log", "cosh", "sinh", "tanh")} | {r"\theta": "Heaviside"}
_FUNCTIONS |= {r"\max": "Max", r"\min": "Min"}
_LETTERS = {r"\lambda": "lam", r"\infty": "oo", "e": "E"}
_OBSERVABLES = {"{test}": "test_error", "{train}": "train_error", r"\ell": "train_loss", r"\neq0": "nonzero_fraction"}


def read_latex(latex: str) -> list[list[Line]]:
    """The lines of each system of equations."""
    return [_system(body) for body in re.findall(r"\\begin\{align\*\}\n(.*?)\n\\end\{align\*\}", latex, re.S)]


def _system(body: str) -> list[Line]:
    lines: list[Line] = []
    branches: list[tuple[Node, Node]] = []
    for row in re.split(r" \\\\(?:\[.*\])?\n", body.replace("\\\\\n&\\quad", "")):
        if not (sides := re.fullmatch(r"(.*?) &(=|\\simeq)(.*?)(?:, \\qquad (.*))?", row)):
            raise Unreadable(f"{row!r} is no equation")
        left, right = _formula(sides[1]), _formula(sides[3])
        if sides[4]:
            continued = bool(branches) and lines[-1].left == left
            branches = [*branches * continued, (right, _formula(sides[4]))]
            del lines[len(lines) - continued :]
            right = cases(branches)
        lines.append(Line(left, right, sides[2] != "="))
    return lines


def _formula(latex: str) -> Node:
    reader = _Reader(latex)
    node = reader.relation()
    reader.expect("")
    return node


class _Reader:
    def __init__(self, latex: str) -> None:
        self.latex, self.tokens = latex, _TOKEN.findall(latex)[::-1]

    @property
    def next(self) -> str:
        return str(self.tokens[-1]) if self.tokens else ""

    def take(self) -> str:
        return str(self.tokens.pop()) if self.tokens else ""

    def skip(self, token: str) -> bool:
        """Take the next token if it is this one."""
        return self.next == token and self.take() == token

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.skip(token):
                raise self.fault()

    def fault(self) -> Unreadable:
        return Unreadable(f"{self.latex.strip()!r} cannot be read at {self.next!r}")

    def relation(self) -> Node:
        node = self.conjunction()
        return call("or", node, self.relation()) if self.skip(r"\vee") else node

    def conjunction(self) -> Node:
        node = call("not", self.sum()) if self.skip(r"\neg") else self.sum()
        if self.next in _RELATIONS:
            node = call(_RELATIONS[self.take()], node, middle := self.sum())
            if self.next in _RELATIONS:
                node = call("and", node, call(_RELATIONS[self.take()], middle, self.sum()))
        return call("and", node, self.conjunction()) if self.skip(r"\wedge") else node

    def sum(self) -> Node:
        node = call("negative", self.term()) if self.skip("-") else self.term()
        while self.next in ("+", "-"):
            node = call(self.take(), node, self.term())
        return node

    def term(self) -> Node:
        node = self.factor()
        while self.next not in _ENDS:
            if self.next[0].isdigit():  # it would look like more digits
                raise self.fault()
            operator = "/" if self.skip("/") else "*"
            self.skip(r"\cdot")
            node = call(operator, node, self.factor())
        return call("kron", node, self.term()) if self.skip(r"\otimes") else node

    def factor(self) -> Node:
        if self.next == r"\sum" or self.tokens[-2:] == ["_", r"\min"]:
            reduction = self.take()[1:]
            self.expect("_")
            indices, node = _indices(self.verbatim()), self.term()
            for index in reversed(indices):
                node = call(f"{reduction} over", node, Name(index))
            return node
        if self.skip(r"\int"):
            self.expect(r"\limits", "_")
            lower = self.group()
            self.expect("^")
            upper, integrand = self.group(), self.sum()
            self.expect(r"\,", "d")
            return call("integral", integrand, self.atom(), lower, upper)
        node = self.atom()
        if isinstance(node, Name) and not node.indices:
            if self.skip("_"):
                number = re.match(r"\d*", label := self.verbatim())
                node = Name(node.name + (f"_{number[0]}" if number and number[0] else ""), _indices(label))
            if self.next == "(" or self.skip(r"\mathopen{}"):
                node = call(node.name, *self.arguments(), *map(Name, node.indices))
        if self.skip("^"):
            power = self.group()
            node = call("transpose", node) if power == Name("top") else call("**", node, power)
        return node

    def atom(self) -> Node:
        if self.next == "{" and self.tokens[-2:-4:-1] == [r"\theta", "}"]:  # a parameter, and not the step function
            return Name(self.verbatim()[1:])
        if self.next in (r"\langle", r"\lVert"):
            first, *second = self.arguments()
            inner = call("tr", call("*", first, call("transpose", *second or [first])))
            return inner if second else call("**", inner, 0.5)
        if self.next in _BRACKETS:
            return call("Abs", self.group()) if self.next == r"\left|" else self.group()
        if self.next in _ENDS or self.next in "^_":
            raise self.fault()
        token = self.take()
        if token[0].isdigit():
            return float(token)
        if token in _FUNCTIONS or token.startswith(r"\operatorname"):
            return self.function(_FUNCTIONS.get(token) or re.sub(r"\\operatorname|[{}]", "", token))
        if token == r"\begin{cases}":
            return cases(self.branches())
        if token == r"\frac":
            return self.fraction()
        if token == r"\sqrt":
            degree = self.group() if self.next == "[" else 2.0
            return call("**", self.group(), call("/", 1.0, degree))
        return Name(self.name(token))

    def name(self, token: str) -> str:
        if token == r"\boldsymbol":
            return "e" if (letter := self.named()) == "E" else letter
        if token in (r"\hat", r"\bar"):
            return f"{self.named()}_{token[1:]}"
        if token == r"\Psi" and self.skip("^"):
            return f"Psi^{self.named()}"
        if token == r"\partial" and self.skip("_"):
            return f"d/d{self.named()} {self.name(self.take())}"
        if token == r"\epsilon" and self.skip("_"):
            label = self.verbatim().replace(r"\mathrm", "")
            return _OBSERVABLES.get(label, f"epsilon_{label}")
        return _LETTERS.get(token) or re.sub(r"\\,|\\mathrm|[\\{}]", "", token)

    def named(self) -> str:
        if not isinstance(node := self.group(), Name):
            raise self.fault()
        return node.name

    def function(self, name: str) -> Node:
        bound: list[Node] = []
        if self.skip("_"):  # the variable, and perhaps a constraint on it
            self.expect("{")
            bound.append(self.sum())
            if self.skip(":"):
                bound.append(self.relation())
            self.expect("}")
        power = self.group() if self.skip("^") else None
        braced = self.skip("{")
        node = call(name, *bound, *self.arguments()) if name == "prox" else call(name, *self.arguments(), *bound)
        self.expect(*"}" * braced)
        return node if power is None else call("**", node, power)

    def branches(self) -> list[tuple[Node, Node]]:
        value = self.sum()
        self.skip(",")
        self.expect("&")
        self.skip(r"\text{for}\:")
        branch = value, 1.0 if self.skip(r"\text{otherwise}") else self.relation()
        if self.skip(r"\cr") or self.skip(r"\\"):
            return [branch, *self.branches()]
        self.expect(r"\end{cases}")
        return [branch]

    def fraction(self) -> Node:
        if self.tokens[-2] != r"\partial" or self.tokens[-3] == "_":
            return call("/", self.group(), self.group())
        self.expect("{", r"\partial")
        changed = self.sum()
        self.expect("}", "{", r"\partial")
        node = call("diff", changed, self.sum())
        self.expect("}")
        return node

    def group(self) -> Node:
        node, *others = self.arguments()
        if others:
            raise self.fault()
        return node

    def arguments(self) -> list[Node]:
        if self.next not in _BRACKETS:
            raise self.fault()
        closing, nodes = _BRACKETS[self.take()], [self.relation()]
        while self.skip(","):
            nodes.append(self.relation())
        self.expect(closing)
        return nodes

    def verbatim(self) -> str:
        """The contents of a group that holds a label, not a formula."""
        self.expect("{")
        label = ""
        while self.next not in ("}", ""):
            label += self.take()
        self.expect("}")
        return label


def _indices(label: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[a-z]'*", label))
