"""Polish a two-class solution to many digits, with the generated equations run in mpmath."""

import ast
from dataclasses import replace
from fractions import Fraction
from operator import itemgetter
from types import SimpleNamespace
from typing import Any

import mpmath
import numpy as np

from saddlemix.errors import ConvergenceError, InputError
from saddlemix.numerics.chain import chained, linearised
from saddlemix.numerics.digits import number_type
from saddlemix.numerics.layout import Layout
from saddlemix.numerics.precise import library
from saddlemix.problem.formula import Formula
from saddlemix.problem.moments import BlockMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import OBSERVABLES, Results
from saddlemix.solve.scalar.class_losses import ClassLosses
from saddlemix.solve.scalar.saddle import Side
from saddlemix.solve.units import centring, shrunk
from saddlemix.specialise.derivation import source

MAX_DIGITS = 500
_MOST_GUARD_DIGITS = 1000
_FINEST_LEVEL = 6


def check_request(problem: Problem, digits: object) -> None:
    if not isinstance(digits, int | np.integer) or not 16 <= digits <= MAX_DIGITS:
        raise InputError(f"digits must be a whole number from 16 to {MAX_DIGITS}, not {digits!r}.")
    mixture = problem.mixture
    if problem.outputs > 1 or not isinstance(mixture.moments, BlockMoments) or mixture.scales.distribution is not None:
        raise InputError("digits needs two classes, an isotropic or block mixture, and no distribution of scales.")


def polished(problem: Problem, rough: Results, digits: int, *, strict: bool) -> Results:
    """The flat solution `rough`, with arrays of mpmath numbers that have `digits` correct digits.

    Unless `strict`, a point that cannot be polished is NaN.
    """
    names = (*OBSERVABLES, "m", "Q", "V", "bias", "class_errors")
    arrays: dict[str, Any] = {name: getattr(rough, name).astype(object) for name in names}
    number, failed = number_type(int(digits)), []
    for point in np.flatnonzero(rough.converged):
        try:
            found = _Polisher(problem, rough.taken(np.array([point])), digits).run()
        except ConvergenceError:
            if strict:
                raise
            failed.append(point)
            continue
        for name in names:
            arrays[name][point] = np.frompyfunc(number, 1, 1)(np.reshape(found[name], arrays[name].shape[1:]))
    solution = replace(rough, **arrays)
    solution.blank_out(np.array(failed, dtype=np.intp))
    return solution


class _Polisher:
    """Newton's method on one point, with an order parameter for each cluster, so that no basis is rounded."""

    def __init__(self, problem: Problem, rough: Results, digits: int) -> None:
        self.problem, self.digits, self.factor = problem, digits, centring(problem).factor
        root = rough.roots[0]  # on the centred means, if they differ from the user's
        self.rough = rough if root is None else root.solution.taken(np.array([root.point]))
        self.mp = mpmath.mp.clone()
        count = len(problem.mixture.weights)
        self.conjugates = Layout.of(dict.fromkeys(("m_hat", "Q_hat", "V_hat"), count))
        self.layout = Layout.of({**dict.fromkeys("mQV", count), **({"b": None} if problem.fit_bias else {})})
        self.positive = self.layout.marking(("Q", "V"))

    def run(self) -> dict[str, Any]:
        mp, rough = self.mp, self.rough
        if rough.Q.min() < 1e-100:
            raise self._failure("W is 0 there, or too small for a starting point")
        start = np.hstack([rough.m.ravel(), rough.Q.ravel(), rough.V.ravel(), rough.bias.ravel()])[: self.layout.size]
        unknowns = np.array([mp.mpf(value) for value in start], dtype=object)
        self._prepare(guard=15 + max(0, int(-np.log10(rough.Q.min()) / 2)))  # nodes must resolve a narrow Gaussian
        level, settled, exact = 0, False, self.loss.EXACT and self.penalty.EXACT
        for _ in range(40):
            step, size, lost = self._step(unknowns, level)
            if lost + 10 > mp.dps - self.digits:
                self._prepare(guard=lost + 15)
                continue
            if size > 1e-4 and not exact:  # the start is better than that, so the quadrature is too coarse
                level += 1
                if level > _FINEST_LEVEL:
                    break
                continue
            if size > 0.1:
                break
            grown = [mp.exp(one) for one in step[self.positive] / unknowns[self.positive]] * unknowns[self.positive]
            unknowns = unknowns + step
            unknowns[self.positive] = grown
            # Newton's method and the quadrature both double the digits, so half of them are enough before a step.
            small = size < mp.mpf(10) ** (-(self.digits + 5) / 2)
            if small and (settled or exact):
                return self._observe(unknowns, level)
            settled = small or size < 1e-9
            level += settled and not exact
            if level > _FINEST_LEVEL:
                break
        raise self._failure("the digits did not settle")

    def _failure(self, reason: str) -> ConvergenceError:
        point = f"alpha={self.rough.alpha[0]:g}, lam={self.rough.lam[0]:g}"
        return ConvergenceError(f"The solution at {point} cannot be polished to {self.digits} digits: {reason}.")

    def _prepare(self, guard: int) -> None:
        if guard > _MOST_GUARD_DIGITS:
            raise self._failure("its bias is too flat")
        self.mp.dps = self.digits + guard - int(np.log10(self.factor))
        problem, mixture, samples = self.problem, self.problem.mixture, self.problem.training
        assert isinstance(mixture.moments, BlockMoments)
        sides = [Side(self._module(formula), {}) for formula in problem.losses]
        self.loss = sides[0].module if len(sides) == 1 else ClassLosses(sides)
        self.penalty = self._module(problem.penalty)
        members = np.eye(len(mixture.weights))[samples.cluster]
        constants = {
            "U": members,
            "C": members * samples.scale[:, None],
            "rho": samples.share,
            "kappa": samples.weight,
            "y": problem.encoded(samples.class_index)[:, 0],
            "p": mixture.moments.fractions,
            "Delta": mixture.moments.variances.T,
            "Theta": mixture.moments.grams,
            "mu": 0 * mixture.moments.variances.T if mixture.moments.offsets is None else mixture.moments.offsets,
            "alpha": self.rough.alpha[0],
            "lam": self.rough.lam[0],
            "b": 0.0,
        }
        self.data = {name: self._exact(np.asarray(value)[..., None]) for name, value in constants.items()}
        # The means are centred afresh from the exact inputs.
        grams, offsets = (self.data[name][..., 0] for name in ("Theta", "mu"))
        centred = shrunk(replace(mixture.moments, grams=grams, offsets=offsets), self.mp.mpf(self.factor))
        assert isinstance(centred, BlockMoments)
        self.data |= {"Theta": centred.grams[..., None], "mu": np.asarray(centred.offsets)[..., None]}
        self.params = {
            name: self._exact(value) for f in (*problem.losses, problem.penalty) for name, value in f.params.items()
        }

    def _exact(self, values: Any) -> Any:
        """Floats as the numbers that were meant: 0.1 is 1/10, and 1/3 is a third."""

        def meant(value: float) -> Any:
            simple = Fraction(value).limit_denominator(10**6)
            # A large decimal has fractions that are closer to its double than it is.
            is_fraction = abs(simple - value) <= 5e-16 * abs(value) and float(f"{value:.14g}") != value
            ratio = simple if is_fraction else Fraction(repr(float(value)))
            return self.mp.mpf(ratio.numerator) / ratio.denominator

        return np.frompyfunc(meant, 1, 1)(values)

    def _module(self, formula: Formula) -> Any:
        tree = ast.parse(source(formula, "shifted"))
        tree.body = [node for node in tree.body if not isinstance(node, ast.ImportFrom)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, float):
                raise InputError(f"digits needs exact knots, and the {formula.role} has one that is found numerically.")
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div) and isinstance(node.right, ast.Constant):
                node.right = ast.Call(ast.Name("mpf", ast.Load()), [node.right], [])  # or 1/3 would be a float
        names = {**library(self.mp), "mpf": self.mp.mpf, "itemgetter": itemgetter}
        names |= {"chained": chained, "linearised": linearised} | dict.fromkeys(("Any", "Given", "Linearised", "Tails"))
        exec(compile(ast.fix_missing_locations(tree), "<saddlemix polish>", "exec"), names)
        return SimpleNamespace(**names)

    def _forces(self, unknowns: Any, level: int) -> tuple[dict[str, Any], Any, Any]:
        given = self.data | self.layout.split(unknowns[:, None])
        forces, jacobian = self.loss.equations(given, self.params, level)
        size = self.layout.size
        return given | self.conjugates.split(forces), forces[:size, 0], jacobian[:size, :size, 0]

    def _step(self, unknowns: Any, level: int) -> tuple[Any, Any, int]:
        """Newton's step, its relative size, and the digits that rounding would take from it."""
        mp, paired = self.mp, self.conjugates.size
        given, forces, matrix = self._forces(unknowns, level)
        new, response = self.penalty.equations(given, self.params, level)
        matrix[:paired] = response[..., 0] @ matrix[:paired] - np.eye(paired, len(unknowns), dtype=int)
        residual = np.append(new[:, 0] - unknowns[:paired], forces[paired:])
        spread = mp.sqrt(min(given["Q"].ravel()))
        unit = np.abs(unknowns) + spread
        unit[self.positive] = unknowns[self.positive]
        force = mp.sqrt(given["alpha"][0] * given["Q_hat"].sum())
        rows = np.append(unit[:paired], [force] * (len(unknowns) - paired))
        scaled = matrix * unit / rows[:, None]
        lost = -mp.log10(min(np.abs(scaled).max(axis=1))) + np.log10(np.abs(self.rough.Q).max() + 1)
        if lost + 10 > mp.dps - self.digits:
            return None, None, int(lost) + 1
        step = np.array(list(mp.lu_solve(mp.matrix(scaled.tolist()), mp.matrix(list(-residual / rows)))), dtype=object)
        return step * unit, np.abs(step).max(), 0

    def _observe(self, unknowns: Any, level: int) -> dict[str, Any]:
        given, _, _ = self._forces(unknowns, level)
        halves = [module.observables(given, self.params, level) for module in (self.loss, self.penalty)]
        found = {**halves[0], **halves[1], "free_energy": halves[0]["free_energy"] + halves[1]["free_energy"]}
        mixture = self.problem.mixture
        scales, members = mixture.scales.values, np.eye(len(mixture.weights))
        tests = {
            "U": members.repeat(len(scales), axis=0),
            "C": (members[:, None] * scales[:, None]).reshape(-1, len(members)),
            "y": self.problem.targets.repeat(len(scales)),
        }
        given |= {name: self._exact(value[..., None]) for name, value in tests.items()}
        errors = self.loss.site_observables(given, self.params, level)["error"].reshape(-1, len(scales), 1)
        shares = {name: self._exact(value) for name, value in self.problem.test_shares.items()}
        found["test_error"], found["class_errors"] = self.problem.test_errors(errors, shares)
        shift = (1 / self.mp.mpf(self.factor) - 1) * given["m"].sum() / len(members)
        return found | {"m": given["m"] + shift, "Q": given["Q"], "V": given["V"], "bias": given["b"] - shift}
