"""A theory whose order parameters are numbers: its modules, its printed equations and its roots."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from saddlemix.arrays import Indices
from saddlemix.derive.calculus import gradient
from saddlemix.derive.indices import ROW, name_of, renumbered
from saddlemix.derive.matrices import renamed
from saddlemix.derive.stationarity import half_of, partners_of
from saddlemix.derive.vanishing import SITES
from saddlemix.errors import ConvergenceError, Failure
from saddlemix.halves import at_points
from saddlemix.numerics.digits import number_type
from saddlemix.numerics.precise import library
from saddlemix.problem.formula import VARIABLES, Role
from saddlemix.solve.own import Part, Points, ordinary_parts
from saddlemix.solve.scalar.polish import Polisher, exact
from saddlemix.solve.scalar.saddle import Side
from saddlemix.specialise.derivation import load, title_of
from saddlemix.specialise.display import Written, written
from saddlemix.specialise.modules import module_source
from saddlemix.specialise.printer import Printer, precise, python
from saddlemix.specialise.reading import read
from saddlemix.theories.case import Case


def source(case: Case, role: Role, printer: Printer = python) -> str:
    graphs, formulas = case.graphs(role), case.formulas
    title = "\n".join(title_of(role, formulas[n].name, formulas[n].variant, "", graph) for n, graph in graphs.items())
    return case.cached(
        (title, *graphs.items(), printer), lambda: module_source(case.energy, role, graphs, title, printer)
    )


def sides(case: Case) -> tuple[Side, Side]:
    def side(role: Role) -> Side:
        module = case.cached((role, *case.graphs(role).items()), lambda: load(source(case, role), role))
        return Side(module, case.params)

    return side("loss"), side("penalty")


def shown(case: Case) -> Written:
    energy = case.energy
    halves = [(half_of(energy, term).without(SITES), [read(case.formulas[term.name]).graph]) for term in energy.terms]
    if partners_of(energy) is not None:
        return written(halves)
    slopes = {
        unknown: renumbered(gradient(energy.coupling, renumbered(unknown, ROW)), 0) for unknown in energy.unknowns
    }
    return written(
        halves, [(renamed(unknown, f"{name_of(unknown)}_condition"), slope) for unknown, slope in slopes.items()]
    )


def solve(case: Case, points: Points, chosen: Indices) -> Iterator[Part]:
    """At ordinary points."""
    return ordinary_parts(points.system(*sides(case), chosen), points, chosen)


def polished(case: Case, points: Points, part: Part, digits: int) -> Iterator[Part]:
    """Each point of a part, with mpmath numbers. One that cannot be polished is left out."""
    if not part[0].size:
        yield part
    number = np.frompyfunc(number_type(digits), 1, 1)
    for place, point in enumerate(part[0][:, None]):
        data = at_points(points.data, point)

        def build(mp: Any, data: dict[str, Any] = data) -> tuple[Side, Side, dict[str, Any]]:
            loss, penalty = (
                Side(load(source(case, role, precise), role, library(mp)), case.params) for role in VARIABLES
            )
            return loss, penalty, {name: exact(mp, value) for name, value in data.items()}

        start = at_points(part[1], np.array([place]))
        try:
            found = Polisher(build, points.system(*sides(case), point), digits).observed(start)
        except ConvergenceError:
            points.reasons[point] = Failure.NO_CONVERGENCE
            continue
        yield point, {name: number(np.atleast_1d(found[name])) for name in part[1]}
