"""The matrix rules, against finite differences on matrices that do not commute."""

from functools import reduce

import numpy as np
import pytest
import sympy as sp

from saddlemix.derive import calculus
from saddlemix.derive import matrices as mx
from saddlemix.derive.calculus import differential, solved
from saddlemix.derive.indices import Index, Total, entry, name_of
from saddlemix.derive.matrices import KroneckerProduct, Matrix, SymmetricMatrix, inner, total, tr, transposed

k, k2 = Index("k"), Index("k2")
lam, rho = sp.Symbol("lam"), entry("rho", k)
A, B, x = Matrix("A"), Matrix("B"), Matrix("x")
P, V, Q, Sigma = SymmetricMatrix("P"), *(SymmetricMatrix(name, k) for name in ("V", "Q", "Sigma"))
RESOLVENT = (lam + total(KroneckerProduct(V, Sigma), k)) ** -1
CASES = {
    "product": tr(A * B * transposed(A) * P),
    "powers": tr(A**2 * B * P**-2),
    "form": inner(x, (lam + A * P) ** -1 * x),
    "logarithm": sp.log(tr(A * P * transposed(A))) * tr(B * A) ** 2,
    "sum": total(rho * tr(Q * (P + lam * total(rho * V, k)) ** -1 * V * A), k),
    "dense ridge": tr(RESOLVENT * total(KroneckerProduct(Q, Sigma), k)) / 2,
}
VARIABLES = [A, x, P, lam, SymmetricMatrix("V", k2), SymmetricMatrix("Q", k2), entry("rho", k2)]


def draw(seed):
    rng = np.random.default_rng(seed)
    values = {"A": rng.normal(size=(3, 3)), "B": rng.normal(size=(3, 3)), "x": rng.normal(size=(3, 1))}
    for name, shape in {"P": (3, 3), "V": (2, 3, 3), "Q": (2, 3, 3), "Sigma": (2, 2, 2)}.items():
        root = rng.normal(size=shape)
        values[name] = root @ root.mT / 3 + np.eye(shape[-1])
    return values | {"lam": 0.7 + rng.random(), "rho": 0.5 + rng.random(2)}


def value(node, at):
    if mx.is_symbol(node):
        return np.asarray(at[name_of(node)])[tuple(at[str(index)] for index in node.args[1:])]
    if node.is_number:
        return float(node)
    if isinstance(node, Total):
        return sum(value(node.body, at | {str(node.index): n}) for n in range(2))
    parts = [value(argument, at) for argument in node.args]
    if node.is_Add:
        size = max(np.shape(part) for part in parts)
        return sum(part * np.eye(size[0]) if size and not np.ndim(part) else part for part in parts)
    if node.is_Pow:
        return np.linalg.matrix_power(parts[0], int(node.exp)) if np.ndim(parts[0]) else parts[0] ** parts[1]
    return {
        sp.Mul: lambda *factors: reduce(np.dot, factors),
        sp.log: np.log,
        mx.Tr: np.trace,
        mx.Transposed: np.transpose,
        KroneckerProduct: np.kron,
        mx.Contracted: lambda S, B: np.einsum("apbq,pq->ab", S.reshape(3, 2, 3, 2), B),
    }[node.func](*parts)


def slope(expr, at, direction):
    ahead, behind = (at | {n: at[n] + step * d for n, d in direction.items()} for step in (1e-6, -1e-6))
    return (value(expr, ahead) - value(expr, behind)) / 2e-6


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_differentials(name):
    at, one, two = draw(0), draw(1), draw(2)
    at |= {f"d{n}": d for n, d in one.items()} | {f"e{n}": d for n, d in two.items()}
    first = differential(CASES[name], one)
    assert value(first, at) == pytest.approx(slope(CASES[name], at, one), rel=1e-6)
    assert value(differential(first, two, "e"), at) == pytest.approx(slope(first, at, two), rel=1e-6)


@pytest.mark.parametrize("variable", VARIABLES, ids=str)
@pytest.mark.parametrize("name", CASES)
def test_gradients_and_their_differentials(name, variable):
    at, moves, own = draw(0), draw(1), name_of(variable)
    gradient = calculus.gradient(CASES[name], variable)
    entries = np.array([value(gradient, at | {"k2": n}) for n in range(2 if variable.has(k2) else 1)])
    expected = slope(CASES[name], at, {own: moves[own]})
    assert (entries.T * np.transpose([moves[own]] if len(entries) == 1 else moves[own])).sum() == (
        pytest.approx(expected, rel=1e-6, abs=1e-8)
    )
    at |= {f"d{n}": d for n, d in moves.items()} | {"k2": 1}
    second = value(differential(gradient, moves), at)
    np.testing.assert_allclose(second, slope(gradient, at, moves), rtol=1e-5, atol=1e-6)


def test_the_gradient_by_a_symmetric_matrix_is_symmetric():
    assert calculus.gradient(tr(A * P), P) == A / 2 + transposed(A) / 2


def test_traces_are_equal_up_to_rotation_and_transposition():
    assert tr(A * B * P) == tr(P * A * B) == tr(transposed(B) * transposed(A) * P)
    assert tr(A * B * P) != tr(B * A * P)
    assert tr(P * A * P**-1 + lam) == tr(A) + lam * mx.SIZE


@pytest.mark.parametrize("equation", [lam * A + P * A - B, A * P + lam * A * B - P])
def test_one_sided_linear_equations(equation):
    at = draw(0)
    np.testing.assert_allclose(value(equation, at | {"A": value(solved(equation, A), at)}), 0, atol=1e-12)


def test_a_two_sided_equation_is_refused():
    with pytest.raises(ValueError, match="one-sided"):
        solved(P * A + A * B - P, A)
