"""Lasso regression on a sparse teacher, y = w*·x/√d + noise with x ~ N(0, I). No mixture is involved.

The teacher's entries are N(0, Theta_j) on a share p_j of the coordinates. The loss sees the residual.
"""

import numpy as np
import sympy as sp

from saddlemix.derive import Convex, Envelope, FreeEnergy, Index, Mean, NonZero, Term, Total, entry
from saddlemix.specialise import Theory

m, m_hat, h, omega, w, B = sp.symbols("m m_hat h omega w B", real=True)
Q, V, Q_hat, V_hat, q, v, c, a = sp.symbols("Q V Q_hat V_hat q v c a", positive=True)
alpha, lam, noise = sp.symbols("alpha lam noise", positive=True)
j = Index("j")
p, Theta = entry("p", j), entry("Theta", j)

distance = Q - 2 * m + Total(p * Theta, j)  # ‖w − w*‖²/d
loss = Term(
    "loss",
    weight=alpha,
    site=None,
    envelope=Envelope(Convex(h) + (h - omega) ** 2 / (2 * v), h, field=omega, mean=0, variance=q),
    arguments={q: distance + noise, v: V},
    observables={"distance": distance, "train_loss": Mean(Convex(h))},
)
penalty = Term(
    "penalty",
    weight=-p,
    site=j,
    envelope=Envelope(B * w - a * w**2 / 2 - lam * Convex(w), w, field=B, mean=0, variance=c),
    arguments={c: Q_hat + m_hat**2 * Theta, a: V_hat},
    observables={"nonzero_fraction": Total(p * NonZero(w), j)},
)
coupling = m_hat * m - V_hat * Q / 2 + Q_hat * V / 2
energy = FreeEnergy((m, Q, V), (m_hat, Q_hat, V_hat), frozenset({"Q", "V"}), coupling, loss, penalty)

theory = Theory(energy, loss="z**2/2", penalty="lasso")
inputs = {"p": [0.2, 0.8], "Theta": [1, 0], "noise": 0.05}

if __name__ == "__main__":
    print(theory.equations())
    samples = np.linspace(0.25, 2, 8)
    result = theory.solve(alpha=samples, lam=0.1, **inputs)
    for row in zip(samples, result["distance"], result["nonzero_fraction"], strict=True):
        print("alpha = {:.2f}: squared distance {:.4f}, non-zero share {:.3f}".format(*row))
