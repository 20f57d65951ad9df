"""The names under which generated modules are written and found."""

from saddlemix.problem.formula import Formula, Role


def module_name(formula: Formula, structure: str) -> str:
    return "_".join(
        filter(None, [formula.role, formula.name, formula.variant, structure * (formula.role == "penalty")])
    )


def half_name(role: Role, function: str | None, structure: str) -> str:
    """`function` names a quadratic, or is None for any convex function, or "kinked" for one that may have kinks."""
    if structure == "exchangeable":
        return f"exchangeable_{role}_{'linear' if function == 'bent' else function or 'convex'}"
    return f"matrix_{role}_{function or 'convex'}" + (f"_{structure}" if role == "penalty" else "")


def closed_form_name(fit_bias: bool) -> str:
    return "closed_form_with_bias" if fit_bias else "closed_form_without_bias"


def scores_name(function: str) -> str:
    return f"scores_{function}"


def graph_name(function: str) -> str:
    return f"graph_{function}"
