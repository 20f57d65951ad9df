"""A theory's derivation, from its free energy to the equations that are solved."""

from collections.abc import Sequence

from saddlemix.derive.stationarity import Half, half_of
from saddlemix.derive.vanishing import SITES
from saddlemix.describe import steps
from saddlemix.specialise.appendix import Derivation, Section
from saddlemix.specialise.equations import Equations
from saddlemix.specialise.objectives import algebra_of
from saddlemix.specialise.reading import read
from saddlemix.theories import matrices, whole
from saddlemix.theories.case import Case
from saddlemix.theories.limits import Branch


def theory_derivation(case: Case, branches: Sequence[Branch], equations: Sequence[Equations]) -> Derivation:
    """A limit has `equations` for each of its branches."""
    opening = ["The free energy is the value at a saddle point of", steps.energy_lines(case.given)]
    sections = [Section("The free energy", [*opening, "Its convex functions are", _functions(case)])]
    limits: Sequence[Branch | None] = [*branches] or [None]
    for branch, shown in zip(limits, equations, strict=True):
        solved = branch.solved if branch else case
        if branch:
            blocks = [*steps.rescaling(case.given, branch.scaling), "Its convex functions are", _functions(solved)]
            sections.append(Section(f"The limit {branch.title}", blocks))
        graphs = {name: read(formula).graph for name, formula in solved.formulas.items() if formula.form != "scores"}
        sections += steps.common_sections(_halves(solved), graphs, shown, branch.scaling.parameter if branch else "")
    return Derivation("Derivation of the saddle-point equations", sections)


def _functions(case: Case) -> list[object]:
    """Of one number each."""
    in_numbers = algebra_of(case.given) == "numbers"
    own = {name: formula for name, formula in case.functions.items() if in_numbers or formula.role == "penalty"}
    return [
        *steps.function_lines({name: read(formula).graph for name, formula in own.items() if formula.form != "scores"})
    ]


def _halves(case: Case) -> list[Half]:
    if (algebra := algebra_of(case.given)) == "numbers":
        return [half_of(case.energy, term).without(SITES) for term in case.energy.terms]
    return matrices.halves(whole.lifted(case) if algebra == "whole" else case)
