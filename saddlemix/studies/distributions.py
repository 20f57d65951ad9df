"""The laws of the training margins and of the weights for one output, derived on demand from the same envelopes."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
import sympy as sp

from saddlemix.arrays import Array
from saddlemix.derive.free_energy import FREE_ENERGY
from saddlemix.derive.functions import evaluate
from saddlemix.derive.pieces import Graph, slope, x
from saddlemix.derive.terms import Below, NonZero
from saddlemix.halves import Given, HalfModule
from saddlemix.problem.formula import Formula, Role
from saddlemix.problem.moments import DenseMoments
from saddlemix.problem.problem import Problem
from saddlemix.results.results import Results
from saddlemix.solve.dense.bases import dense_reduction
from saddlemix.solve.scalar import two_class
from saddlemix.specialise.derivation import load
from saddlemix.specialise.modules import module_source
from saddlemix.specialise.reading import read
from saddlemix.specialise.structures import STRUCTURES


def below_by_site(role: Role, problem: Problem, found: Results, at: Array) -> Array:
    """The chance of a margin, or a weight, of at most `at`: by kind of sample or coordinate, point, and value."""
    structure, given = state(problem, found)
    chances = [
        np.stack([_at_sites(formula, structure, given, value)["below"] for value in at], axis=-1)
        for formula in (problem.losses if role == "loss" else [problem.penalty])
    ]
    below = chances[0] if len(chances) == 1 else np.where(given["y"][..., None] > 0, chances[1], chances[0])
    vanished = (found.nonzero_fraction == 0 if role == "penalty" else (found.Q == 0).all(axis=(1, 2, 3)))[:, None]
    return np.where(vanished, at >= (0 if role == "penalty" else (given["y"] * found.bias.T)[..., None]), below)


def nonzero_by_site(problem: Problem, found: Results) -> Array:
    structure, given = state(problem, found)
    chance = _at_sites(problem.penalty, structure, given, 0.0).get("nonzero", 1.0)
    return np.asarray(np.where(found.nonzero_fraction == 0, 0, chance * np.ones_like(given["p"])))


def state(problem: Problem, found: Results) -> tuple[str, Given]:
    """The structure, and all that the halves are given. On dense covariances only the loss half's results hold."""
    if isinstance(moments := problem.mixture.moments, DenseMoments):
        means, covariances = (shared := dense_reduction(moments)).U.shape[1], shared.C.shape[1]
        block = {"p": np.ones(1), "Delta": np.ones((1, covariances)), "Theta": np.eye(means)[None]}
        reduction = replace(shared, structure="blocks", coordinates=block)
    else:
        reduction = two_class.reduction_of(problem)
    system = two_class.saddle_of(problem, reduction, found.alpha, found.lam)
    with np.errstate(all="ignore"):
        unknowns = two_class.unknowns_of(found, system, reduction)
        return reduction.structure, system.observe(unknowns, np.arange(len(unknowns)), min(system.finest_level, 3))


def _at_sites(formula: Formula, structure: str, given: Given, at: float) -> Given:
    reading = read(formula)
    rate = np.inf
    for segment in reversed(reading.graph.segments):
        if at < evaluate(segment.upper, reading.values):
            inside = at >= evaluate(segment.lower, reading.values)
            rate = evaluate(slope(segment.value), {**reading.values, x: at}) if inside else -np.inf
    module = _module(formula.role, reading.graph, structure)
    return module.site_observables({**given, "at": at, "right_slope": rate}, formula.params, 0)


@lru_cache(maxsize=64)
def _module(role: Role, graph: Graph, structure: str) -> HalfModule:
    energy = STRUCTURES[structure](FREE_ENERGY)
    term = getattr(energy, role)
    optimiser = term.envelope.optimiser
    laws = {"below": Below(optimiser, *sp.symbols("at right_slope", real=True)), "nonzero": NonZero(optimiser)}
    energy = energy.with_terms(**{role: replace(term, observables=laws)})
    module: HalfModule = load(module_source(energy, role, {role: graph}, "The law of the optimiser."), role)
    return module
