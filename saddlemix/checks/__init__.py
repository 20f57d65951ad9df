"""The cross-checks of one model at one point.

A check is a function of a `Case` that yields a `Comparison` for each thing that it compares, and a `Skipped` for
each that does not apply. To add one, write it and list it in `CHECKS`.
"""

from collections.abc import Callable, Iterator

from saddlemix.checks import identities, invariances, limits, printed, series, witnesses
from saddlemix.checks.case import Case
from saddlemix.checks.report import Finding, Report, report

__all__ = ["CHECKS", "Case", "Report", "run"]

Check = Callable[[Case], Iterator[Finding]]

CHECKS: dict[str, Check] = {
    "general solver": witnesses.general_solver,
    "Bayes bound": witnesses.bayes_bound,
    "real fits": witnesses.real_fits,
    "printed equations": printed.printed_equations,
    "free energy": identities.free_energy,
    "growing lam": identities.growing_lam,
    "limit lam=0": limits.vanishing_lam,
    "limit lam=inf": limits.growing_penalty,
    "limit alpha=inf": limits.growing_alpha,
    "series": series.series,
    "permuted clusters": invariances.permuted_clusters,
    "split cluster": invariances.split_cluster,
    "swapped labels": invariances.swapped_labels,
    "rescaled data": invariances.rescaled_data,
}


def run(case: Case) -> Report:
    return report(f"{case.model!r} at alpha={case.alpha:g}, lam={case.lam:g}", CHECKS, case)
