"""What must hold as λ varies, because the free energy is the minimum over W of loss + λr."""

from collections.abc import Iterator

import numpy as np

from saddlemix.checks.case import Case, tolerance
from saddlemix.checks.report import Comparison, Finding, Skipped
from saddlemix.witnesses.general.vectors import FeaturePenalty

ROUNDING = 1e-10  # of a free energy, which is stationary and so more exact than the other observables


def free_energy(case: Case) -> Iterator[Finding]:
    """f = α·train_loss + λr/d, where r/d = ∂f/∂λ. As f is concave in λ, the one-sided slopes bracket that."""
    value = float(case.solution.free_energy)
    step = float(np.clip(3 * np.sqrt(tolerance(1, case.solution, exact=ROUNDING)), 1e-4, 0.5))
    around = case.varied(lam=case.lam * (1 + step * np.array([-1, 1])))
    below, above = (value - around.free_energy[0]) / step, (around.free_energy[1] - value) / step
    yield Comparison(
        "alpha*loss + lam*df/dlam",
        case.alpha * float(case.solution.train_loss) + (below + above) / 2,
        value,
        max(below - above, 0) / 2 + tolerance(value, around, exact=ROUNDING) / step,
    )


def growing_lam(case: Case) -> Iterator[Finding]:
    """The training loss does not fall as λ grows, nor does the free energy if r ≥ 0."""
    stronger = case.varied(lam=2 * case.lam)

    def rises(name: str) -> Comparison:
        before, after = float(getattr(case.solution, name)), float(getattr(stronger, name))
        return Comparison(f"{name} at 2*lam", after, before, tolerance(before, case.solution, stronger), ">=")

    yield rises("train_loss")
    least_penalty = FeaturePenalty.of(case.problem).prox(np.zeros((1, case.problem.outputs)), 1e-12, 1).value[0]
    yield rises("free_energy") if least_penalty > -1e-12 else Skipped("The penalty can be negative.", "free_energy")
