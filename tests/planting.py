"""Ways to put an error into the generated solver. They reach the losses and penalties that are typed as expressions."""

from functools import cache
from types import SimpleNamespace

from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.specialise import derivation


def plant(monkeypatch, role, *, energy=FREE_ENERGY, edit=None, wrap=None):
    """Derive the loss or the penalty from another `energy`, `edit` its printed source, or `wrap` its module."""
    honest = derivation.derived_module

    @cache
    def module(formula, structure, *more):
        if formula.role != role:
            return honest(formula, structure, *more)
        code = derivation.source(formula, structure, energy)
        if edit:
            assert edit[0] in code, f"the source no longer holds {edit[0]!r}"
            code = code.replace(*edit, 1)
        loaded = derivation.load(code, "planted")
        return wrap(loaded) if wrap else loaded

    monkeypatch.setattr(derivation, "derived_module", module)


def with_the_papers_bias(module):
    """Σ ρ_k V_k E f_k = 0, for an isotropic mixture. There V_k is C_k times a shared V, which factors out."""

    def equations(given, params, level):
        right = module.equations(given, params, level)
        weighted = module.equations({**given, "rho": given["rho"] * given["C"][:, 0]}, params, level)
        right.values[-1], right.jacobian[-1] = weighted.values[-1], weighted.jacobian[-1]
        return right

    return SimpleNamespace(**vars(module) | {"equations": equations})
