"""Write the penalty halves for dense covariances, as calls to `saddlemix.solve.dense.operations`."""

from dataclasses import replace

import sympy as sp

from saddlemix.derive import resolvent
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.indices import COLUMN, entry, indices_of, name_of
from saddlemix.derive.matrices import (
    Contracted,
    KroneckerProduct,
    Matrix,
    MatrixTotal,
    SymmetricMatrix,
    Tr,
    Transposed,
    expanded,
    is_symbol,
    mentions,
    replaced,
    split,
    transposed,
)
from saddlemix.derive.means import Average, Expect, Steps, changed, derivative_symbol
from saddlemix.derive.stationarity import Half
from saddlemix.derive.terms import FreeEnergy
from saddlemix.specialise.dense_structures import dense, matrix_dense
from saddlemix.specialise.matrix_modules import matrix_half, module_text
from saddlemix.specialise.matrix_printer import function_source
from saddlemix.specialise.structures import fewest_unknowns

_MOMENTS = ("Sigma", "mu")

combined, contracted, congruent, resolvent_of, probed = sp.symbols(
    "combined contracted congruent resolvent probed", cls=sp.Function
)
acting, between, bridge, across, responded, sample_mean, symmetric = sp.symbols(
    "acting between bridge across responded sample_mean symmetric", cls=sp.Function, commutative=False
)
inner, dots, pair_traces = (sp.Function(name, commutative=True) for name in ("inner", "dots", "pair_traces"))


def dense_files(energy: FreeEnergy = FREE_ENERGY) -> dict[str, str]:
    """The text of each file, by name."""
    files = {f"dense_penalty_{name or 'convex'}.py": penalty_source(energy, name) for name in ("ridge", None)}
    return files | {"dense_jacobian.py": jacobian_source(energy)}


def penalty_source(energy: FreeEnergy, function: str | None) -> str:
    """Each function takes the results of those before it as inputs."""
    half = matrix_half(matrix_dense(fewest_unknowns(energy)), "penalty", function)
    free_energy = entry("free_energy")
    results = [*half.equations, derivative_symbol(half.term), *(s for s in half.observables if s != free_energy)]
    stages = {"equations": results, "energy": [free_energy]}  # the latter is the same for every penalty
    steps = half.steps
    if function:
        response, optimum, spread = resolvent.moments(half)
        curvature = SymmetricMatrix("a")
        stages = {"response": [curvature, response, spread], "equations": [*results, optimum]}
        stages["mean_response"] = [changed(next(iter(half.equations)))]
        steps = resolvent.resolved_steps(half) | resolvent.mean_changes(half)
    functions = []
    for name, wanted in stages.items():
        functions.append(function_source(name, _Lowering(steps).steps, wanted, half.means.setting))
        steps = {symbol: value for symbol, value in steps.items() if symbol not in wanted}
    moved = _Differentials(_ridge_changes(half)) if function else _OnSample(half.linearised())
    functions.append(function_source("changes", moved.steps, map(changed, half.equations)))
    what = f"the {function} penalty" if function else "any convex penalty"
    return module_text(f"The equations of {what} on dense covariances, for any number of outputs.", functions)


def jacobian_source(energy: FreeEnergy) -> str:
    blocks = resolvent.jacobian(matrix_half(dense(fewest_unknowns(energy)), "penalty", "ridge"))
    body = function_source("jacobian", _Lowering(blocks).steps, blocks)
    return module_text("The Jacobian of the ridge penalty's equations on dense covariances, for one output.", [body])


def _ridge_changes(half: Half) -> Steps:
    """The results' differentials, written out down to those of the arguments and of the mean optimiser."""
    _, optimum, _ = resolvent.moments(half)
    kept, moved, written_out = {*map(changed, (*half.term.arguments, optimum, *half.equations))}, Steps(), Steps()
    for symbol, value in half.linearised().items():
        if symbol not in half.steps:
            (moved if symbol in kept else written_out)[symbol] = expanded(replaced(value, written_out))
    steps = resolvent.resolved_steps(replace(half, observables=moved))
    return {symbol: steps[symbol] for symbol in moved}


class _Lowering:
    """The same steps, in which no trace or contraction forms a product of large matrices that it does not need."""

    def __init__(self, steps: Steps) -> None:
        self.factors: Steps = {}
        lowered = {symbol: self._lowered(value) for symbol, value in steps.items()}
        self.steps = {name: value for value, name in self.factors.items()} | lowered

    def _lowered(self, node: sp.Expr) -> sp.Expr:
        if is_symbol(node) or not node.args or isinstance(node, Expect | Average):
            return node
        if isinstance(node, MatrixTotal):
            body = node.body
            return combined(*(body.args if isinstance(body, KroneckerProduct) else (split(body)[0], *split(body)[1])))
        if isinstance(node, Contracted):
            number, chain = split(node.args[0])
            return number * contracted(*chain, node.args[1])
        if isinstance(node, Tr):
            return self._trace(split(node.args[0])[1])
        if node.is_Pow and node.base.is_Add and not node.is_commutative:
            return resolvent_of(*sorted(node.base.args, key=lambda part: part.is_commutative))
        number, chain = split(node)
        if len(chain) == 3 and chain[0] == chain[2] and isinstance(chain[0], SymmetricMatrix):
            return number * congruent(*chain[:2])
        return node.func(*map(self._lowered, node.args))

    def _trace(self, chain: list[sp.Expr]) -> sp.Expr:
        if len(chain) == 1:
            return Tr(*chain)
        start = next((n for n, factor in enumerate(chain) if isinstance(factor, Transposed)), None)
        chain = chain[start or 0 :] + chain[: start or 0]
        places = [n for n, factor in enumerate(chain) if mentions(factor, _MOMENTS)]
        if not places:
            return inner(transposed(chain[0]), self._applied(chain[1:]))
        if len(places) == 1:
            other = chain[1 - places[0]]
            return contracted(other, transposed(chain[places[0]]))
        if start is None:  # tr(Σ_g X Σ_h Y) for symmetric X and Y, which is symmetric in g and h
            response, other = sorted(chain[1 - places[0] :: 2], key=lambda factor: "response" not in factor.name)
            return self._named(pair_traces(self._named(probed(_unindexed(chain[places[0]]), response)), other))
        left = split(transposed(sp.Mul(*chain[: places[0] + 1])))[1]
        sides = sorted((left, chain[places[0] + 1 :]), key=_is_column)
        return self._named(dots(*map(self._applied, sides)))

    def _applied(self, chain: list[sp.Expr]) -> sp.Expr:
        """A product, from right to left."""
        first = _unindexed(chain[0])
        return first if len(chain) == 1 else self._named(first * self._applied(chain[1:]))

    def _named(self, value: sp.Expr) -> sp.Expr:
        return self.factors.setdefault(value, Matrix(f"factor_{len(self.factors) + 1}"))


class _Differentials(_Lowering):
    """The same, where no large matrix is formed for each of the many directions."""

    def __init__(self, steps: Steps) -> None:
        sums = {s: v.body for s, v in steps.items() if isinstance(s, SymmetricMatrix) and isinstance(v, MatrixTotal)}
        self.sums = {symbol: body.args for symbol, body in sums.items() if isinstance(body, KroneckerProduct)}
        super().__init__(steps)

    def _lowered(self, node: sp.Expr) -> sp.Expr:
        number, chain = split(node.args[0] if isinstance(node, Contracted) else node)
        if len(chain) == 3 and chain[1] in self.sums:
            left, (small, large), right = chain[0], self.sums[chain[1]], chain[2]
            if not isinstance(node, Contracted):
                return number * left * acting(small, large, right)
            if str(left) > str(right):  # its transpose shares a bridge
                return number * Transposed(self._lowered(Contracted(right * chain[1] * left, node.args[1])))
            return number * across(self._named(bridge(left, right, _unindexed(large))), small)
        if isinstance(node, Contracted) and len(chain) == 2:
            return number * between(chain[0], transposed(chain[1]), node.args[1])
        return super()._lowered(node)


class _OnSample(_Lowering):
    """The same, where x and xi have a column for each sample, and `responded` applies each one's response."""

    def __init__(self, steps: Steps) -> None:
        sampled = {s for s, value in steps.items() if isinstance(s, SymmetricMatrix) and value.has(Expect)}
        super().__init__({s: symmetric(value) if s in sampled else value for s, value in steps.items()})

    def _lowered(self, node: sp.Expr) -> sp.Expr:
        number, chain = split(node)
        if len(chain) == 2 and isinstance(chain[0], Expect):  # a mean response, and what it acts on
            return number * self._lowered(Expect(chain[0].args[0] * chain[1]))
        if not isinstance(node, Expect):
            return super()._lowered(node)
        chain = split(node.args[0])[1]
        if mentions(chain[-1], ["x_response"]):
            return Transposed(self._lowered(transposed(node)))
        right = [transposed(chain.pop())] if isinstance(chain[-1], Transposed) else []
        return sample_mean(self._named(responded(sp.Mul(*chain[1:]))) if chain[1:] else chain[0], *right)


def _unindexed(factor: sp.Expr) -> sp.Expr:
    return factor.func(name_of(factor)) if isinstance(factor, Matrix) else factor


def _is_column(chain: list[sp.Expr]) -> bool:
    return any(index == index.copy_number(COLUMN) for index in indices_of(sp.Mul(*chain)))
