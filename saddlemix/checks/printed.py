"""The check that what is printed is what is solved: the text and the LaTeX, read back and evaluated at the root."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Literal

import numpy as np

from saddlemix.arrays import Array
from saddlemix.checks.case import AGREEMENT, Case, tolerance
from saddlemix.checks.report import Comparison, Finding, Skipped
from saddlemix.checks.roots import Root, root_at
from saddlemix.errors import ConvergenceError, InputError
from saddlemix.results.results import OBSERVABLES
from saddlemix.specialise.equations import Equations
from saddlemix.witnesses.printed.algebra import add
from saddlemix.witnesses.printed.evaluation import Scope
from saddlemix.witnesses.printed.latex import read_latex
from saddlemix.witnesses.printed.text import read_text
from saddlemix.witnesses.printed.tree import Call, Line, Name, Unreadable

if TYPE_CHECKING:
    from saddlemix.model import Model

Format = Literal["text", "LaTeX"]
SAMPLED = 2e-3  # the error of a sampled mean that the scatter of its copies does not show
SCATTER = 3  # standard deviations of one copy, which the mean of all exceeds once in 10,000 times
HOPELESS = 0.2  # a relative tolerance that would let a wrong factor through
_LARGE_ALPHA = 1e6


def printed_equations(case: Case) -> Iterator[Finding]:
    """For each format, at the point and in each limit, the line that is furthest from its tolerance."""
    points = {"": (case.alpha, case.lam), " at lam=0": (case.alpha, 0.0), " at lam=inf": (case.alpha, inf)}
    for place, point in (points | {" at alpha=inf": (inf, case.lam)}).items():
        try:
            found = line_by_line(case.model, *point)
        except (InputError, ConvergenceError) as refusal:
            yield Skipped(str(refusal), place.strip())
            continue
        for form, findings in found.items():
            compared = [finding for finding in findings if isinstance(finding, Comparison)]
            if worst := max(compared, key=_badness, default=None):
                yield Comparison(f"{form}{place}: {worst.quantity}", worst.value, worst.reference, worst.tolerance)
            if skipped := [finding for finding in findings if isinstance(finding, Skipped)]:
                yield Skipped(skipped[0].reason, f"{form}{place}: {', '.join(one.quantity for one in skipped)}")


def line_by_line(model: Model, alpha: float, lam: float) -> dict[Format, list[Finding]]:
    """A finding for each saddle-point equation, observable and parameter, and for the free energy."""
    limit = {"alpha": alpha} if alpha == inf else {"lam": lam} if lam in (0, inf) else {}
    equations, root = model.equations(**limit), root_at(model, alpha, lam)
    systems = [one for one in (equations, equations.otherwise, equations.solved) if one]
    # Of two branches, the first is that of data that can be fitted.
    holding = [int(not root.is_fitted)] if equations.otherwise else range(len(systems))
    found: dict[Format, list[Finding]] = {"text": [], "LaTeX": []}
    for form, findings in found.items():
        try:
            lines = read_text(str(equations)) if form == "text" else read_latex(equations.latex())
            for number in holding:
                findings += _System(model, systems[number], lines[number], root).findings()
        except Unreadable as fault:
            findings.append(Comparison(str(fault), np.nan, np.nan, 0))
    return found


@dataclass
class _System:
    model: Model
    equations: Equations
    lines: list[Line]
    root: Root

    def findings(self) -> list[Finding]:
        self.overflowed = False
        with np.errstate(all="ignore", over="call", call=lambda *_: setattr(self, "overflowed", True)):
            scope = self._scope(self.root.point)
            unit = float(scope.value(Name("epsilon")).mean()) if "epsilon" in scope.definitions else None
            self.unknowns = self.root.unknowns(self.equations, unit)
            self.scope = self._scope(self.root.point | self.unknowns)
            solved_for = {line.left.name for line in self.lines if isinstance(line.left, Name) and line.right != 0}
            if any(not self.unknowns[name].any() for name in solved_for & {"Q", "V"}):
                raise InputError("W is 0 or held on a kink, where the equations divide by 0.")
            expected = {"f": self.root.free_energy(unit)}
            expected |= {name: (float(getattr(self.root.solution, name)), 0.0) for name in OBSERVABLES}
            found = [self._claim(line) for line in self.scope.claims]
            for name, line in self.scope.definitions.items():
                if isinstance(line.right, Call) and line.right.function == "diff":
                    continue  # only its mean counts, which costs far less than its value at each node
                value = self.scope.value(line.left)
                if name in expected:
                    reference, error = expected[name]
                    found.append(self._compared(name, value, np.array([[reference]]), max(1, abs(reference)), error))
        return found

    def _scope(self, given: Mapping[str, Array]) -> Scope:
        outputs, d = self.model.problem.outputs, int(self.equations.values.get("d", 1))
        return Scope(
            self.lines,
            {**self.equations.values, **given},
            {"xi": outputs, "xi0": outputs, "eta": outputs * d},
            self.root.seen,
        )

    def _claim(self, line: Line) -> Finding:
        scope = self.scope
        match line.left, line.right:
            case Name(name), _ if line.is_asymptotic:
                far = self._scope({"alpha": np.array(_LARGE_ALPHA)}).value(line.right)
                solved = self.model.solve([_LARGE_ALPHA, inf], self.root.point["lam"] or 1).test_error
                term = (solved[0] - solved[1]) * _LARGE_ALPHA
                quantity = f"the term of {name} in 1/alpha"
                return Comparison(quantity, float(far.mean() - solved[1]) * _LARGE_ALPHA, term, 1e-2 * abs(term) + 1e-8)
            case Name(name), Call("argmin", (objective, variable)):  # a number, which need not be the only one
                at, offsets = scope.value(line.left), np.geomspace(1e-6, 1e3, 100)[:, None] * [-1, 1]
                around = scope.with_value(variable, at + offsets.reshape(-1, *[1] * at.ndim)).value(objective)
                here = scope.with_value(variable, at).value(objective)
                return self._compared(f"the risk at {name}", np.minimum(around.min(axis=0), here), here, 1)
            case Name(name), _:
                given = scope.value(line.left)
                size = float(np.abs(given).max()) + float(np.abs(self.unknowns["Q"]).max()) ** 0.5 * (name in "mb")
                value = add(scope.value(line.right), 0 * given)
                value, given = (self.root.seen(side) if name in "QV" else side for side in (value, given))
                return self._compared(name, value, given, size or 1)
        size = float(np.median(scope.size(line.right).max(axis=(-2, -1)))) or 1
        return self._compared("the bias condition", scope.value(line.right) / size, scope.value(line.left), 1)

    def _compared(self, name: str, copies: Array, reference: Array, size: float, error: float = 0.0) -> Finding:
        """The entry that differs most. `size` is that of the quantity, and `error` that of the reference."""
        copies, reference = np.broadcast_arrays(copies, reference)
        value, reference, scatter = copies.mean(axis=0), reference.mean(axis=0), (copies - reference).std(axis=0).max()
        is_sampled = any(self.scope.normal.get(name.name, 1) > 1 for name in self.scope.known)
        exact = SAMPLED if is_sampled else AGREEMENT
        allowed = size * tolerance(1, self.root.solution, exact=exact) + SCATTER * scatter + error
        if allowed > HOPELESS * size or (self.overflowed and not np.isfinite(allowed)):
            fault = "its sampled means scatter too much" if is_sampled else "it loses too many digits"
            return Skipped(f"As it is written, {fault} at this root to be evaluated.", name)
        worst = np.abs(value - reference).argmax()
        return Comparison(name, float(value.flat[worst]), float(reference.flat[worst]), float(allowed))


def _badness(comparison: Comparison) -> float:
    ratio = abs(comparison.difference) / (comparison.tolerance + 1e-300)
    return inf if np.isnan(ratio) else ratio
