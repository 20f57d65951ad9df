"""A quadratic penalty on coupled weights: its equations and their Jacobian, in a few large matrices.

They are the response S, the mean optimiser x = Su and its covariance ScS. In these, no entry of the Jacobian needs
another product of two large matrices, except with the clusters' covariances.
"""

from collections.abc import Callable

import sympy as sp

from saddlemix.derive.indices import COLUMN, Kronecker, entry, indices_of, name_of, renumbered
from saddlemix.derive.matrices import SymmetricMatrix, expanded, replaced
from saddlemix.derive.means import Steps, changed, changes, derivative_symbol
from saddlemix.derive.stationarity import Half


def moments(half: Half) -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """The symbols of the response, of the mean optimiser, and of its covariance."""
    response, optimum, *_ = half.means.steps
    return response, optimum, SymmetricMatrix(f"{half.term.name}_spread")


def resolved_steps(half: Half) -> Steps:
    """The half's steps, with the field's mean and covariance used once each."""
    (response, optimum, spread), rewritten = moments(half), _in_moments(half)
    steps = {**half.term.arguments, **{symbol: half.means.steps[symbol] for symbol in (response, optimum)}}
    steps[spread] = response * half.term.envelope.variance * response
    return steps | {symbol: rewritten(value) for symbol, value in half.steps.items() if symbol not in steps}


def mean_changes(half: Half) -> Steps:
    """The differential of the first result when only its conjugate moves. Their relation is linear."""
    moving, (_, optimum, _) = name_of(half.variables[0]), moments(half)
    path = (half.term.envelope.mean, optimum, derivative_symbol(half.term, half.term.envelope.mean))
    return changes({symbol: half.steps[symbol] for symbol in (*path, next(iter(half.equations)))}, [moving])


def jacobian(half: Half) -> Steps:
    """dX_dY for each result X and variable Y, all of which must be numbers."""
    rewritten, blocks = _in_moments(half), {}
    for variable in half.variables:
        column = renumbered(variable, COLUMN)
        differentials = _unit_changes(half, column)
        for result in half.equations:
            block = entry(f"d{name_of(result)}_d{name_of(column)}", *indices_of(result), *indices_of(column))
            blocks[block] = rewritten(differentials[changed(result)])
    return blocks


def _unit_changes(half: Half, moving: sp.Expr) -> Steps:
    """Each differential, written out, when this one entry of a variable grows by 1."""
    known: Steps = {changed(variable): sp.S.Zero for variable in half.variables}
    (own,) = (variable for variable in half.variables if name_of(variable) == name_of(moving))
    known[changed(own)] = Kronecker(*indices_of(own), *indices_of(moving))
    linearised = half.linearised()
    for symbol in map(changed, half.steps):
        if symbol in linearised:
            known[symbol] = expanded(replaced(linearised[symbol], known))
    return known


def _in_moments(half: Half) -> Callable[[sp.Expr], sp.Expr]:
    """Write u as S⁻¹x and c as S⁻¹(ScS)S⁻¹. The inverses cancel, since the field acts only through the response."""
    (response, optimum, spread), envelope = moments(half), half.term.envelope
    values = {envelope.mean: response**-1 * optimum, envelope.variance: response**-1 * spread * response**-1}
    return lambda expr: expanded(replaced(expr, values))
