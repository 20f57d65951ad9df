"""The values of printed formulas.

An array's axes are the copy, the node, one for each index, the row and the column. The copies differ in their nodes
and in the last digit of their inputs, so their scatter shows the error of the evaluation.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cache, partial
from math import prod

import numpy as np
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from saddlemix.arrays import Array
from saddlemix.errors import InputError
from saddlemix.witnesses.printed import integrals, minima
from saddlemix.witnesses.printed.algebra import ON_ENTRIES, OPERATIONS, add, feature_norms, is_number, partial_trace
from saddlemix.witnesses.printed.tables import Tables
from saddlemix.witnesses.printed.tree import Call, Line, Name, Node, Unreadable, added, call, terms, walk

COPIES = 8
MOST_NUMBERS = 6_000_000  # in one array
_SAMPLES = 512  # in each copy
_CONSTANTS = {"pi": np.pi, "E": np.e, "oo": np.inf}
_NUDGE = 1e-3  # of a finite difference, in standard deviations


class Scope:
    """One system of equations with the `given` values. `normal` has the length of each standard normal vector.

    A line defines the name or function on its left. If that is given already, or is a number, the line is a claim.
    `confined` projects a mean on the space that vectors and matrices live on.
    """

    def __init__(
        self,
        lines: Sequence[Line],
        given: Mapping[str, Array],
        normal: Mapping[str, int],
        confined: Callable[[Array], Array] = np.asarray,
    ) -> None:
        self.given, self.normal, self.confined = given, normal, confined
        self.definitions: dict[str, Line] = {}
        self.functions: dict[str, Line] = {}
        self.claims: list[Line] = []
        for line in lines:
            self._file(line)
        nodes = [node for line in lines for side in (line.left, line.right) for node in walk(side)]
        names = {node for node in nodes if isinstance(node, Name)}
        indices = sorted({index for name in names for index in name.indices})
        self.axes = {index: -3 - number for number, index in enumerate(indices)}
        self.node_axis = -3 - len(indices)
        shapes = (zip(n.indices, np.shape(given[n.name]), strict=False) for n in names if n.name in given)
        self.sizes = {index[0]: size for shape in shapes for index, size in shape}
        self.known: dict[Name, Array] = {}
        self.bound: dict[Name, Array] = {}
        self.pending: set[str] = set()
        self.minimisers: dict[Node, Array] = {}  # the last of each, as a start for the next
        self.operations = OPERATIONS
        self.keeps_entries = False  # whether a sum over a vector's entries gives its terms instead

    def _file(self, line: Line) -> None:
        match line.left:
            case Name(name) if name not in self.given and not line.is_asymptotic:
                table = self.definitions
            case Call(name):
                table = self.functions
            case _:
                self.claims.append(line)
                return
        if table.setdefault(name, line) is not line:
            raise Unreadable(f"{name} is defined twice")

    def with_value(self, name: Node, value: Array, *, is_local: bool = True) -> Scope:
        """A scope in which `name` has this value. Definitions see it too, unless it is local."""
        if not isinstance(name, Name):
            raise Unreadable("a variable is not a name")
        scope = copy(self)
        if is_local:
            scope.bound = {**self.bound, name: value}
        else:
            scope.known = {other: known for other, known in self.known.items() if not self._needs(other, name.name)}
            scope.known[name] = value
        return scope

    def _needs(self, node: Node, name: str) -> bool:
        """Whether a formula holds this name, itself or through definitions."""
        seen, left = set[str](), [node]
        while left:
            found = {part.name for part in walk(left.pop()) if isinstance(part, Name)} - seen
            left += [self.definitions[other].right for other in found & self.definitions.keys()]
            seen |= found
        return name in seen

    def value(self, node: Node) -> Array:
        if isinstance(node, Name):
            if node not in self.bound and node not in self.known:
                self.known[node] = self._named(node)
            return self.bound[node] if node in self.bound else self.known[node]
        if not isinstance(node, Call):
            return self._shaped(np.array(node), ())
        if node.function in self.functions:
            scope, body = self._entered(node)
            return scope.value(body)
        if node.function in _FORMS:
            return _FORMS[node.function](self, *node.arguments)
        if node.function not in OPERATIONS:
            raise Unreadable(f"the function {node.function} is not defined")
        return np.asarray(self.operations[node.function](*map(self.value, node.arguments)), dtype=float)

    def size(self, node: Node) -> Array:
        """The value that a formula would have if no terms cancelled."""
        match node:
            case Call("+" | "-", (left, right)):
                return add(self.size(left), self.size(right))
            case Call("*" | "/" as operator, (left, right)):
                return np.asarray(OPERATIONS[operator](self.size(left), self.size(right)))
            case Call("sum over", (body, Name(index))):
                return self._reduced(np.sum, self.size(body), index)
            case Call("negative", (inner,)):
                return self.size(inner)
        return np.abs(self.value(node))

    def _named(self, node: Name) -> Array:
        name = node.name
        if name in self.given:
            exact = self._shaped(np.asarray(self.given[name], dtype=float), node.indices)
            last_digit = np.random.default_rng(list(name.encode())).uniform(-1e-15, 1e-15, (COPIES, *exact.shape[1:]))
            # Whole numbers, such as labels and sizes, are exact.
            return exact if (exact % 1 == 0).all() else exact * (1 + last_digit)
        if name in self.definitions:
            return self._defined(node)
        if name in self.normal:
            return self._at_nodes(_normal_rule(self.normal[name])[0])
        if name in _CONSTANTS and not node.indices:
            return self.value(_CONSTANTS[name])
        raise Unreadable(f"{name} is not defined")

    def _defined(self, node: Name) -> Array:
        line = self.definitions[node.name]
        assert isinstance(line.left, Name)
        if len(line.left.indices) != len(node.indices):
            raise Unreadable(f"{node.name} is used with the wrong number of indices")
        if line.left != node:
            axes = ([self.axes[index] for index in name.indices] for name in (line.left, node))
            return np.moveaxis(self.value(line.left), *axes)
        if node.name in self.pending:
            raise Unreadable(f"{node.name} is defined by itself")
        outer = copy(self)
        outer.bound, outer.pending = {}, self.pending | {node.name}
        outer.operations, outer.keeps_entries = OPERATIONS, False
        value = outer.value(line.right)
        if free := [index for index, axis in self.axes.items() if value.shape[axis] > 1 and index not in node.indices]:
            raise Unreadable(f"{node.name} depends on the index {free[0]}, which it does not have")
        return value

    def _entered(self, applied: Call) -> tuple[Scope, Node]:
        """The body of a function, and the scope in which its variable is the argument."""
        line = self.functions[applied.function]
        assert isinstance(line.left, Call)
        if line.left.arguments[1:] != applied.arguments[1:]:
            raise Unreadable(f"{applied.function} is used with other indices than it has")
        return self.with_value(line.left.arguments[0], self.value(applied.arguments[0])), line.right

    def _shaped(self, array: Array, indices: tuple[str, ...]) -> Array:
        own = array.ndim - len(indices)
        if not 0 <= own <= 2:
            raise Unreadable(f"an array with {array.ndim} axes has {len(indices)} indices")
        matrices = array.reshape(*array.shape, *[1] * (2 - own))
        padded = matrices.reshape(*[1] * (len(self.axes) + 2 - len(indices)), *matrices.shape)
        return np.moveaxis(padded, range(-2 - len(indices), -2), [self.axes[index] for index in indices])

    def _along(self, axis: int, values: Array) -> Array:
        return values.reshape(*[1] * (axis - self.node_axis + 1), -1, *[1] * (-axis - 1))

    def _at_nodes(self, vectors: Array) -> Array:
        return vectors.reshape(COPIES, _SAMPLES, *[1] * len(self.axes), -1, 1)

    def _reduced(self, reduction: Callable[..., Array], body: Array, index: str) -> Array:
        if index not in self.axes:
            raise Unreadable(f"nothing has the index {index}")
        every = self._along(self.axes[index], np.ones(self.sizes[index[0]]))
        return reduction(body * every, axis=self.axes[index], keepdims=True)

    def _over(self, body: Node, index: Node, *, reduction: Callable[..., Array]) -> Array:
        assert isinstance(index, Name)
        return self._reduced(reduction, self.value(body), index.name)

    def _over_entries(self, body: Node, *, reduction: Callable[..., Array]) -> Array:
        inside = copy(self)
        inside.operations = ON_ENTRIES
        entries = inside.value(body)
        return entries if self.keeps_entries else reduction(entries, axis=-2, keepdims=True)

    def _mean(self, random: Node) -> Array:
        lengths = [length for name, length in self.normal.items() if self._is_drawn_with(random, name)]
        weights = self._at_nodes(_normal_rule(lengths[0])[1]) if lengths else 1

        def mean(values: Array) -> Array:
            return np.asarray((weights * values).sum(axis=self.node_axis, keepdims=True))

        by_parts = self._mean_jacobian(random, mean) if lengths and lengths[0] > 1 else None
        return self.confined(mean(self.value(random)) if by_parts is None else by_parts)

    def _mean_jacobian(self, random: Node, mean: Callable[[Array], Array]) -> Array | None:
        """By Stein's lemma, which also sees the jumps between nodes. It needs a Gaussian variable of full rank."""
        match random:
            case Name(name) if name in self.definitions and self.definitions[name].left == random:
                return self._mean_jacobian(self.definitions[name].right, mean)
            case Call("tr", (matrix,)) if (found := self._mean_jacobian(matrix, mean)) is not None:
                return np.asarray(OPERATIONS["tr"](found))
            case Call("diff", (changed, variable)) if self._is_gaussian(variable):
                at, here = self.value(variable), self.value(changed)
                spread = at - mean(at)
                covariance = self.confined(mean(spread * spread.mT))
                if here.shape[-2:] == at.shape[-2:] and np.isfinite(covariance).all():
                    inverse = np.linalg.pinv(covariance, 1e-6, hermitian=True)
                    if np.allclose(inverse @ covariance, self.confined(np.eye(at.shape[-2])), atol=1e-6):
                        return np.asarray(mean((here - mean(here)) * spread.mT) @ inverse)
        return None

    def _is_gaussian(self, node: Node) -> bool:
        """Whether it is defined as a constant plus a multiple of a normal vector."""
        if not isinstance(node, Name) or node.name not in self.definitions:
            return False
        match [term for term in terms(self.definitions[node.name].right) if self._is_drawn(term)]:
            case [Call("*", (factor, Name(name)))]:
                return name in self.normal and not self._is_drawn(factor)
        return False

    def _is_drawn(self, node: Node) -> bool:
        return any(self._is_drawn_with(node, name) for name in self.normal)

    def _is_drawn_with(self, node: Node, name: str) -> bool:
        """Whether a formula holds this normal vector outside any mean."""
        if isinstance(node, Call):
            return node.function != "E" and any(self._is_drawn_with(part, name) for part in node.arguments)
        if isinstance(node, Name) and node.name in self.definitions:
            return self._is_drawn_with(self.definitions[node.name].right, name)
        return node == Name(name)

    def _partial_trace(self, matrix: Node) -> Array:
        return partial_trace(self.value(matrix), int(self.given["d"]))

    def _norms(self, vector: Node) -> Array:
        return feature_norms(self.value(vector), int(self.given["d"]))

    def _function(self, body: Node, variable: Node) -> Callable[[Array], Array]:
        return lambda at: self.with_value(variable, at).value(body)

    def _integral(self, integrand: Node, variable: Node, lower: Node, upper: Node) -> Array:
        def log_factor(at: Array) -> Array:
            return sum(self.with_value(variable, at)._exponents(integrand), start=0 * at)

        ends = self.value(lower), self.value(upper)
        _refuse_large(log_factor(ends[0]).shape[self.node_axis + 1 :], integrals.NODES)
        phases = self._along(self.node_axis - 1, np.arange(COPIES) / COPIES)
        return integrals.integral(self._function(integrand, variable), log_factor, *ends, phases, self.node_axis)

    def _exponents(self, product: Node) -> Iterator[Array]:
        """Those of a product's exponential factors."""
        match product:
            case Call("exp", (exponent,)) | Call("**", (Name("E"), exponent)):
                yield self.value(exponent)
            case Call("*", factors):
                for factor in factors:
                    yield from self._exponents(factor)
            case Call("/" | "negative", (factor, *_)):
                yield from self._exponents(factor)
            case Call(function) if function in self.functions:
                scope, body = self._entered(product)
                yield from scope._exponents(body)

    def _derivative(self, changed: Node, variable: Node) -> Array:
        """A gradient, as a column, or a Jacobian."""
        at, here = self.value(variable), self.value(changed)
        step = _NUDGE * (float(at.std(axis=self.node_axis).max()) or 1)

        def moved(move: Array) -> Array:
            return self.with_value(variable, at + move[:, None], is_local=False).value(changed)

        moves = step * np.eye(at.shape[-2])
        if is_number(here):
            return np.concatenate([moved(move) - moved(-move) for move in moves], axis=-2) / (2 * step)
        return np.concatenate([moved(move) - here for move in moves], axis=-1) / step

    def _proximal(self, scaled: Node, at: Node) -> Array:
        """`scaled` is a step size times the name of a function."""
        named = [node for node in walk(scaled) if isinstance(node, Name) and node.name in self.functions]
        if not named or not isinstance(defined := self.functions[named[0].name].left, Call):
            raise Unreadable("a proximal has no function")
        step, centre, variable = (
            self.with_value(named[0], self.value(1.0)).value(scaled),
            self.value(at),
            defined.arguments[0],
        )
        if is_number(centre):
            return minima.proximal(self._function(defined, variable), step, centre)
        gap, scope = call("-", variable, at), self.with_value(size := Name("step size"), step)
        square = call("*", call("*", call("transpose", gap), call("**", size, -1.0)), gap)
        return scope._argmin(call("+", defined, call("/", square, 2.0)), variable)

    def _argmax(self, objective: Node, variable: Node) -> Array:
        return self._argmin(added([call("negative", term) for term in terms(objective)]), variable)

    def _argmin(self, objective: Node, variable: Node, constraint: Node | None = None) -> Array:
        """The terms that call a function are convex, and the others quadratic. The random field gives the length."""
        convex = [term for term in terms(objective) if self._calls(term)]
        plain = self._function(added([term for term in terms(objective) if term not in convex]), variable)
        names = {node for node in walk(objective) if isinstance(node, Name) and node.name not in self.axes} - {variable}
        size = max(map(self.value, names), key=lambda value: value.shape[self.node_axis]).shape[-2]
        origin = self._shaped(np.zeros(size), ())
        _refuse_large(plain(origin).shape[self.node_axis + 1 :], _SAMPLES * size**3 // 4)
        hessian, slope = minima.derivatives(plain, origin, 1.0)
        quadratic = minima.Quadratic(hessian.mean(axis=self.node_axis, keepdims=True), slope)
        start = self.minimisers.get(objective, origin)
        if constraint is not None:
            found = minima.constrained_minimum(*self._inequalities(constraint, variable, origin), quadratic)
        elif any(tables := self._tables(convex, variable, origin)):
            found = minima.split_minimum(*tables, quadratic, start)
        else:
            found = minima.smooth_minimum(self._function(added(convex), variable), quadratic, start)
        self.minimisers.setdefault(objective, found)
        return found

    def _calls(self, node: Node) -> list[Call]:
        return [part for part in walk(node) if isinstance(part, Call) and part.function in self.functions]

    def _tables(self, convex: list[Node], variable: Node, origin: Array) -> tuple[Tables | None, Tables | None]:
        """Of the terms that are functions of single entries, and of those that are functions of norms."""
        probe = self.with_value(variable, origin - 1 - np.arange(origin.shape[-2])[:, None])
        is_joined = any(isinstance(node, Call) and node.function == "norms" for node in walk(added(convex)))
        features = int(self.given["d"]) if is_joined else 1
        norms = feature_norms(probe.value(variable), features)

        def is_of_norms(applied: Call) -> bool:
            argument = probe.value(applied.arguments[0])
            return argument.shape[-2:] == norms.shape[-2:] and np.allclose(argument, norms)

        def is_of_entries(applied: Call) -> bool:
            return not is_number(probe.value(applied)) or bool(self._calls(self.functions[applied.function].right))

        def tabulated(group: list[Node], features: int | None = None) -> Tables | None:
            terms_apart = copy(self)
            terms_apart.keeps_entries = True
            heights = terms_apart._function(added(group), variable)
            return (
                Tables(lambda at: heights(self._along(self.node_axis, at))[0], self._joints(), features)
                if group
                else None
            )

        of_norms = [term for term in convex if any(map(is_of_norms, self._calls(term)))]
        others = [term for term in convex if term not in of_norms]
        if others and not any(is_of_entries(applied) for term in others for applied in self._calls(term)):
            return None, None
        return tabulated(others), tabulated(of_norms, features)

    def _joints(self) -> Array:
        """The constants with which functions compare their variable."""
        found = [np.empty(0)]
        for line in self.functions.values():
            assert isinstance(line.left, Call)
            for node in walk(line.right):
                if isinstance(node, Call) and node.function in ("<", "<=", ">", ">="):
                    sides = set(node.arguments) - {variable := line.left.arguments[0]}
                    if len(sides) == 1 and variable not in walk(*sides):
                        found.append(self.value(*sides)[0].ravel())
        return np.concatenate(found)

    def _inequalities(self, constraint: Node, variable: Node, origin: Array) -> tuple[Array, Array]:
        if not isinstance(constraint, Call) or constraint.function != "<=":
            raise Unreadable("a constraint is not an upper bound")
        excess = self._function(call("-", *constraint.arguments), variable)
        rows = [excess(origin + unit[:, None]) - excess(origin) for unit in np.eye(origin.shape[-2])]
        return np.concatenate(rows, axis=-1), -excess(origin)


@cache
def _normal_rule(length: int) -> tuple[Array, Array]:
    """Each copy's nodes and weights: Sobol points in opposite pairs, spread wide, with exact second moments."""
    if length == 1:  # the trapezoid rule
        grid = (np.arange(_SAMPLES) + np.arange(COPIES)[:, None] / COPIES)[..., None] * 24 / _SAMPLES - 12
        return grid, softmax(-(grid**2) / 2, axis=1)
    half = np.array([ndtri(qmc.Sobol(length, rng=seed).random(_SAMPLES // 2) + 2.0**-31) for seed in range(COPIES)])
    scores = np.hstack([half, -half])
    nodes = scores * np.sqrt(1 + 2.5 / length)
    weights = softmax((scores**2 - nodes**2).sum(axis=-1, keepdims=True) / 2, axis=1)
    return nodes @ np.linalg.inv(np.linalg.cholesky(nodes.mT @ (weights * nodes))).mT, weights


def _refuse_large(sites: tuple[int, ...], cost: int) -> None:
    if COPIES * prod(sites) * cost > MOST_NUMBERS:
        raise InputError("The model is too large to work its printed equations out quickly.")


_FORMS: dict[str, Callable[..., Array]] = {
    "sum over": partial(Scope._over, reduction=np.sum),
    "min over": partial(Scope._over, reduction=np.min),
    "sum": partial(Scope._over_entries, reduction=np.sum),
    "mean": partial(Scope._over_entries, reduction=np.mean),
    "norms": Scope._norms,
    "E": Scope._mean,
    "tr_d": Scope._partial_trace,
    "integral": Scope._integral,
    "diff": Scope._derivative,
    "prox": Scope._proximal,
    "argmin": Scope._argmin,
    "argmax": Scope._argmax,
}
