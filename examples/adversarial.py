"""Adversarial training: an attacker moves each sample by up to ε, so its margin shrinks by ε‖w‖/√d.

With a block covariance, P = ‖w‖²/d is not a function of Q. It is a new order parameter, with a conjugate.
"""

import numpy as np
import sympy as sp

import saddlemix as sm
from saddlemix.derive import Index, Total, Wrong, entry, normal_tail
from saddlemix.specialise import Theory, on_mixture

OPPOSITE = np.array([[1, -1], [-1, 1]])
mixture = sm.Mixture.blocks(
    [sm.Block(0.25, 0.3, 3 * OPPOSITE), sm.Block(0.75, 1.5, 0.4 * OPPOSITE)], weights=[0.6, 0.4]
)
energy, inputs = on_mixture(mixture)

P, P_hat, eps = sp.symbols("P P_hat eps", positive=True)
k, rho = Index("k"), entry("rho", Index("k"))
envelope, arguments = energy.loss.envelope, energy.loss.arguments
clean_margin, variance = arguments[envelope.mean], arguments[envelope.variance]

loss = energy.loss.with_arguments(M=lambda margin: margin - eps * sp.sqrt(P)).observing(
    clean_error=Total(rho * normal_tail(clean_margin / sp.sqrt(variance)), k),
    robust_error=Total(rho * Wrong(envelope.field), k),
)
penalty = energy.penalty.with_arguments(a=lambda curvature: curvature + P_hat)
energy = energy.with_pair(P, P_hat, -P_hat * P / 2, positive=True).with_terms(loss=loss, penalty=penalty)

theory = Theory(energy, loss="logistic", penalty="ridge")

if __name__ == "__main__":
    print(theory.equations())
    attacks = np.linspace(0, 0.5, 6)
    result = theory.solve(alpha=2, lam=0.1, eps=attacks, **inputs)
    for row in zip(attacks, result["clean_error"], result["robust_error"], strict=True):
        print("eps = {:.1f}: clean error {:.4f}, robust error {:.4f}".format(*row))
