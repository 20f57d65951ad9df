"""What the checks find, and its table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from pandas import DataFrame

from saddlemix.errors import ConvergenceError, InputError

_COLUMNS = ["check", "quantity", "value", "relation", "reference", "difference", "tolerance", "verdict", "reason"]


@dataclass(frozen=True)
class Comparison:
    """The claim that `value` stands in `relation` to `reference`, within `tolerance`."""

    quantity: str
    value: float
    reference: float
    tolerance: float
    relation: Literal["=", ">="] = "="

    @property
    def difference(self) -> float:
        return self.value - self.reference

    @property
    def passed(self) -> bool:
        return bool((abs(self.difference) if self.relation == "=" else -self.difference) <= self.tolerance)


@dataclass(frozen=True)
class Skipped:
    reason: str
    quantity: str = ""  # empty where the whole check is skipped


Finding = Comparison | Skipped


@dataclass(frozen=True, repr=False)
class Report:
    """The findings, each with the name of its check. A skipped check neither passes nor fails."""

    title: str
    findings: tuple[tuple[str, Finding], ...]

    @property
    def passed(self) -> bool:
        """Whether something was compared, and every comparison held."""
        verdicts = [finding.passed for _, finding in self.findings if isinstance(finding, Comparison)]
        return bool(verdicts) and all(verdicts)

    def to_frame(self) -> DataFrame:
        """A row for each finding. Its `verdict` is "pass", "FAIL" or "skipped", the last with a `reason`."""
        return DataFrame([{"check": name, **_row(finding)} for name, finding in self.findings], columns=_COLUMNS)

    def __str__(self) -> str:
        frame = self.to_frame()
        compared = frame[frame.verdict != "skipped"].drop(columns="reason").rename(columns={"relation": ""})
        digits = {"value": ".9g", "reference": ".9g", "difference": ".1e", "tolerance": ".1e"}
        table = compared.to_string(index=False, formatters={k: f"{{:{v}}}".format for k, v in digits.items()})
        skipped = [
            f"Skipped {name}{f' ({finding.quantity})' if finding.quantity else ''}: {finding.reason}"
            for name, finding in self.findings
            if isinstance(finding, Skipped)
        ]
        held = (compared.verdict == "pass").sum()
        summary = f"{'Passed' if self.passed else 'FAILED'}: {held} of {len(compared)} comparisons hold."
        return "\n\n".join(filter(None, [self.title, table if len(compared) else "", "\n".join(skipped), summary]))

    __repr__ = __str__


def report[Case](title: str, checks: Mapping[str, Callable[[Case], Iterator[Finding]]], case: Case) -> Report:
    def findings(check: Callable[[Case], Iterator[Finding]]) -> Iterator[Finding]:
        try:
            yield from check(case)
        except (InputError, ConvergenceError) as refusal:  # the case is beyond a witness, which says why
            yield Skipped(str(refusal))

    return Report(title, tuple((name, finding) for name, check in checks.items() for finding in findings(check)))


def _row(finding: Finding) -> dict[str, object]:
    if isinstance(finding, Skipped):
        return vars(finding) | {"verdict": "skipped"}
    verdict = "pass" if finding.passed else "FAIL"
    return vars(finding) | {"difference": finding.difference, "verdict": verdict, "reason": ""}
