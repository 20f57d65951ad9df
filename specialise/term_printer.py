"""Print the steps of one term, for one convex function of a number, as the functions of a module."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import sympy as sp

from saddlemix.derive.envelope import Optimum
from saddlemix.derive.functions import Parameter
from saddlemix.derive.gaussian import Scratch, Slopes, averager, faint_averager, segment_slopes, taken
from saddlemix.derive.indices import COLUMN, ROW, Index, Total, indices_of, name_of, renumbered
from saddlemix.derive.matrices import total
from saddlemix.derive.means import Average, Steps, derivative_symbol
from saddlemix.derive.pieces import Graph, Segment, degree
from saddlemix.derive.stationarity import Half, Parts, is_condition
from saddlemix.specialise.printer import ArrayPrinter, Printer, parameter_name, quoted
from saddlemix.specialise.statements import Section, body, indented, listed, names_in

_DEVIATION = sp.Symbol("sd", positive=True)


class TermPrinter:
    """Each public method gives the body of the function of its name in `saddlemix.halves.HalfModule`."""

    def __init__(self, half: Half, graph: Graph, printer: Printer, spare: Callable[[str], str]) -> None:
        self.half, self.term, self.graph, self.printer, self.spare = half, half.term, graph, printer, spare
        self.best, self.scratch = Optimum(half.term.envelope), Scratch()
        mean, steps = averager(self.best, graph, self.scratch), half.means.steps | half.means.linearised
        order = sorted(steps, key=lambda symbol: not isinstance(steps[symbol], Average))
        self.means = {symbol: taken(steps[symbol], self.best, graph, mean) for symbol in order}
        self.constants = {name_of(symbol): value for symbol, value in self.means.items() if value.is_number}

    def equations(self) -> str:
        """Stationarity, and its Jacobian: the chain rule carries the envelope's derivatives to the variables."""
        half, term, printer = self.half, self.term, ArrayPrinter(self.printer)

        def code(value: sp.Expr, *axes: Index) -> str:
            return "None" if (value := self._simplified(value)) == 0 else printer.array(value, [*term.sites, *axes])

        def table(name: str, rows: Iterable[Iterable[str]]) -> list[str]:
            return [f"{name}=(", *(f"    {listed(row)}," for row in rows), "),"]

        def by(*arguments: sp.Symbol) -> str:
            return code(derivative_symbol(term, *arguments))

        columns = [indices_of(renumbered(variable, COLUMN)) for variable in half.variables]
        slopes = [[code(s, *axes) for s, axes in zip(half.slopes(a), columns, strict=True)] for a in term.arguments]
        parts = {numbers: self._simplified(part) for numbers, part in half.direct.items()}
        direct = parts_code(parts, half.variables, printer)
        call = [
            f"variables={listed(map(name_of, half.variables))},",
            f"arguments={listed(map(name_of, term.arguments))},",
            *table("slopes", slopes),
            f"weight={code(term.weight)},",
            f"gradient={listed(map(by, term.arguments))},",
            *table("hessian", ([by(first, second) for second in term.arguments] for first in term.arguments)),
            *[f"direct={direct},"] * (direct != "{}"),
        ]
        chained, linearised, df_d = map(self.spare, ("chained", "linearised", "df_d"))
        targets = listed(df_d + name_of(variable) for variable in half.variables)[1:-1]
        printer.lines.append("\n".join([f"{targets} = {chained}(", indented("\n".join(call)), ")"]))
        chain, printer.lines = printer.lines, []
        for result in half.equations:
            variable, factor = half.sources[result]
            # The stand-in index is for the axis that runs over the value and its derivatives.
            axes = *indices_of(variable), Index("column")
            printer.assign(name_of(result), factor * sp.Symbol(df_d + name_of(variable)), axes)
        sections = [
            ("The free energy's derivatives, each with its own gradient", chain),
            ("Stationarity", printer.lines),
        ]
        return self._body(sections, [f"return {linearised}({', '.join(map(name_of, half.equations))})"], self.means)

    def observables(self, *, with_results: bool) -> str:
        """The other half's observables need a loss's results, which share the work."""
        results = {s: value for s, value in self.half.equations.items() if with_results and not is_condition(s)}
        return self._returning({s: v for s, v in self.half.observables.items() if not indices_of(s)} | results)

    def site_observables(self) -> str:
        return self._returning({s: value for s, value in self.half.observables.items() if indices_of(s)})

    def tails(self) -> str | None:
        """Only if the first condition is a sum of mean slopes, and a sloping linear piece can flatten it."""
        conditions = [value for result, value in self.half.equations.items() if is_condition(result)]
        if not (conditions and self._has_slope and self.term.envelope.mean != 0):
            return None
        weight = conditions[0].replace(Total, lambda summand, _: summand)
        weight /= derivative_symbol(self.term, self.term.envelope.mean)
        if weight.has(*self.means) or weight == 0:
            return None
        parts = segment_slopes(self.best, self.graph, self.scratch)
        columns = zip(("log_masses", "slopes", "linear"), zip(*parts, strict=True), strict=True)
        ending = [f"    {name}={listed(map(self._scalar, column))}," for name, column in columns]
        name = self.spare("weight")
        section = self._assigned("Each site's weight", {name: (weight, indices_of(weight))})
        return self._body([section], ["return Tails(", f"    {name},", *ending, ")"], self.means)

    def faint(self, *, is_loss: bool) -> str | None:
        """Only where a linear piece can leave all of a result to a far tail."""

        def is_faint(segment: Segment) -> bool:
            if is_loss:
                return segment.is_kink or degree(segment.value) > 1
            return degree(segment.value) == 1 and bool(segment.lower.is_infinite or segment.upper.is_infinite)

        segments = {number: one for number, one in enumerate(self.graph.segments, start=1) if is_faint(one)}
        if not (segments and self._has_slope) or self.best.g_weight == 0:
            return None
        scratch = Scratch()
        unit, mean = faint_averager(self.best, segments, scratch)
        means = {s: mean(step.args[0]) for s, step in self.half.means.steps.items() if isinstance(step, Average)}
        results = {s: value for s, value in self.half.equations.items() if not is_condition(s)}
        section = self._assigned("Stationarity", {name_of(s): (value, indices_of(s)) for s, value in results.items()})
        return self._body([section], [f"return Faint({unit}, {_by_name(results)})"], means, scratch)

    @property
    def _has_slope(self) -> bool:
        return any(degree(segment.value) == 1 for segment in self.graph.segments)

    def _simplified(self, expr: sp.Expr) -> sp.Expr:
        symbols = expr.atoms(sp.Symbol, sp.Indexed)
        known = {symbol: self.constants[name_of(symbol)] for symbol in symbols if name_of(symbol) in self.constants}
        return expr.xreplace(known).replace(Total, total) if known else expr

    def _returning(self, steps: Steps) -> str:
        results = {name_of(symbol): (self._simplified(value), indices_of(symbol)) for symbol, value in steps.items()}
        return self._body([self._assigned("Observables", results)], [f"return {_by_name(steps)}"], self.means)

    def _assigned(self, heading: str, results: Mapping[str, tuple[sp.Expr, Sequence[Index]]]) -> Section:
        printer = ArrayPrinter(self.printer)
        for name, (value, axes) in results.items():
            printer.assign(name, value, axes)
        return heading, printer.lines

    def _body(self, results: Sequence[Section], ending: list[str], means: Steps, scratch: Scratch | None = None) -> str:
        printer, shared = ArrayPrinter(self.printer, self.spare("part")), (scratch or self.scratch).names
        for symbol, value in self.term.arguments.items():
            printer.assign(str(symbol), value, self.term.sites)
        used = names_in("\n".join(line for _, lines in results for line in lines))
        needed = {symbol: value for symbol, value in means.items() if name_of(symbol) in used}
        sections = [
            ("The envelope's arguments", [*printer.lines, f"{_DEVIATION} = sqrt({self.term.envelope.variance})"]),
            ("The segments of the function's graph", [self._step(*step) for step in shared.items()]),
            ("Gaussian means; Psi_x_y is the envelope's derivative by x and y", self._means(needed)),
        ]
        symbols = sp.Tuple(*shared, *means.values()).atoms(Parameter)
        params = {parameter_name(symbol): f"params[{symbol.name!a}]" for symbol in symbols}
        return body([*sections, *results], ending, params, self.spare)

    def _with_deviation(self, value: sp.Expr) -> sp.Expr:
        root = self.best.deviation
        return sp.S(value).xreplace({root: _DEVIATION, 1 / root: 1 / _DEVIATION})

    def _scalar(self, value: sp.Expr) -> str:
        return self.printer(self._with_deviation(value))

    def _step(self, value: sp.Expr, names: Sequence[sp.Symbol]) -> str:
        if not isinstance(value, Slopes):
            return f"{', '.join(map(str, names))} = {self._scalar(value)}"
        shared, results = sp.cse(value.args, sp.numbered_symbols("s", start=1))
        lines = [f"{name} = {self.printer(part)}" for name, part in shared]
        lines.append(f"return {', '.join(map(self.printer, results))}")
        return f"def {names[0]}(x: Any) -> Any:\n" + indented("\n".join(lines))

    def _means(self, needed: Steps) -> list[str]:
        values = [*map(self._with_deviation, needed.values())]
        calls = sorted({call for value in values for call in value.atoms(sp.Function)}, key=sp.default_sort_key)
        repeated = [call for call in calls if sum(value.count(call) for value in values) > 1]
        shared = dict(zip(repeated, sp.numbered_symbols("shared_", start=1), strict=False))
        return [f"{name} = {self.printer(call)}" for call, name in shared.items()] + [
            f"{name_of(symbol)} = {self.printer(value.xreplace(shared))}"
            for symbol, value in zip(needed, values, strict=True)
        ]


def parts_code(parts: Parts, variables: Sequence[sp.Expr], printer: ArrayPrinter) -> str:
    """A dictionary of those that are not 0."""

    def code(numbers: tuple[int, ...]) -> str:
        copies = map(renumbered, (variables[number] for number in numbers), (ROW, COLUMN), strict=False)
        return printer.array(parts[numbers], [index for copy in copies for index in indices_of(copy)])

    return "{" + ", ".join(f"{numbers}: {code(numbers)}" for numbers, part in parts.items() if part != 0) + "}"


def _by_name(steps: Steps) -> str:
    return "{" + ", ".join(f"{quoted(name)}: {name}" for name in map(name_of, steps)) + "}"
