"""The test error to first order in 1/α, for quadratic functions on two clusters that mirror each other."""

import sympy as sp

from saddlemix.derive.expansions import first_order
from saddlemix.derive.free_energy import FREE_ENERGY, POPULATION, alpha
from saddlemix.derive.indices import Total, entry
from saddlemix.derive.rescaling import epsilon, limit
from saddlemix.describe.settings import setting_of
from saddlemix.problem.problem import Problem
from saddlemix.specialise.display import written
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import STRUCTURES, k, y


def large_alpha_error(problem: Problem) -> sp.Expr | None:
    graphs = [read(formula).graph for formula in (*problem.losses, problem.penalty)]
    if (
        problem.outputs > 1
        or len(graphs) > 2
        or not all(s.is_straight and not g.segments[1:] for g in graphs for s in g.segments)
    ):
        return None
    halves, setting = setting_of(problem)
    values = setting.values
    if set(values) != {"rho", "y", "Delta", "Theta"} or values["Theta"].ndim or (problem.fit_bias and problem.pull):
        return None
    setting.fix("b", 0)
    result = written([(setting.applied(half), [graph]) for half, graph in zip(halves, graphs, strict=True)])
    definitions, orders = dict(result.definitions), limit(STRUCTURES["blocks"](FREE_ENERGY), POPULATION).orders

    def explicit(expr: sp.Expr) -> sp.Expr:
        alike = expr.xreplace(definitions).xreplace(definitions).replace(Total, lambda body, _: body)
        return alike.xreplace({entry("rho", k): sp.S.One, y: sp.S.One})

    unknowns = [left for left, _ in result.equations]
    scaled = {symbol: epsilon ** orders[symbol.name] * symbol for symbol in unknowns} | {alpha: 1 / epsilon}
    equations = [sp.cancel(left / scaled[left] * explicit(right).xreplace(scaled)) for left, right in result.equations]
    value, correction = first_order(dict(zip(unknowns, equations, strict=True)), explicit(result.observables[0][1]))
    return value + correction / alpha
