"""A convex function with kinks, made smooth by splitting its variable.

x is an anchor plus parts, each bounded to one smooth piece. Convexity makes a minimiser fill the parts in
order, outward from the anchor, so the sum of the pieces' values has the same minimum as the function.
"""

from dataclasses import dataclass

import numpy as np

from saddlemix.witnesses.general.convex import Convex
from saddlemix.witnesses.general.pieces import Piece


@dataclass(frozen=True)
class Part:
    """The share of x that lies in one piece, measured from the piece's point nearest the anchor."""

    piece: Piece
    origin: float
    low: float
    high: float


def anchor(function: Convex) -> float:
    """Near the minimum where that is sure to exist, or a constant would swamp a solver's relative gap."""
    if function.is_piecewise_quadratic:
        return float(function.prox(np.zeros(1), 1e-15, 1).x[0])
    return float(np.clip(0, function.low, function.high))


def parts(function: Convex) -> list[Part]:
    spans: list[tuple[Piece, float, float]] = []
    for piece in function.pieces:
        same = spans and spans[-1][0].expression == piece.expression
        start = spans.pop()[1] if same else max(piece.low, function.low)
        spans.append((piece, start, min(piece.high, function.high)))
    result = []
    for piece, start, end in spans:
        origin = float(np.clip(anchor(function), start, end))
        result.append(Part(piece, origin, start - origin, end - origin))
    return result
