"""What the free energy leaves to be derived where W vanishes as λ → ∞, or a function is constant in a limit.

There the loss is its tangent at the best constant output. Without a kink the tangent's slopes balance for any bias,
and the next order fixes it: the loss's bend, at the tangent's optimiser.
"""

from dataclasses import replace

import sympy as sp

from saddlemix.derive.calculus import gradient
from saddlemix.derive.free_energy import M, b, k, omega, q
from saddlemix.derive.indices import entry, name_of
from saddlemix.derive.matrices import Matrix, SymmetricMatrix, renamed, substituted
from saddlemix.derive.means import Steps, derivative_symbol
from saddlemix.derive.stationarity import ENERGY, Half, is_condition
from saddlemix.derive.terms import MEASURES, Convex, Envelope, FreeEnergy, Mean, Term

SITES = ("site_weight", "site_lever", "site_margin", "site_spread")
weight, lever, margin, spread = (entry(name, k) for name in SITES)

# The next order, in the bias alone. `with_sites` gives its inputs.
BEND = Term(
    "loss",
    weight=weight,
    site=k,
    envelope=Envelope(Convex(omega), omega, field=omega, mean=M, variance=q),
    arguments={M: margin + lever * b, q: spread},
)
NEXT_ORDER = FreeEnergy((b,), (), frozenset(), sp.S.Zero, BEND, BEND)


def with_sites(energy: FreeEnergy) -> FreeEnergy:
    """With observables that describe each site to the next order: the loss's weight, and the law of its optimiser."""
    term, biases = energy.loss, energy.order_parameters[len(energy.conjugates) :]
    envelope = term.envelope
    mean = term.arguments.get(envelope.mean, sp.S.Zero)
    values = [
        term.weight,
        gradient(mean, biases[0]) if biases else 0,
        Mean(envelope.optimiser),
        term.arguments[envelope.variance],
    ]
    return energy.with_terms(loss=term.observing(**dict(zip(SITES, values, strict=True))))


def with_next_order(half: Half, *, is_even: bool) -> Half:
    """For a linear loss of many outputs. The forces of its Hessian H balance. `is_even` if all sites share H."""
    bend = 1 if is_even else SymmetricMatrix("H", *half.term.sites)
    slope = name_of(derivative_symbol(half.term, next(iter(half.term.arguments))))

    def optimiser(node: sp.Expr) -> sp.Expr | None:
        return bend * renamed(node, "loss_optimum") if isinstance(node, Matrix) and node.name == slope else None

    equations = {s: substituted(value, optimiser) if is_condition(s) else value for s, value in half.equations.items()}
    return replace(half, equations=equations)


def at_constant(*terms: Term) -> Steps:
    """The free energy, and the observables of the functions alone, where each has the value `<term>_height`."""
    steps: Steps = {ENERGY: sp.S.Zero}
    for term in terms:
        function, height = Convex(term.envelope.optimiser), entry(f"{term.name}_height", *term.sites)
        steps[ENERGY] += term.summed(term.envelope.objective.coeff(function) * height)
        values = {name: value for name, value in term.observables.items() if value.atoms(*MEASURES) == {Mean(function)}}
        steps |= {entry(name): value.xreplace({Mean(function): height}) for name, value in values.items()}
    return steps
