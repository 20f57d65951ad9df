"""Anderson's acceleration, for steps that come from a rough Jacobian or from none."""

from collections.abc import Callable

import numpy as np

from saddlemix.arrays import Array

# From the unknowns to a step, in units in which 1 is large, and to the function that takes a step from there.
Proposal = Callable[[Array], tuple[Array, Callable[[Array], Array]]]

_MEMORY = 20
_LONGEST_STEP = 1.5
_NEAR = 0.3  # the step below which the equations are linear enough for a long memory
_MOST_STEPS = 80
_LEAST_STRIDE = 1e-2


class Anderson:
    """It keeps what it has learnt from one call to the next, so nearby equations are solved faster."""

    def __init__(self) -> None:
        self.moves: list[Array] = []
        self.changes: list[Array] = []  # of the proposed step, over each move

    def root(self, propose: Proposal, unknowns: Array, tolerance: float) -> Array | None:
        """The unknowns at which `propose` was last called, if they are within `tolerance` of a root."""
        last, move = None, np.zeros(0)
        for _ in range(_MOST_STEPS):
            step, moved = propose(unknowns)
            size = np.abs(step).max()
            if not np.isfinite(size):
                break
            if last is not None:
                kept = _MEMORY if size < _NEAR else 2
                self.moves, self.changes = [*self.moves, move][-kept:], [*self.changes, step - last][-kept:]
            last, move = step, self._improved(step)
            if max(size, np.abs(move).max()) < tolerance:
                return unknowns
            move = move * min(1, _LONGEST_STEP * max(1, size / 8) / np.abs(move).max())
            unknowns = moved(move)
        self.moves, self.changes = [], []
        return None

    def _improved(self, step: Array) -> Array:
        if not self.moves:
            return step
        lengths = np.linalg.norm(np.array(self.changes).reshape(len(self.moves), -1), axis=1) + 1e-300
        moves, changes = (np.array(part).reshape(len(lengths), -1).T / lengths for part in (self.moves, self.changes))
        # Long moves saw the equations' curvature, so they count for less once the step is short.
        damping = np.diag(1e-4 + 0.1 * np.array([np.abs(move).max() for move in self.moves]))
        mix = np.linalg.solve(changes.T @ changes + damping**2, changes.T @ step.ravel())
        better: Array = step - ((moves + changes) @ mix).reshape(step.shape)
        # Far away, secants can point back to a root at infinity, where the step merely levels off.
        return step if np.abs(step).max() > _NEAR and np.vdot(better, step) < 0 else better


def followed(propose_at: Callable[[float], Proposal], start: Array, tolerance: float) -> Array | None:
    """The root at a progress of 1, along a path from an easy problem at 0."""
    unknowns, reached, stride = Anderson().root(propose_at(0.0), start, tolerance), 0.0, 0.25
    while unknowns is not None and reached < 1:
        goal = min(reached + stride, 1)
        if (found := Anderson().root(propose_at(goal), unknowns, tolerance)) is not None:
            unknowns, reached, stride = found, goal, 1.5 * stride
        elif (stride := (goal - reached) / 3) < _LEAST_STRIDE:
            return None
    return unknowns
