"""The problem that each limit turns into. `solve`, `equations` and `source` all read it here."""

from dataclasses import replace

from saddlemix.errors import InputError
from saddlemix.problem.formula import TANGENT
from saddlemix.problem.problem import Problem
from saddlemix.solve.lookup import shape


def margins_diverge(problem: Problem) -> bool:
    """At λ = 0, on data that can be fitted."""
    return shape(problem.loss).minimisers is None


def check_fitting(problem: Problem) -> None:
    losses = [shape(loss) for loss in problem.losses]
    if len(losses) > 1 and any(loss.minimisers is None for loss in losses):
        raise InputError("lam=0 with a loss for each class needs both to attain their minimum. Use a small lam.")
    if "fitted" not in losses[0].variants:
        raise InputError(
            "lam=0 needs a loss that attains its minimum or has an exponential tail, and this one does neither. "
            "Use a small positive lam."
        )


def fitted(problem: Problem) -> Problem:
    """λ = 0, where the data can be fitted."""
    check_fitting(problem)
    if margins_diverge(problem) and "far" not in shape(problem.penalty).variants:
        raise InputError(
            "lam=0 on separable data needs a penalty that grows as one power of |w| on both sides. "
            "Use a small positive lam."
        )
    return problem.varied("fitted", "far" if margins_diverge(problem) else None)


def unregularised(problem: Problem) -> Problem:
    """λ = 0, where they cannot."""
    return problem.varied(None, "free")


def population(problem: Problem) -> Problem:
    """α = ∞."""
    return problem.varied("population", "free")


def strongly_penalised(problem: Problem) -> Problem:
    """λ = ∞. Where W vanishes, a loss of one output is left as `TANGENT`, whose slopes the best constant sets."""
    penalty = shape(problem.penalty)
    if penalty.minimisers is None:
        raise InputError("lam=inf needs a penalty that attains its minimum. Use a large finite lam.")
    if penalty.minimisers != (0, 0):  # weights that are held at one value do not respond to a sample
        return problem.varied("population" if penalty.minimisers[0] == penalty.minimisers[1] else None, "stiff")
    if "near" not in penalty.variants:
        raise InputError("lam=inf needs a penalty that leaves 0 as a power of |w|. Use a large finite lam.")
    if problem.outputs > 1:
        return problem.varied("tangent", "near")
    return replace(problem.varied(None, "near"), loss=TANGENT, positive_loss=None)
