"""A convex function of one variable, with a numerical proximal and a Gaussian quadrature that fits it."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr
from sympy import Expr

from saddlemix.arrays import Array, Indices
from saddlemix.problem.formula import Formula
from saddlemix.specialise.reading import numeric_expression
from saddlemix.witnesses.general.pieces import LEAST_DISTANCE, Piece, smooth_pieces

LEGENDRE = np.polynomial.legendre.leggauss(10)
BULK = np.arange(-9, 9.1, 1.5)  # panel edges, in standard deviations
TAIL = np.array([-36, -20, -10, -4, 0, 4, 10, 20, 36])  # around a distant kink, in decay lengths
UNDERFLOW = 38.0
FEW_CELLS = 12
BEND = 0.6  # the most that log f″ may vary over a panel


@dataclass(frozen=True)
class Proximal:
    """The minimiser x of a·x²/2 − field·x + c·f(x), and what goes with it."""

    x: Array
    value: Array  # f(x)
    slope: Array  # the subgradient of f that holds x in place
    x_response: Array  # ∂x/∂field
    slope_response: Array  # ∂slope/∂field off the kinks, whose share is `Convex.kink_response`


class Convex:
    """The graph of f′ as a table of cells. A kink, or the edge of the domain, is a cell of no width."""

    def __init__(self, expression: Expr) -> None:
        self.pieces = smooth_pieces(expression)
        points, slopes, owners, cuts = [], [], [], []
        for number, piece in enumerate(self.pieces):
            x, slope, bend = _tabulate(piece)
            points.append(x)
            slopes.append(slope)
            owners.append(np.append(np.full(len(x) - 1, number), -1))
            cuts.append(np.append(True, np.diff(bend // BEND) > 0) | (x == x[-1]))
        # A bounded domain ends at the last point of finite slope, just inside a barrier such as log w.
        self.low = -np.inf if self.pieces[0].low == -np.inf else float(points[0][0])
        self.high = np.inf if self.pieces[-1].high == np.inf else float(points[-1][-1])
        self.x = np.concatenate([[self.low], *points, [self.high]])
        self.slope = np.concatenate([[-np.inf], *slopes, [np.inf]])
        self.owner = np.concatenate([[0], *owners])
        self.owner[-1] = len(self.pieces) - 1
        self.at_kink = self.x[:-1] == self.x[1:]
        self.cuts = 1 + np.flatnonzero(np.concatenate(cuts))
        joints = [left.high for left, _ in pairwise(self.pieces)] + [self.low, self.high]
        self.joints = np.flatnonzero(np.isin(self.x, joints) & np.isfinite(self.x + self.slope))

    @property
    def is_smooth(self) -> bool:
        """Whether f is finite and differentiable on the whole line."""
        return bool((np.diff(self.slope)[self.at_kink] < 1e-12).all() and np.isinf([self.low, self.high]).all())

    @property
    def is_piecewise_quadratic(self) -> bool:
        return all(piece.is_quadratic for piece in self.pieces)

    def evaluate(self, x: Array) -> tuple[Array, Array]:
        """f and a subgradient, or inf and NaN outside the domain."""
        value, slope = np.full_like(x, np.inf), np.full_like(x, np.nan)
        for piece in self.pieces:
            at = (piece.low <= x) & (x <= piece.high)
            value[at], slope[at] = piece.value(x[at]), piece.slope(x[at])
        return value, slope

    def prox(self, field: Array, a: ArrayLike, c: ArrayLike) -> Proximal:
        """Solve a·x + c·f′(x) ∋ field: bisect for the cell, then take Newton steps within it."""
        a = np.maximum(a, 1e-100)
        cell = self._cells(field, a, c)
        field, a, c, cell = np.broadcast_arrays(field, a, c, cell)
        low, high = self.x[cell], self.x[cell + 1]
        x = np.where(np.abs(low) < np.abs(high), low, high)
        slope, curvature = (field - a * x) / c, np.full_like(x, np.inf)
        owner = np.where(self.at_kink, -1, self.owner)[cell]
        free = owner >= 0
        for number, piece in enumerate(self.pieces):
            if len(at := np.flatnonzero(owner == number)):
                x.flat[at] = found = _newton(piece, *(part.take(at) for part in (x, low, high, field, a, c)))
                slope.flat[at], curvature.flat[at] = piece.slope(found), piece.curvature(found)
        with np.errstate(divide="ignore", over="ignore"):  # the curvature may be 0
            slope_response = np.where(free, 1 / (a / curvature + c), 0)
        return Proximal(x, self.evaluate(x)[0], slope, 1 / (a + c * curvature), slope_response)

    def _cells(self, field: Array, a: ArrayLike, c: ArrayLike) -> Indices:
        cell, last = np.zeros(field.shape, np.intp), len(self.owner) - 1
        if last < FEW_CELLS:  # to count the edges that are passed is then quicker
            return sum(
                (a * x + c * slope <= field for x, slope in zip(self.x[1:-1], self.slope[1:-1], strict=True)), cell
            )
        for power in reversed(range(last.bit_length())):
            ahead = np.minimum(cell + 2**power, last)
            cell = np.where(a * self.x[ahead] + c * self.slope[ahead] <= field, ahead, cell)
        return cell

    def gaussian_prox(self, mean: Array, variance: Array, a: Array, c: Array) -> tuple[Indices, Array, Proximal]:
        """The proximal at quadrature nodes of field ~ N(mean, variance), with each node's row and weight."""
        row, weight, xi = self.gaussian_nodes(mean, variance, a, c)
        return row, weight, self.prox(mean[row] + np.sqrt(np.maximum(variance, 1e-300))[row] * xi, a[row], c[row])

    def gaussian_nodes(self, mean: Array, variance: Array, a: Array, c: Array) -> tuple[Indices, Array, Array]:
        """Each node's row, weight and standard score.

        The Gauss–Legendre panels end wherever the proximal has a kink or bends, so each is smooth.
        """
        spread = np.sqrt(np.maximum(variance, 1e-300))

        def standardised(at: Indices) -> Array:
            fields = a[:, None] * self.x[at] + c[:, None] * self.slope[at]
            return np.asarray((fields - mean[:, None]) / spread[:, None]).clip(-UNDERFLOW, UNDERFLOW)

        joints = standardised(self.joints)[..., None]
        tails = joints + TAIL / joints * (np.abs(joints) > 4) * (np.abs(joints) < UNDERFLOW)
        tails = np.where(joints == 0, 0, tails).reshape(len(mean), -1)
        edges = np.sort(np.hstack([np.tile(BULK, (len(mean), 1)), standardised(self.cuts), tails]))
        row, panel = np.nonzero(np.diff(edges) > 0)
        start, half = edges[row, panel, None], np.diff(edges)[row, panel, None] / 2
        xi = start + half * (1 + LEGENDRE[0])
        weight = (half * LEGENDRE[1] * np.exp(-(xi**2) / 2)).ravel() / np.sqrt(2 * np.pi)
        return row.repeat(xi.shape[1]), weight, xi.ravel()

    def kink_response(self, mean: Array, variance: Array, a: Array, c: Array) -> Array:
        """The kinks' share of E ∂slope/∂field: their probability over c. No panel resolves it as c → 0."""
        at, spread = np.flatnonzero(self.at_kink)[:, None], np.sqrt(np.maximum(variance, 1e-300))
        low, high = ((a * self.x[end] + c * self.slope[end] - mean) / spread for end in (at, at + 1))
        wide = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low)) / c
        jump = (self.slope[at + 1] - self.slope[at]) / spread
        narrow = jump * np.exp(-((low + high) ** 2) / 8) / np.sqrt(2 * np.pi)
        return np.asarray(np.where(c * jump < 1e-5, narrow, wide).sum(0))


convex = lru_cache(maxsize=16)(Convex)


def convex_of(formula: Formula) -> Convex:
    return convex(numeric_expression(formula))


def _newton(piece: Piece, x: Array, low: Array, high: Array, field: Array, a: Array, c: Array) -> Array:
    """f″ is nearly constant over a cell, so a few steps reach the rounding error."""
    x = x if piece.is_quadratic else np.where(np.isfinite(high - low), (low + high) / 2, x)
    for _ in range(1 if piece.is_quadratic else 8):
        step = (field - a * x - c * piece.slope(x)) / (a + c * piece.curvature(x))
        x, before = (x + step).clip(low + LEAST_DISTANCE, high - LEAST_DISTANCE), x  # only a kink gives exactly 0
        if (np.abs(x - before) <= 1e-8 * (high - low)).all():
            break
    return x


def _tabulate(piece: Piece) -> tuple[Array, Array, Array]:
    """Points across a piece, f′ at them, and the running variation of log f″.

    Each summand of f counts alone, since a large quadratic one would mask the bends of the others.
    """
    offsets = np.zeros(1) if piece.is_quadratic else np.append(0, np.geomspace(1e-30, 1e9, 220))
    x = np.unique(np.concatenate([piece.low + offsets, piece.high - offsets]).clip(piece.low, piece.high))
    for _ in range(20):
        x = x[np.isfinite(x + piece.slope(x))]
        bend, hidden = np.zeros(len(x) - 1), np.zeros(len(x) - 1, bool)
        for slope_of, curvature_of in piece.terms:
            slope, curvature = slope_of(x), np.abs(curvature_of(x)).clip(1e-12, 1e14)
            bend = np.maximum(bend, np.abs(np.diff(np.log(curvature))))
            # A sharp bend can hide between two points, and then shows only in the rise of the slope.
            most = np.maximum(curvature[1:], curvature[:-1])
            hidden |= (np.diff(slope) > 2 * most * np.diff(x) + 1e-9 * (1 + np.abs(slope[1:]))) & (most < 1e14)
        coarse = ((bend > BEND / 2) | hidden) & (np.diff(x) > 1e-9 * np.abs(x[1:]) + 1e-30)
        table = x, piece.slope(x), np.append(0, bend.cumsum())
        if not coarse.any() or len(x) > 5000:
            break
        x = np.union1d(x, (x[1:] + x[:-1])[coarse] / 2)
    return table
