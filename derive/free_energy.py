"""The replica-symmetric free energy of a linear classifier on a Gaussian mixture.

It is the one formula that is written by hand. Every generated equation follows from it by rules. It is (168) of
Loureiro et al., arXiv:2106.03791, mended as in docs/errata.md. Ψ_r is their (165), and B their (163). Varying f gives
Theorem 1: (169) from the loss term, and (171) from the penalty term.

    f = extr  Σ_k [ m̂_k·m_k − ½ tr V̂_k Q_k + ½ tr Q̂_k V_k ]  +  α Σ_k ρ_k Ψ_ℓ(m_k + b, Q_k, V_k)  −  Ψ_r

    Ψ_ℓ = E min_h [ ℓ(y_k, h) + ½ (h − ω)ᵀ V_k⁻¹ (h − ω) ],           ω ~ N(m_k + b, Q_k)
    Ψ_r = (1/d) E max_W [ ⟨B, W⟩ − ½ ⟨W, (Σ_k V̂_k ⊗ Σ_k) W⟩ − λ r(W) ],   B ~ N(√d Σ_k m̂_k ⊗ μ_k, Σ_k Q̂_k ⊗ Σ_k)

Here k runs over kinds of samples: a cluster that has noisy labels or random scales counts as several. A kind may
weigh κ_k in the risk. The envelope of κℓ at V is κ times that of ℓ at κV, which is how κ enters below.
"""

import sympy as sp

from saddlemix.derive.indices import Index, Total, entry
from saddlemix.derive.matrices import total
from saddlemix.derive.rescaling import Scaling
from saddlemix.derive.terms import (
    Convex,
    Dot,
    Envelope,
    Form,
    FreeEnergy,
    Inverse,
    Kron,
    Mean,
    NonZero,
    Term,
    Trace,
    Wrong,
)

k = Index("k")
alpha, lam, d = sp.symbols("alpha lam d", positive=True)
rho, kappa, mu, Sigma = (entry(name, k) for name in ("rho", "kappa", "mu", "Sigma"))

m, Q, V = (entry(name, k) for name in ("m", "Q", "V"))
m_hat, Q_hat, V_hat = (entry(name, k) for name in ("m_hat", "Q_hat", "V_hat"))
b = entry("b")

h, omega, M = sp.symbols("h omega M", real=True)
w, B, u = sp.symbols("w B u", real=True)
q, v, c, a = sp.symbols("q v c a", positive=True)

LOSS = Term(
    name="loss",
    weight=alpha * rho * kappa,
    site=k,
    envelope=Envelope(Convex(h) + Form(Inverse(v), h - omega) / 2, h, field=omega, mean=M, variance=q),
    arguments={M: m + b, q: Q, v: kappa * V},
    observables={
        "error": Wrong(omega),
        "train_error": Total(rho * Wrong(h), k),
        "train_loss": Total(rho * kappa * Mean(Convex(h)), k),
    },
)

PENALTY = Term(
    name="penalty",
    weight=-1 / d,
    site=None,
    envelope=Envelope(Dot(B, w) - Form(a, w) / 2 - lam * Convex(w), w, field=B, mean=u, variance=c),
    arguments={
        u: sp.sqrt(d) * total(Kron(m_hat, mu), k),
        c: total(Kron(Q_hat, Sigma), k),
        a: total(Kron(V_hat, Sigma), k),
    },
    observables={"nonzero_fraction": NonZero(w)},
)

FREE_ENERGY = FreeEnergy(
    order_parameters=(m, Q, V, b),
    conjugates=(m_hat, Q_hat, V_hat),
    positive=frozenset({"Q", "V"}),
    coupling=total(Dot(m_hat, m) - Trace(V_hat, Q) / 2 + Trace(Q_hat, V) / 2, k),
    loss=LOSS,
    penalty=PENALTY,
)

# The limits. In each, the free energy goes as ε**order, and the weights as ε**size.
FITTED = Scaling("lam", power=1, order=1)  # λ → 0 where the data can be fitted: the forces vanish with λ
UNREGULARISED = Scaling("lam", power=1, order=0)  # λ → 0 where they cannot: nothing else moves
STIFF = Scaling("lam", power=-1, order=0)  # λ → ∞, where the penalty is least away from 0: likewise
POPULATION = Scaling("alpha", power=-1, order=-1)  # α → ∞: the forces add up, and one sample moves nothing


def vanishing(degree: sp.Expr) -> Scaling:
    """λ → ∞, for a penalty that leaves 0 as |w|**degree."""
    return Scaling("lam", power=1 - degree, order=1, size=1)


def diverging(degree: sp.Expr) -> Scaling:
    """The margins of fitted data under a loss with an exponential tail, and a penalty that grows as |w|**degree."""
    return Scaling("lam", power=1 + degree, order=1, size=-1)
