"""Find a formula's modules and shape: in generated/ if it is built in, and by deriving them if not."""

from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from math import inf
from typing import Any

from saddlemix.generated import CATALOGUE, SHAPES, SHARED
from saddlemix.halves import HalfModule
from saddlemix.numerics.norms import grouped
from saddlemix.numerics.proximal import GraphModule, Separable, flat, kinked
from saddlemix.numerics.scores import Smooth
from saddlemix.problem.formula import BEND, TANGENT, Formula, Shape
from saddlemix.problem.module_names import graph_name, module_name, scores_name
from saddlemix.solve.score_losses import ScoreLoss


def generated(name: str) -> Any:
    return import_module(f"saddlemix.generated.{SHARED.get(name, name)}")


def half_module(formula: Formula, structure: str) -> HalfModule:
    is_typed = formula.name is None or (formula.name == BEND.name and formula.definition != BEND.definition)
    if not is_typed and (formula.variant is None or has_usual_shape(formula)):
        module: HalfModule = generated(module_name(formula, structure))
        return module
    from saddlemix.specialise.derivation import derived_module

    return derived_module(formula, structure)


def graph_module(formula: Formula) -> GraphModule:
    if formula.name is not None:
        module: GraphModule = generated(graph_name(formula.name))
        return module
    from saddlemix.specialise.matrix_modules import derived_graph

    return derived_graph(formula)


def pieces(formula: Formula) -> Separable:
    """The function at the values of its parameters."""
    return Separable(graph_module(formula).segments(formula.params))


def weight_function(formula: Formula) -> Separable:
    """A penalty on the weights of one feature."""
    if formula.form != "norm":
        return pieces(formula)
    norm, *singles = map(pieces, formula.split())
    return grouped(norm, singles[0].segments if singles else None)


def margin_function(formula: Formula) -> Separable:
    """A loss of the margin, or its variant."""
    if formula.name == TANGENT.name:
        return Separable(kinked(formula.params["left"], formula.params["right"]))
    if formula.variant == "fitted":
        return Separable(flat(*shape(replace(formula, variant=None)).minimisers or (1.0, inf)))
    return pieces(replace(formula, variant=None))


def score_loss(formula: Formula) -> ScoreLoss:
    """A typed one is checked too."""
    return _score_loss(formula.name, formula.definition, tuple(formula.params.items()), formula.size)


@lru_cache(maxsize=256)
def _score_loss(name: str | None, definition: Any, params: tuple[tuple[str, float], ...], size: int) -> ScoreLoss:
    formula = Formula("loss", name, definition, dict(params), form="scores", size=size)
    if name is not None:
        return ScoreLoss(Smooth(generated(scores_name(name)), formula.params), size, formula)
    from saddlemix.specialise.vectors import derived_scores

    (found := ScoreLoss(Smooth(derived_scores(formula), formula.params), size, formula)).check()
    return found


def ignores_shift(loss: Formula) -> bool:
    """Whether a constant that is added to all scores leaves it as it is."""
    return loss.form == "scores" and score_loss(loss).ignores_shift


def has_margins(loss: Formula) -> bool:
    """Whether to fit the data is to make each label's score lead the others."""
    return loss.form == "scores" and (ends := shape(loss).minimisers or (1, inf))[0] < ends[1]


def shape(formula: Formula) -> Shape:
    if formula.form == "scores":  # a built-in one has the same on any number of outputs
        return score_loss(replace(formula, size=2) if formula.name else formula).shape
    if formula.form == "each" and formula.parts:
        negative, positive = map(shape, formula.split())
        is_alike = (negative.minimisers is None) == (positive.minimisers is None) and "fitted" in negative.variants
        return positive if is_alike else replace(positive, variants=("population",))
    if formula.name in SHAPES[formula.role] and has_usual_shape(formula):
        return SHAPES[formula.role][formula.name]
    from saddlemix.specialise import reading

    return reading.shape(reading.read(formula), formula.role)


def has_usual_shape(formula: Formula) -> bool:
    """At the end of a setting's range a term may vanish, and the limits then differ."""
    entry = CATALOGUE[formula.role].get(str(formula.name))
    return entry is None or all(s.lowest < formula.params[name] < s.highest for name, s in entry.settings.items())
