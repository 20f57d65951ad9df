"""Models that solve a wrong free energy, given to a `Theory`. Their mixtures have two clusters, labelled +1 and −1."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import sympy as sp
from scipy.optimize.elementwise import find_root

import saddlemix as sm
from saddlemix.derive import Mean, Total, entry
from saddlemix.specialise import Theory, on_mixture

honest_solve = sm.Model.solve


def unchanged(energy):
    return energy


class Planted(sm.Model):
    """Its default solver takes `change(energy)`. The general solver and the displayed equations stay right."""

    def __init__(self, mixture, loss, penalty="ridge", change=unchanged):
        super().__init__(mixture, loss, penalty)
        energy, self.inputs = on_mixture(mixture)
        self.theory = Theory(change(energy), loss, penalty)

    def saddle_point(self, alpha, lam):
        return self.theory.solve(alpha=alpha, lam=lam, **self.inputs)

    def check(self, *point, **options):
        """The checks solve neighbouring points with models of their own, which must be as wrong as this one."""

        def solve(model, alpha, lam, **options):
            planted = model.mixture is self.mixture and np.max(alpha) < 1e4  # as far as a plain root finder goes
            return self.solve(alpha, lam, **options) if planted else honest_solve(model, alpha, lam, **options)

        with patch.object(sm.Model, "solve", solve):
            return super().check(*point, **options)

    def solve(self, alpha, lam, **options):
        honest = honest_solve(self, alpha, lam, **options)
        if options.get("solver") == "general" or not (np.isfinite(np.add(alpha, lam)).all() and np.all(lam)):
            return honest
        found = self.saddle_point(alpha, lam)
        return replace(
            honest,
            **{name: found[name] for name in ("train_error", "train_loss", "free_energy")},
            **{name: (found[name] @ self.inputs["C"].T)[..., None, None] for name in "QV"},
            nonzero_fraction=found["nonzero_fraction"],
            m=(found["m"] @ self.inputs["U"].T)[..., None],
            bias=found["b"][..., None],
            test_error=found["error"] @ self.inputs["rho"],
            class_errors=found["error"][..., ::-1],
        )


class WithThePapersBias(Planted):
    """The bias solves Σ ρ_k E V_k f_k = 0, where V·f = h − ω. No free energy gives that, so the bias is an input."""

    def __init__(self, mixture, loss, penalty="ridge"):
        super().__init__(mixture, loss, penalty, _with_a_given_bias)

    def saddle_point(self, alpha, lam):
        def at(bias, alpha, lam):
            return self.theory.solve(alpha=alpha, lam=lam, offset=bias, **self.inputs) | {"b": np.asarray(bias)}

        root = find_root(lambda *point: at(*point)["pull"], (-3, 3), args=(alpha, lam), tolerances={"xatol": 1e-10})
        assert root.success.all()
        return at(root.x, alpha, lam)


def _with_a_given_bias(energy):
    *others, bias = energy.order_parameters
    envelope, k = energy.loss.envelope, energy.loss.site
    pull = Total(entry("rho", k) * entry("y", k) * Mean(envelope.optimiser - envelope.field), k)
    loss = energy.loss.with_arguments(M=lambda margin: margin.subs(bias, sp.Symbol("offset", real=True)))
    return replace(energy, order_parameters=tuple(others), loss=loss.observing(pull=pull))
