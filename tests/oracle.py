"""mpmath's view: Gaussian means over a convex function by plain quadrature, and the value of displayed equations."""

from functools import cache
from itertools import pairwise

import mpmath as mp
import numpy as np
import sympy as sp
from mpmath.calculus.quadrature import GaussLegendre
from sympy.core.function import AppliedUndef

from saddlemix.derive.means import Average
from saddlemix.specialise.operators import prox
from saddlemix.witnesses.general.pieces import smooth_pieces

DIGITS = 30
DROPS = (0, 3, 16, 55)  # of the log density from its peak on a segment, at the edges of panels
BENDS = (-27, -9, -3, -1, 1, 3, 9, 27)  # more edges, for functions that curve near the origin


@cache
def _legendre():
    return GaussLegendre(mp.mp).calc_nodes(4, 4 * DIGITS)  # 24 nodes


@cache
def _pieces(expression):
    (x,) = expression.free_symbols
    return [
        (
            mp.mpf(p.low),
            mp.mpf(p.high),
            p.is_quadratic,
            *(sp.lambdify(x, p.expression.diff(x, n), "mpmath") for n in range(3)),
        )
        for p in smooth_pieces(expression)
    ]


def _panels(low, high):
    """Edges from `low` to `high` that resolve a standard normal density there, however far out that is."""
    peak = min(max(low, 0), high)
    edges = [side * mp.sqrt(peak**2 + 2 * drop) for drop in DROPS for side in (-1, 1)]
    return sorted({min(max(edge, low), high) for edge in edges})


def _rule(edges):
    for start, end in pairwise(edges):
        middle, half = (start + end) / 2, (end - start) / 2
        for node, weight in _legendre():
            yield middle + half * node, half * weight


def _root(rising, low, high):
    """Roughly: an edge between panels need not be exact."""
    low, high = max(low, -1e4), min(high, 1e4)
    for _ in range(36):
        middle = mp.mpf(low + high) / 2
        low, high = (middle, high) if rising(middle) < 0 else (low, middle)
    return middle


def proximal_nodes(expression, a, c, mean, variance):
    """Nodes for the x that minimises a·x²/2 − field·x + c·f(x), for field ~ N(mean, variance).

    Each is (weight, field, x, f(x), the subgradient that holds x, ∂x/∂field).
    """
    sd, pieces, nodes = mp.sqrt(variance), _pieces(expression), []
    scale = 1 / mp.sqrt(2 * mp.pi)

    def score(x, slope):
        return x if mp.isinf(x) else (a * x + c * slope(x) - mean) / sd

    def kink(x, value, low, high):
        for xi, weight in _rule(_panels(low, high) if high > low else []):
            field = mean + sd * xi
            nodes.append((weight * scale * mp.exp(-xi * xi / 2), field, x, value, (field - a * x) / c, 0))

    reached = -mp.inf
    for low, high, straight, value, slope, curvature in pieces:
        start, end = score(low, slope), score(high, slope)
        if mp.isfinite(low):
            kink(low, value(low), reached, start)
        scores, ends = _panels(start, end), {start: low, end: high}
        if straight:
            edges = [ends.get(s, (mean + sd * s - c * slope(0)) / (a + c * curvature(0))) for s in scores]
        else:
            edges = [ends.get(s, _root(lambda x, g=slope, s=s: score(x, g) - s, low, high)) for s in scores]
            edges = sorted(edges + [mp.mpf(bend) for bend in BENDS if edges[0] < bend < edges[-1]])
        for x, weight in _rule(edges):
            g, stiffness = slope(x), a + c * curvature(x)
            field = a * x + c * g
            density = scale / sd * mp.exp(-(((field - mean) / sd) ** 2) / 2)
            nodes.append((weight * stiffness * density, field, x, value(x), g, 1 / stiffness))
        reached = end
    if mp.isfinite(high):
        kink(high, value(high), reached, mp.inf)
    return nodes


def loss_envelope(expression, M, q, v):
    """E min_z ℓ(z) + (z − ω)²/2v, for ω ~ N(M, q)."""
    nodes = proximal_nodes(expression, 1, v, M, q)
    return mp.fsum(p * (value + (z - omega) ** 2 / (2 * v)) for p, omega, z, value, _, _ in nodes)


def penalty_envelope(expression, u, c, a, lam):
    """E max_w Bw − aw²/2 − λr(w), for B ~ N(u, c)."""
    nodes = proximal_nodes(expression, a, lam, u, c)
    return mp.fsum(p * (B * w - a * w * w / 2 - lam * value) for p, B, w, value, _, _ in nodes)


def name_of(symbol):
    return str(symbol.base if isinstance(symbol, sp.Indexed) else symbol.func if symbol.args else symbol)


class Displayed:
    """Evaluates what `model.equations()` shows, from its `values`, its `definitions` and the given unknowns."""

    def __init__(self, equations, **given):
        self.values = {**equations.values, **given}
        shown = (equations.free_energy, *equations, *equations.observables, *equations.definitions)
        self.sides = {name_of(equation.lhs): equation for equation in shown}
        self.sizes = {"k": len(self.values.get("rho", [1])), "j": len(self.values.get("p", [1]))}
        self.known = {}

    def right_side(self, name):
        """The right side of the equation for `name`, for each value of its index. "0" names the bias condition."""
        equation = self.sides[name]
        if not isinstance(equation.lhs, sp.Indexed):
            return np.array(self.value(equation.rhs, {}))
        (index,) = equation.lhs.indices
        return np.array([self.value(equation.rhs, {index: n}) for n in range(self.sizes[index.name[0]])])

    def value(self, expr, at):
        if isinstance(expr, sp.Indexed | sp.Symbol):
            return self._named(name_of(expr), tuple(at[index] for index in getattr(expr, "indices", ())))
        if not expr.args:
            return mp.mpf(float(expr) if expr.is_infinite else expr.evalf(mp.mp.dps))
        if isinstance(expr, sp.Sum):
            *inner, (index, _, _) = expr.limits
            body = sp.Sum(expr.function, *inner) if inner else expr.function
            return mp.fsum(self.value(body, at | {index: n}) for n in range(self.sizes[index.name[0]]))
        if isinstance(expr, sp.Integral):
            return self._integral(expr, at)
        if isinstance(expr, Average):
            return self._mean(expr.args[0], at)
        if isinstance(expr, AppliedUndef):
            return self.value(self._opened(expr), at)
        parts = [self.value(part, at) for part in expr.args]
        operations = {sp.Add: mp.fsum, sp.Mul: mp.fprod, sp.Max: max, sp.Min: min}
        if expr.func in operations:
            return operations[expr.func](parts)
        return {sp.Pow: mp.power, sp.Abs: abs}.get(expr.func, getattr(mp, expr.func.__name__, None))(*parts)

    def _named(self, name, place):
        if name in self.values:
            return mp.mpf(np.asarray(self.values[name], dtype=object)[place])
        if (name, place) not in self.known:
            equation = self.sides[name]
            indices = getattr(equation.lhs, "indices", ())
            self.known[name, place] = self.value(equation.rhs, dict(zip(indices, place, strict=True)))
        return self.known[name, place]

    def _opened(self, call):
        defined = self.sides[name_of(call)]
        with sp.evaluate(False):
            return defined.rhs.xreplace({defined.lhs.args[0]: call.args[0]})

    def _mean(self, random, at):
        """In double precision, by the trapezoid rule over the normal variable, with the proximal by bisection."""
        normal = np.linspace(-12, 12, 4001)

        def drawn(expr):
            if isinstance(expr, sp.Indexed | sp.Symbol):
                if name_of(expr) in ("xi", "eta"):
                    return normal
                is_given = name_of(expr) in self.values
                return float(self.value(expr, at)) if is_given else drawn(self.sides[name_of(expr)].rhs)
            if isinstance(expr, sp.Sum):
                return float(self.value(expr, at))
            if isinstance(expr, AppliedUndef):
                return drawn(self._opened(expr))
            if isinstance(expr, prox):
                step, centre, (named, body) = *map(drawn, expr.args[:2]), self.sides[expr.args[2].name].args
                slope, symbols = _compiled(body.diff(x := named.args[0]), x)
                (low, high), others = (np.full(len(normal), end) for end in (-300.0, 300.0)), [*map(drawn, symbols)]
                for _ in range(62):
                    middle = (low + high) / 2
                    pull = slope(middle, *others)
                    low, high = np.where(middle + step * pull > centre, [low, middle], [middle, high])
                return middle
            if not expr.args:
                return float(expr)
            blanks = [sp.Dummy() for _ in expr.args]
            return sp.lambdify(blanks, expr.func(*blanks), "numpy")(*map(drawn, expr.args))

        with np.errstate(all="ignore"):
            return mp.mpf(np.average(drawn(random) + 0 * normal, weights=np.exp(-(normal**2) / 2)))

    def _integral(self, integral, at):
        """In double precision, on panels that are fine enough for a Gaussian of width 0.01."""
        ((x, *ends),) = integral.limits
        densities = {call: self.sides[name_of(call)].rhs for call in integral.atoms(AppliedUndef)}
        function, symbols = _compiled(integral.function.xreplace(densities), x)
        edges = np.unique(np.sinh(np.linspace(-7, 7, 2001)).clip(*(float(self.value(end, at)) for end in ends)))
        nodes, weights = np.polynomial.legendre.leggauss(8)
        half = np.diff(edges)[:, None] / 2
        with np.errstate(all="ignore"):
            values = function(edges[:-1, None] + half * (1 + nodes), *(float(self.value(s, at)) for s in symbols))
        return mp.mpf((half * weights * np.where(np.isfinite(values), values, 0)).sum())


@cache
def _compiled(body, x):
    indexed = sorted(body.atoms(sp.Indexed), key=str)
    plain = body.xreplace(stand_ins := {symbol: sp.Dummy() for symbol in indexed})
    others = sorted(plain.free_symbols - {x, *stand_ins.values()}, key=str)
    return sp.lambdify([x, *stand_ins.values(), *others], plain, "numpy", dummify=True), indexed + others
