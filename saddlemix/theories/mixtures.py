"""The library's own free energy, with a model's functions."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import sympy as sp

from saddlemix.derive.free_energy import FREE_ENERGY, rho
from saddlemix.derive.terms import FreeEnergy, NonZero
from saddlemix.problem.problem import Problem
from saddlemix.specialise.structures import STRUCTURES, without_bias, y
from saddlemix.theories.case import Case


def case_of(problem: Problem, structure: str, *, has_bias: bool) -> Case:
    """For one output. Its `nonzero` is the share of such weights at each site."""
    energy, derived = _shared(structure, has_bias, len(problem.losses))
    return Case(
        energy,
        dict(zip(energy.named, (problem.loss, problem.penalty, *problem.losses[1:]), strict=True)),
        None,
        derived,
    )


def with_loss_by_label(energy: FreeEnergy) -> FreeEnergy:
    """The samples with y = +1 get a term of their own, named `positive`."""
    negative, positive = (energy.loss.rewritten(partial(_of_label, sign)) for sign in (-1, 1))
    shares = {name: value for name, value in positive.observables.items() if name.startswith("train")}
    return energy.with_terms(loss=negative, positive=replace(positive, observables=shares))


def _of_label(sign: int, expr: sp.Expr) -> sp.Expr:
    return expr.xreplace({rho: rho * (1 + sign * y) / 2})


@cache
def _shared(structure: str, has_bias: bool, losses: int) -> tuple[FreeEnergy, dict[Any, Any]]:
    energy = STRUCTURES[structure](FREE_ENERGY)
    energy = energy.with_terms(penalty=energy.penalty.observing(nonzero=NonZero(energy.penalty.envelope.optimiser)))
    energy = energy if has_bias else without_bias(energy)
    return with_loss_by_label(energy) if losses > 1 else energy, {}
