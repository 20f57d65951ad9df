"""Rules that specialise the free energy to many outputs. The number of classes stays a symbol."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import sympy as sp

from saddlemix.derive import free_energy as spec
from saddlemix.derive.indices import Index, Total, entry, indices_of, name_of
from saddlemix.derive.matrices import Matrix, SymmetricMatrix, inner, is_symbol, split, total, tr, transposed
from saddlemix.derive.terms import Convex, Dot, Envelope, Form, FreeEnergy, Inverse, NonZero, Term, Trace, Wrong
from saddlemix.specialise import structures
from saddlemix.specialise.structures import COVARIANCES, MEANS, centred, diagonal, g, j, k, spanned, without_bias

Kinds = Mapping[str, type[Matrix]]

_VECTORS: Kinds = dict.fromkeys(["h", "omega", "w", "B"], Matrix)
_MATRICES: Kinds = {
    **_VECTORS,
    **dict.fromkeys(["m", "m_hat", "b", "U", "mu", "M", "u"], Matrix),
    **dict.fromkeys(["Q", "V", "Q_hat", "V_hat", "q", "v", "c", "a"], SymmetricMatrix),
}
_LOADINGS = ("U", "mu")  # vectors, which stand to the right of the matrix that they multiply

# The quadratic functions of a vector x, whose Gaussian means have closed forms. The target is y.
_x, _y = Matrix("x"), Matrix("y")
QUADRATICS = {
    "square": inner(_x - _y, _x - _y) / 2,
    "ridge": inner(_x, _x) / 2,
}
QUADRATICS |= dict.fromkeys(["linear", "bent"], -inner(_y, _x))  # see `saddlemix.derive.vanishing.with_next_order`


def lifted(energy: FreeEnergy, kinds: Kinds) -> FreeEnergy:
    """The symbols in `kinds` become matrices. Any other that meets them is a multiple of the identity."""

    def term_lifted(term: Term) -> Term:
        sites = [] if term.site is None else [term.site]
        envelope = term.envelope
        own = [*term.arguments, envelope.optimiser, envelope.field]
        placed = {symbol: entry(symbol.name, *sites) for symbol in own}
        placed[Convex(envelope.optimiser)] = entry("height", *sites)

        def lift(expr: sp.Expr) -> sp.Expr:
            return _lift(expr.xreplace(placed), kinds)

        parts = (envelope.objective, envelope.optimiser, envelope.field, envelope.mean, envelope.variance)
        return replace(
            term,
            envelope=Envelope(*map(lift, parts)),
            arguments={lift(symbol): lift(value) for symbol, value in term.arguments.items()},
            observables={name: lift(value) for name, value in term.observables.items()},
        )

    return replace(
        energy,
        order_parameters=tuple(_lift(symbol, kinds) for symbol in energy.order_parameters),
        conjugates=tuple(_lift(symbol, kinds) for symbol in energy.conjugates),
        coupling=_lift(energy.coupling, kinds),
        loss=term_lifted(energy.loss),
        penalty=term_lifted(energy.penalty),
    )


def _lift(expr: sp.Expr, kinds: Kinds) -> sp.Expr:
    if is_symbol(expr):
        kind = kinds.get(name_of(expr))
        return expr if kind is None else kind(name_of(expr), *expr.args[1:])
    if not expr.args or isinstance(expr, Wrong | NonZero):
        return expr
    parts = [_lift(part, kinds) for part in expr.args]
    if expr.is_Mul:
        parts.sort(key=lambda part: is_symbol(part) and name_of(part) in _LOADINGS)
    rules: dict[type, Callable[..., sp.Expr]] = {
        Dot: inner,
        Trace: lambda a, b: tr(a * b),
        Form: lambda a, x: inner(x, a * x),
        Inverse: lambda a: a**-1,
        Total: total,
    }
    return rules.get(expr.func, expr.func)(*parts)


def matrix_form(energy: FreeEnergy, site: Index | None = j) -> FreeEnergy:
    """Diagonal covariances, with m_k = m·U_k: the columns of the matrix m belong to a basis of the means."""
    return lifted(diagonal(spanned(energy, MEANS, entry("U", k), None), site), _MATRICES)


def gaussian_means(energy: FreeEnergy) -> FreeEnergy:
    """Mean entries that are N(0, Theta): their part of the field joins its variance."""
    return centred(shifted_gaussian_means(energy))


def shifted_gaussian_means(energy: FreeEnergy) -> FreeEnergy:
    """Mean entries that are N(mu, Theta)."""
    term, envelope = energy.penalty, energy.penalty.envelope
    arguments = dict(term.arguments)
    number, (*chain, entries) = split(arguments[envelope.mean])
    factor = number * sp.Mul(*chain)
    arguments[envelope.variance] += factor * SymmetricMatrix("Theta", *indices_of(entries)) * transposed(factor)
    return replace(energy, penalty=replace(term, arguments=arguments))


def shared_covariances(energy: FreeEnergy) -> FreeEnergy:
    """Σ_k = Σ_g C[k, g]·(covariance g). Uniform and proportional covariances have a single g."""
    return spanned(energy, COVARIANCES, entry("C", k, g), g)


def exchangeable(energy: FreeEnergy, site: Index | None = j) -> FreeEnergy:
    """Classes that any permutation maps to each other, on the R = K − 1 outputs that sum to zero.

    There every matrix is a multiple of the identity, the bias is 0, and m_k = m·e_k for the vertex e_k of a simplex.
    """
    scalar = structures.gaussian_means(diagonal(spanned(without_bias(energy), MEANS, sp.S.One, None), site))
    result = lifted(scalar, _VECTORS)
    envelope = result.loss.envelope
    return replace(result, loss=replace(result.loss, envelope=replace(envelope, mean=envelope.mean * Matrix("e", k))))


def along_some_outputs(energy: FreeEnergy) -> FreeEnergy:
    """λ → 0 where only some classes can be separated. In each output's own unit, a ridge leaves the curvature Lambda.

    That is the fitted branch's along the outputs that separate them, and 0 along the others.
    """
    return energy.with_terms(penalty=energy.penalty.with_arguments(a=lambda a: a + SymmetricMatrix("Lambda")))


def unweighted(energy: FreeEnergy) -> FreeEnergy:
    return energy.rewritten(lambda expr: expr.xreplace({spec.kappa: sp.S.One}))


def isotropic(energy: FreeEnergy) -> FreeEnergy:
    """Σ_k = ΔI for every kind of sample, and all weigh the same."""
    return gaussian_means(matrix_form(spanned(unweighted(energy), COVARIANCES, sp.S.One, None), None))


MATRIX_RULES: dict[str, tuple[structures.Rule, ...]] = {
    "blocks": (shared_covariances, matrix_form, gaussian_means),
    "shifted": (shared_covariances, matrix_form, shifted_gaussian_means),
    "diagonal": (shared_covariances, matrix_form),
    "exchangeable": (shared_covariances, exchangeable),
}
MATRIX_STRUCTURES = {name: structures.in_turn(rules) for name, rules in MATRIX_RULES.items()}
