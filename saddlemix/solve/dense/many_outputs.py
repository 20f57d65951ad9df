"""Dense covariances with many outputs.

A Jacobian would cost several products of large matrices for each of hundreds of unknowns. So only the means and the
bias, which are stiff, take Newton steps. Q and V take fixed-point steps, with Anderson's acceleration.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from saddlemix.arrays import Array
from saddlemix.errors import Failure
from saddlemix.halves import Given
from saddlemix.numerics.anderson import Anderson, Proposal, followed
from saddlemix.numerics.stacks import inverse
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Adjacent, Results
from saddlemix.solve.dense.anchored import Anchored
from saddlemix.solve.dense.bias import with_sharp_bias
from saddlemix.solve.dense.operations import as_sites
from saddlemix.solve.dense.penalties import Penalty, Ridge, Sampled, free_energy
from saddlemix.solve.dense.walk import Walk
from saddlemix.solve.many_class import kinks
from saddlemix.solve.many_class.averages import Sampler
from saddlemix.solve.many_class.modules import NO_PENALTY
from saddlemix.solve.many_class.refinement import DEFAULT_ACCURACY
from saddlemix.solve.many_class.setups import Setup, general_setup, output_basis, outweighs_rounding
from saddlemix.solve.many_class.solver import within_shares
from saddlemix.solve.many_class.stacking import Chart
from saddlemix.solve.reduction import Reduction

_ROUGH = 1e-2  # the tolerance on the coarsest quadrature, whose root is only a start
_EXACT, _SAMPLED = 1e-9, 1e-6
_CHEAP = 100_000  # the cost of a level up to which every observable is held to the accuracy, not just the test error
_LEAST_ANCHORED = 1200  # the size of the large matrices from which a stand-in pays
_MOST_ANCHORS = 12


def ridge(problem: Problem, reduction: Reduction, strength: float, accuracy: float | None) -> Penalty:
    """For moments along their principal axes. Without a quadrature, the root is wanted to more digits than pay."""
    outputs, d = output_basis(problem).shape[1], reduction.coordinates["Sigma"].shape[-1]
    if problem.loss.name != "square" and outputs * d >= _LEAST_ANCHORED and d >= 48:
        return Anchored(reduction, strength, accuracy or DEFAULT_ACCURACY)
    return Ridge(reduction, strength)


def setup_of(
    problem: Problem, reduction: Reduction, outputs: Array | None = None, sampler: Sampler | None = None
) -> Setup:
    """Its penalty half is not used."""
    plain = replace(problem, penalty=NO_PENALTY)
    return general_setup(
        plain, replace(reduction, structure="diagonal", coordinates={"p": np.ones(1)}), outputs, sampler
    )


def solve(
    problem: Problem,
    reduction: Reduction,
    penalty: Penalty,
    alpha: Array,
    lam: Array,
    near: Results | None,
    accuracy: float | None,
) -> Results:
    setup = setup_of(problem, reduction)
    if is_kinked := kinks.has_kinks(problem):
        setup = replace(setup, layout=replace(setup.layout, has_kinks=True))
    solution, walk = Results.blank(problem, alpha, lam), Walk(alpha, lam)
    cold, strong = setup.layout.cold_start(1), problem.mixture.typical_variance
    for number in walk:
        point = _Point(setup, penalty, alpha[number], lam[number], strong)
        point.noise = kinks.least_noise(problem, lam[number]).item() if is_kinked else 0
        start = walk.nearest(number)
        if near is not None and near.converged[number]:
            start = setup.layout.joined(setup.unknowns(near.taken(np.array([number]))))
        if isinstance(near, Adjacent) and start is not None:
            found = point.adjacent(start, int(near.level[number]), float(near.accuracy[number]))
        else:
            found = point.solved(cold if start is None else start, cold, accuracy or DEFAULT_ACCURACY)
        if found:
            walk.roots[number], values = found
            if isinstance(penalty, Sampled) and (held := kinks.held_outputs(problem, values["Q"])).any():
                values = {**values, "nonzero_fraction": np.mean((penalty.by_feature(penalty.own) != 0) & ~held.T)}
            solution.reason[number] = Failure.PRECISION
            if not setup.layout.bias or outweighs_rounding(values).all():
                solution.fill(np.array([number]), values)
    return kinks.with_held_weights(solution, problem) if is_kinked else solution


@dataclass
class _Point:
    setup: Setup  # all but its penalty half
    penalty: Penalty
    alpha: float
    lam: float
    strong: float  # a λ at which the equations are easy
    noise: float = 0  # on the scores, under a loss with a kink
    observables: dict[str, Array] = field(default_factory=dict)  # at the last proposal
    conjugates: dict[str, Array] = field(default_factory=dict)  # likewise
    level: int = 0  # likewise
    anderson: Anderson = field(default_factory=Anderson)

    @property
    def _sharpest(self) -> float:
        return _SAMPLED if isinstance(self.penalty, Sampled) else _EXACT

    def solved(self, start: Array, cold: Array, accuracy: float) -> tuple[Array, Given] | None:
        if not isinstance(penalty := self.penalty, Anchored):
            return self._refined(start, cold, accuracy)
        found = self._anchored(penalty, start, cold, accuracy)
        return found or replace(self, penalty=penalty.exact).solved(start, cold, accuracy)

    def adjacent(self, start: Array, level: int, accuracy: float) -> tuple[Array, Given] | None:
        """On the quadrature of a root that is very near, and to so many digits that their difference has some."""
        if isinstance(self.penalty, Anchored):
            self.penalty = self.penalty.exact
        root = self._root(level, start, self._sharpest)
        return None if root is None else (root, {**self._values(root), "accuracy": accuracy})

    def _anchored(self, penalty: Anchored, start: Array, cold: Array, accuracy: float) -> tuple[Array, Given] | None:
        """Anchor the stand-in at its own root, until that root stays put and so solves the exact equations."""
        penalty.anchor(None)
        root, before = self._root(0, start, _ROUGH, cold), None
        for _ in range(_MOST_ANCHORS):
            if root is None:
                break
            penalty.anchor(self.conjugates)
            if before is None:
                found = self._refined(root, cold, accuracy)
                if found is None:
                    break
                root, before = found
                accuracy_before = before["accuracy"]
            elif (root := self._root(self.level, root, accuracy)) is not None:
                values = self._values(root)
                if (change := _changes(values, before).max()) < accuracy:
                    return root, {**values, "accuracy": max(accuracy_before, change)}
                before = values
        return None

    def _refined(self, start: Array, cold: Array, accuracy: float) -> tuple[Array, Given] | None:
        """Follow the root through finer quadratures until the observables stay put."""
        finest, before = self.setup.loss.finest_level, None
        for level in range(finest + 1):
            tolerance = (accuracy if level else _ROUGH) if finest else self._sharpest
            root = self._root(level, start, tolerance, cold if before is None else None)
            if root is None:
                if level >= 2:
                    break
                continue  # a quadrature can be too coarse to have a root at all
            values = self._values(root)
            change = _changes(values, before) if before is not None else np.array([np.inf if finest else 0])
            costly = level == finest or self.setup.loss.cost(level + 1) > _CHEAP
            if (change[0] if costly else change.max()) < accuracy:
                return root, {**values, "accuracy": change.max()}
            start, before = root, values
        return None

    def _root(self, level: int, start: Array, tolerance: float, cold: Array | None = None) -> Array | None:
        """With `cold`, a failure is followed by a path from there."""
        self.level = level
        root = self.anderson.root(self._proposal(level, 1.0), start, tolerance)
        if root is None and cold is not None:
            root = followed(partial(self._proposal, level), cold, tolerance)
        if root is None or not (layout := self.setup.layout).bias:
            return root
        spread = Chart(layout, root).spread.item()
        return with_sharp_bias(self._proposal(level, 1.0), root, layout.places["b"], spread, tolerance)

    def _values(self, root: Array) -> Given:
        at = self.setup.layout.split(root)
        test_error, class_errors = self.setup.errors(at)
        errors = {"test_error": test_error, "class_errors": class_errors}
        return {**within_shares(self.observables), **self.setup.overlaps(at), **errors, "level": self.level}

    def _proposal(self, level: int, progress: float) -> Proposal:
        lam = self.lam**progress * max(self.strong, self.lam) ** (1 - progress)
        problem = {"alpha": np.full((1, 1, 1, 1), self.alpha), "lam": np.full((1, 1, 1, 1), lam)}
        noise = {"noise": self.noise**progress * kinks.EASY_NOISE ** (1 - progress), **problem}
        layout, loss = self.setup.layout, self.setup.loss

        def propose(unknowns: Array) -> tuple[Array, Callable[[Array], Array]]:
            chart = Chart(layout, unknowns)
            given = problem | chart.at
            forces = loss.equations(given, level)
            conjugates = {name: forces[f"new_{name}"] for name in ("Q_hat", "V_hat")}
            conjugates |= {"m_hat": as_sites(forces["new_m_hat"]), "lam": problem["lam"]}
            answer = self.penalty.equations(conjugates)
            energy = free_energy(self.penalty, {**answer, **conjugates, **chart.at, "m": as_sites(chart.at["m"])})
            found = {**forces, **answer, "free_energy": forces["free_energy"] + energy}
            self.observables = {name: np.ravel(found[name]) for name in OBSERVABLES if name != "test_error"}

            step, change = self._mean_step(chart, given, forces, answer, min(level, 1))
            self.conjugates = conjugates | {"m_hat": conjugates["m_hat"] + change}
            answer = self.penalty.equations(self.conjugates, answer)
            Q, V = kinks.floored(answer["Q"], answer["V"], noise) if self.noise else (answer["Q"], answer["V"])
            towards = chart.towards({"m": chart.at["m"], "Q": Q, "V": V})[0]
            return layout.joined(towards | {name: step[name] for name in "mb"}), chart.moved

        return propose

    def _mean_step(self, chart: Chart, given: Given, forces: Given, answer: Given, level: int) -> tuple[Given, Array]:
        """Newton's step in m and b at fixed Q and V, and the change in m̂ that it makes."""
        layout = self.setup.layout
        places = np.r_[layout.places["m"], layout.places["b"]]
        directions = np.zeros((len(places), 1, layout.size))
        directions[np.arange(len(places)), 0, places] = 1
        changes = chart.changes(directions)
        moved = self.setup.loss.linearised({**given, **changes}, level)
        pushes = as_sites(moved["dm_hat"][:, 0])
        responses = self.penalty.mean_response(answer, pushes)
        rows = [(changes["dm"][:, 0] - as_sites(responses)) / chart.units["m"]]
        residuals = [(as_sites(answer["m"]) - chart.at["m"]) / chart.units["m"]]
        if layout.bias:
            # Its own force in the stiffness keeps the bias's step within one unit.
            force = forces["new_b_condition"]
            rows.append(moved["db_condition"] + np.abs(force).max() * layout.split(directions)["b"])
            residuals.append(-force)
        matrix = np.hstack([row.reshape(len(places), -1) for row in rows]).T
        amounts = inverse(matrix) @ np.hstack([residual.ravel() for residual in residuals])
        return layout.split(np.tensordot(amounts, directions, 1)), np.tensordot(amounts, pushes, 1)[None]


def _changes(values: Given, before: Given) -> Array:
    """Relative for values above 1, as the free energy grows with α."""
    new, old = (np.array([found[name].item() for name in OBSERVABLES]) for found in (values, before))
    return np.asarray(np.abs(new - old) / np.maximum(np.abs(new), 1))
