"""Rules that specialise the free energy to a structure of the mixture. Each maps a free energy to another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, reduce

import sympy as sp

from saddlemix.derive import free_energy as spec
from saddlemix.derive.indices import Index, Symmetric, Total, entry, indices_of, name_of
from saddlemix.derive.matrices import total
from saddlemix.derive.terms import Dot, Form, FreeEnergy, Inverse, Kron, Trace

Rule = Callable[[FreeEnergy], FreeEnergy]

k = spec.k
j = Index("j")  # a block, or one coordinate
i = Index("i")  # a direction in the span of the means
g = Index("g")  # a covariance, up to a factor
y, p = entry("y", k), entry("p", j)

MEANS = (spec.m, spec.m_hat, spec.mu)
COVARIANCES = (spec.Q, spec.V, spec.Q_hat, spec.V_hat, spec.Sigma)


def one_output(energy: FreeEnergy) -> FreeEnergy:
    """Two classes, y = ±1: matrices are numbers, and the loss sees the margin y·h."""
    products = {Dot: sp.Mul, Trace: sp.Mul, Form: lambda a, x: a * x**2, Inverse: lambda a: 1 / a}
    energy = energy.rewritten(lambda e: e.replace(lambda n: n.func in products, lambda n: products[n.func](*n.args)))
    mean = energy.loss.envelope.mean
    on_margins = {**energy.loss.arguments, mean: y * energy.loss.arguments[mean]}
    return replace(energy, loss=replace(energy.loss, arguments=on_margins))


def spanned(energy: FreeEnergy, family: Sequence[sp.Expr], loading: sp.Expr, index: Index | None) -> FreeEnergy:
    """The clusters' means, or covariances, are Σ_index loading·(a shared one).

    Their order parameters then combine in the same way, and one is left for each `index`, or a single one.
    """
    shared = {symbol: entry(name_of(symbol), *([] if index is None else [index])) for symbol in family}
    combined = {symbol: total(loading * value, index) for symbol, value in shared.items()}

    def reindexed(expr: sp.Expr) -> sp.Expr:
        return expr.replace(
            lambda node: isinstance(node, Total) and node.body.has(*family),
            lambda node: total(node.body.xreplace(shared), index),
        )

    return replace(
        energy,
        order_parameters=tuple(shared.get(symbol, symbol) for symbol in energy.order_parameters),
        conjugates=tuple(shared.get(symbol, symbol) for symbol in energy.conjugates),
        coupling=reindexed(energy.coupling),
        loss=energy.loss.rewritten(lambda expr: expr.xreplace(combined)),
        penalty=energy.penalty.rewritten(reindexed),
    )


def fewest_unknowns(energy: FreeEnergy) -> FreeEnergy:
    """Order parameters for a basis of the means and of the covariances, with loadings U and C.

    Opposite means and a uniform covariance are the cases in which that basis has one member.
    """
    return spanned(spanned(energy, MEANS, entry("U", k, i), i), COVARIANCES, entry("C", k, g), g)


def without_bias(energy: FreeEnergy) -> FreeEnergy:
    *others, bias = energy.order_parameters
    return replace(energy.rewritten(lambda expr: expr.xreplace({bias: sp.S.Zero})), order_parameters=tuple(others))


def diagonal(energy: FreeEnergy, site: Index | None = j) -> FreeEnergy:
    """Diagonal covariances: Ψ_r is a mean over kinds of coordinates, or needs no mean if all are alike.

    A share p of them has the variance Delta, and the mean entry mu/√d.
    """
    sites, share = ([], sp.S.One) if site is None else ([site], entry("p", site))

    def at_site(left: sp.Expr, right: sp.Expr) -> sp.Expr:
        if name_of(right) == name_of(spec.mu):
            return left * entry("mu", *sites, *indices_of(right)) / sp.sqrt(spec.d)
        return left * entry("Delta", *sites, *indices_of(right))

    def entrywise(expr: sp.Expr) -> sp.Expr:
        return expr.replace(Kron, at_site).replace(Total, total)

    term = energy.penalty.rewritten(entrywise)
    observables = {name: _mean_over(value, share, site) for name, value in term.observables.items()}
    return replace(
        energy, penalty=replace(term, weight=term.weight * spec.d * share, site=site, observables=observables)
    )


def _mean_over(value: sp.Expr, share: sp.Expr, site: Index | None) -> sp.Expr:
    return value if site is None else Total(share * value, site)


def gaussian_means(energy: FreeEnergy) -> FreeEnergy:
    """Mean entries that are N(0, Theta): their part of the field joins its variance."""
    return centred(shifted_gaussian_means(energy))


def centred(energy: FreeEnergy) -> FreeEnergy:
    """The penalty's field has the mean 0."""
    term = energy.penalty
    arguments = {symbol: value for symbol, value in term.arguments.items() if symbol != term.envelope.mean}
    return replace(energy, penalty=replace(term, envelope=replace(term.envelope, mean=sp.S.Zero), arguments=arguments))


def shifted_gaussian_means(energy: FreeEnergy) -> FreeEnergy:
    """Mean entries that are N(mu, Theta)."""
    term, envelope = energy.penalty, energy.penalty.envelope
    arguments = dict(term.arguments)
    linear = arguments[envelope.mean]
    copies = {node.index: node.index.copy_number(1) for node in linear.atoms(Total)}
    (entries,) = (s for s in linear.atoms(sp.Indexed) or linear.free_symbols if name_of(s) == "mu")
    sites = [index for index in indices_of(entries) if index not in copies]
    if copies:
        ((index, other),) = copies.items()
        weights = linear.replace(Total, lambda body, _: body) / entries
        gram = Symmetric(sp.IndexedBase("Theta", real=True), *sites, index, other)
        square = total(weights * total(gram * weights.xreplace(copies), other), index)
    else:
        square = entry("Theta", *sites) * (linear / entries) ** 2
    arguments[envelope.variance] += square
    return replace(energy, penalty=replace(term, arguments=arguments))


# The structures for which a module is generated, by the kind of moments that they serve.
RULES: dict[str, tuple[Rule, ...]] = {
    "blocks": (one_output, fewest_unknowns, diagonal, gaussian_means),
    "shifted": (one_output, fewest_unknowns, diagonal, shifted_gaussian_means),
    "diagonal": (one_output, fewest_unknowns, diagonal),
}


def in_turn(rules: Sequence[Rule]) -> Rule:
    return lru_cache(maxsize=8)(lambda energy: reduce(lambda done, rule: rule(done), rules, energy))


STRUCTURES = {name: in_turn(rules) for name, rules in RULES.items()}
