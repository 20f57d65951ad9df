"""A verdict on a formula, from the derived solution at 30 digits and, where both are closed forms, from algebra."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from math import inf
from time import process_time
from typing import Any

import numpy as np
import sympy as sp

from saddlemix.analysis.closed import closed_form
from saddlemix.analysis.digits import first_term, in_least_margins, in_limit, limit_of, of_diverging_margins, to_digits
from saddlemix.analysis.expansion import Expansion, expanded
from saddlemix.analysis.instances import Instance, Named, looked_up
from saddlemix.analysis.leading import Approach, start_at, start_of
from saddlemix.analysis.subjects import LIMITS, Subject
from saddlemix.derive.functions import textbook
from saddlemix.errors import ConvergenceError
from saddlemix.halves import Given
from saddlemix.numerics.laurent import Laurent, NoSeries
from saddlemix.specialise.derivation import function_of
from saddlemix.specialise.display import substituted
from saddlemix.specialise.parser import parse_formula
from saddlemix.specialise.printer import precise
from saddlemix.specialise.typeset import wrapped

DIGITS, POINTS = 30, 8
TOLERANCE = 1e-25  # relative
_PROOF_SECONDS = 3.0
_SPANS = {"alpha": (0.1, 10), "lam": (0.02, 5), "variance": (0.2, 3)}


@dataclass(frozen=True)
class Trial:
    point: Mapping[str, float]
    derived: Any
    claimed: Any
    difference: float  # relative to the larger, or absolute where one is 0


@dataclass(frozen=True, repr=False)
class Verdict:
    """`trials` has each point that was compared, and `skipped` the reason for each other one."""

    observable: str
    formula: sp.Expr
    trials: tuple[Trial, ...]
    skipped: tuple[str, ...]
    proved: bool
    proof: str  # what came of it

    @property
    def worst(self) -> Trial:
        return max(self.trials, key=lambda trial: trial.difference)

    @property
    def passed(self) -> bool:
        return self.worst.difference <= TOLERANCE

    def __str__(self) -> str:
        worst, held = self.worst, sum(trial.difference <= TOLERANCE for trial in self.trials)
        limits = sum(bool(limit_of(trial.point)) for trial in self.trials)
        lines = [
            f"{'Passed' if self.passed else 'FAILED'}: the formula for {self.observable} holds to {TOLERANCE:g} at "
            f"{held} of {len(self.trials)} points, {limits} of them at a limit.",
            f"The worst is {_place(worst.point)}, where they differ by {worst.difference:.1e}:",
            f"  derived = {sp.Float(worst.derived, DIGITS)}",
            f"  formula = {sp.Float(worst.claimed, DIGITS) if worst.claimed == worst.claimed else 'no real number'}",
            self.proof,
        ]
        return wrapped("\n".join([*lines, *self.skipped]))

    __repr__ = __str__


def verify(subject: Subject, observable: str, formula: str | sp.Expr, seed: int = 0) -> Verdict:
    free = subject.free_numbers()
    first = subject.instance(free)
    if first is None:
        return _in_closed_form(subject, observable, formula, free, seed)
    names = {shown: name for name, shown in first.symbols.items()} | {name: name for name in first.point}
    unknowns = [*first.layout.unknowns.rows, *first.layout.conjugates.rows]
    expr, symbols = parse_formula(formula, [*names, *unknowns])

    def wanted(named: Named, values: Given, library: Given) -> list[Any]:
        arguments = [values[names[s.name]] if s.name in names else looked_up(named, s.name) for s in symbols]
        return [looked_up(named, observable), _evaluated(expr, symbols, arguments, library)]

    def trial(changes: Mapping[str, float]) -> Trial:
        instance = subject.instance(changes)
        assert instance is not None
        point = {first.symbols.get(name, name): value for name, value in instance.point.items()}
        return Trial(point, *_compared(_finite(subject, instance, changes, observable), wanted))

    trials, skipped = _tried(trial, subject, free, seed)
    is_right = all(one.difference <= TOLERANCE for one in trials)
    proved, proof = _proof(subject, free, observable, expr) if is_right else (False, "No proof was tried.")
    return Verdict(observable, expr, trials, skipped, proved, proof)


def _in_closed_form(
    subject: Subject, observable: str, formula: str | sp.Expr, free: Mapping[str, float], seed: int
) -> Verdict:
    """Many outputs, from the digits of their solution."""
    import mpmath

    from saddlemix.numerics.precise import library

    names = {"Delta" if name == "variance" else name: name for name in (*subject.point, *free)}
    (expr, symbols), mp = parse_formula(formula, [*names]), mpmath.mp.clone()
    mp.dps, tiny = 40 * DIGITS, mp.mpf(10) ** (-5 * DIGITS)

    def trial(changes: Mapping[str, float]) -> Trial:
        point = {name: float(values[0]) for name, values in subject.point.items()} | dict(changes)
        derived = subject.to_digits(observable, changes, DIGITS)
        arguments = [
            {0: tiny, inf: 1 / tiny}.get(value := point[names[s.name]]) or mp.mpf(repr(value)) for s in symbols
        ]
        claimed = _evaluated(expr, symbols, arguments, library(mp))
        claimed = mp.chop(claimed, tiny**0.24) if abs(claimed) < tiny**-0.24 else claimed * mp.inf
        return Trial(
            {shown: point[name] for shown, name in names.items()}, derived, claimed, _difference(derived, claimed)
        )

    return Verdict(observable, expr, *_tried(trial, subject, free, seed), False, "No proof is tried with many outputs.")


def _tried(
    trial: Callable[[Mapping[str, float]], Trial], subject: Subject, free: Mapping[str, float], seed: int
) -> tuple[tuple[Trial, ...], tuple[str, ...]]:
    trials, skipped = [], []
    for changes in _points(subject, free, seed):
        try:
            trials.append(trial(changes))
        except (ConvergenceError, NoSeries) as cause:
            skipped.append(f"Skipped {_place(changes)}: {str(cause).rstrip('.')}.")
    if not trials:
        raise ConvergenceError(f"The formula could not be compared at any point. {skipped[0]}")
    return tuple(trials), tuple(skipped)


def _points(subject: Subject, free: Mapping[str, float], seed: int) -> Iterator[dict[str, float]]:
    """Short decimals, which are exact. Then each limit of what is free."""
    random, drawn = np.random.default_rng(seed), list[dict[str, float]]()
    for _ in range(10 * POINTS):
        spans = {name: _SPANS.get(name, (abs(value) / 2, abs(value) * 2)) for name, value in free.items()}
        point = {
            n: float(
                f"{np.copysign(low * (high / low) ** random.random() if low else random.uniform(0, 1), free[n]):.3g}"
            )
            for n, (low, high) in spans.items()
        }
        arrays = {name: np.array([value]) for name, value in point.items()}
        if (
            all(subject.range(name).holds(value) for name, value in point.items())
            and subject.allows(subject.rows, arrays)[0]
        ):
            drawn.append(point)
        if len(drawn) == (POINTS if free else 1):
            break
    yield from drawn or [dict(free)]
    if limit_of({name: float(values[0]) for name, values in subject.point.items()}) is None:
        ends = [(name, end) for name, limit in LIMITS.items() if name in free for end in limit.ends]
        for point, (name, end) in zip(drawn, ends, strict=False):
            if subject.allows(subject.rows, {n: np.array([v]) for n, v in (point | {name: end}).items()})[0]:
                yield point | {name: end}


def _finite(subject: Subject, instance: Instance, changes: Mapping[str, float], observable: str) -> Instance:
    """Where the margins diverge, only the errors have a value."""
    if in_least_margins(instance) is None:
        return instance
    found = subject.solve(subject.rows, {name: np.array([value]) for name, value in changes.items()})
    if not np.isinf(subject.values(found, instance.layout.loss.module.POSITIVE[0])).any():
        return instance
    return of_diverging_margins(instance, observable)


def _compared(instance: Instance, wanted: Any) -> tuple[Any, Any, float]:
    if not limit_of(instance.point):
        derived, claimed = to_digits(instance, wanted, DIGITS)
        return derived, claimed, _difference(derived, claimed)
    sides = in_limit(instance, wanted, DIGITS)
    leads = [side.lead(0) for side in sides]
    derived, claimed = map(first_term, sides)
    if leads[0] is not None and leads[0] == leads[1]:  # two infinities agree if their first terms do
        return derived, claimed, _difference(*(side.at(leads[0]) for side in sides))
    return derived, claimed, _difference(derived, claimed)


def _evaluated(expr: sp.Expr, symbols: list[sp.Symbol], arguments: list[Any], library: Given) -> Any:
    """NaN where it is no real number."""
    try:
        value = np.ravel(function_of(expr, symbols, precise, library)(*arguments))[0]
    except ZeroDivisionError:
        return np.nan
    return value if isinstance(value, Laurent) or not getattr(value, "imag", 0) else np.nan


def _difference(derived: Any, claimed: Any) -> float:
    if derived == claimed:
        return 0.0
    with np.errstate(invalid="ignore"):
        gap = float(abs(derived - claimed) / (max(abs(derived), abs(claimed)) if derived and claimed else 1))
    return inf if np.isnan(gap) else gap


def _place(point: Mapping[str, float]) -> str:
    return ", ".join(f"{name}={value:g}" for name, value in point.items()) or "the point"


def _proof(subject: Subject, free: Mapping[str, float], observable: str, expr: sp.Expr) -> tuple[bool, str]:
    instance = subject.instance(
        {name: value * 1.37 for name, value in free.items() if name in _SPANS}
        | {n: v for n, v in free.items() if n not in _SPANS}
    )
    assert instance is not None
    results = [s.name for s in expr.free_symbols if s.name not in (*instance.symbols.values(), *instance.point)]
    try:
        closed = {name: _closed(instance, name) for name in dict.fromkeys([observable, *results])}
    except NoSeries, ConvergenceError:
        closed = {observable: None}
    if None in closed.values():
        return False, "No proof was tried: the derived side has no closed form."
    fixed = {
        instance.symbols.get(n, n): sp.nsimplify(v, rational=True)
        for n, v in instance.point.items()
        if n not in free and 0 < abs(v) < inf
    }
    limits = {name: sp.S(value) for name, value in instance.point.items() if name in LIMITS and value in (0, inf)}
    ours = {s.name: s for side in closed.values() for s in side.free_symbols}
    positive = {
        instance.symbols.get(n, n): sp.Symbol(instance.symbols.get(n, n), positive=True)
        for n in instance.point
        if n in _SPANS
    }
    meanings = positive | ours | closed

    def vanishes() -> bool:
        gap = closed[observable] - substituted(textbook(expr), {s: meanings.get(s.name, s) for s in expr.free_symbols})
        gap = gap.xreplace({s: fixed[s.name] for s in gap.free_symbols if s.name in fixed})
        for symbol in [s for s in gap.free_symbols if s.name in limits]:
            gap = sp.limit(gap, symbol, limits[symbol.name])
        gap = gap.rewrite(sp.erfc).replace(
            sp.erfc,
            lambda at: (
                sp.erfc(sp.powdenest(sp.sqrt(sp.factor(at**2)), force=True))
                if at.xreplace(dict.fromkeys(at.free_symbols, 2)).is_positive
                else sp.erfc(at)
            ),
        )
        return bool(sp.numer(sp.together(gap)).expand() == 0 or sp.simplify(gap) == 0)

    try:
        proved = _within(_PROOF_SECONDS, vanishes)
    except TimeoutError:
        return False, f"A symbolic proof was tried, and given up after {_PROOF_SECONDS:g} s."
    return proved, "It is proved symbolically too." if proved else "A symbolic proof was tried, and not found."


def _closed(instance: Instance, observable: str) -> Any:
    """The first term of a series in the input that is at its limit, or else in one that changes nothing."""

    def wanted(expansion: Expansion) -> list[Laurent]:
        return [expansion.observed(observable)]

    quantity = limit_of(instance.point)
    start = start_of(instance, quantity, Approach(instance.point[quantity]), 0) if quantity else start_at(instance)
    closed = closed_form(expanded(instance, start, wanted, 0), observable, 0)
    return None if closed.roots or set(closed.terms) != {0} else closed.terms[0]


def _within(seconds: float, work: Callable[[], Any]) -> Any:
    """SymPy cannot be stopped from outside, and a signal would work in the main thread only."""
    end, before = process_time() + seconds, sys.getprofile()

    class Late(BaseException):
        pass

    def watch(*_: Any) -> None:
        if process_time() > end:
            raise Late

    sys.setprofile(watch)
    try:
        return work()
    except Late:
        raise TimeoutError from None
    finally:
        sys.setprofile(before)
