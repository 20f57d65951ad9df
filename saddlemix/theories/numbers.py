"""A theory whose order parameters are numbers: its modules, its printed equations and its roots."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from saddlemix.arrays import Indices
from saddlemix.derive.calculus import gradient
from saddlemix.derive.indices import ROW, name_of, renumbered
from saddlemix.derive.matrices import renamed
from saddlemix.derive.stationarity import half_of, partners_of
from saddlemix.derive.vanishing import SITES
from saddlemix.halves import Given
from saddlemix.numerics.newton import adjacent_roots
from saddlemix.problem.formula import Role
from saddlemix.solve.own import Part, Points, ordinary_parts, results_at, roots_of
from saddlemix.solve.scalar.saddle import Side
from saddlemix.specialise.derivation import load, title_of
from saddlemix.specialise.display import Written, written
from saddlemix.specialise.modules import module_source
from saddlemix.specialise.printer import Printer, python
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


def axes(case: Case) -> dict[str, str]:
    return {name: letters for side in sides(case) for name, letters in side.module.AXES.items()}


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


def adjacent(case: Case, points: Points, near: Given) -> Iterator[Part]:
    """By one Newton step from results that are very near."""
    system = points.system(*sides(case), chosen := np.arange(points.count))
    guess = np.hstack([near[name].reshape(points.count, -1) for name in system.unknowns.rows])
    finder = partial(adjacent_roots, np.full(points.count, min(system.finest_level, 2)))
    for places, found in roots_of(system, points, chosen, guess, finder):
        yield places, results_at(system, found)
