"""Series solutions of saddle-point equations that are rational in the unknowns."""

from collections.abc import Mapping

import sympy as sp

from saddlemix.derive.rescaling import epsilon


def first_order(equations: Mapping[sp.Symbol, sp.Expr], observable: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """An observable at ε = 0 and its derivative in ε there, given unknown = value for each unknown."""
    unknowns = list(equations)
    residuals = sp.Matrix([value - unknown for unknown, value in equations.items()])
    (root,) = sp.solve(list(residuals.xreplace({epsilon: sp.S.Zero})), unknowns, dict=True)
    at_root = {**root, epsilon: sp.S.Zero}
    jacobian, drift = (
        matrix.xreplace(at_root).applyfunc(sp.cancel)
        for matrix in (residuals.jacobian(unknowns), residuals.diff(epsilon))
    )
    (rates,) = sp.linsolve((jacobian, -drift), unknowns)
    change = sum(observable.diff(unknown) * rate for unknown, rate in zip(unknowns, rates, strict=True))
    positive = {symbol: sp.Dummy(positive=True) for symbol in residuals.free_symbols}
    restored = {dummy: symbol for symbol, dummy in positive.items()}

    def simplified(expr: sp.Expr) -> sp.Expr:
        return sp.factor(sp.simplify(expr.xreplace(root).xreplace(positive))).xreplace(restored)

    return simplified(observable), simplified(change)
