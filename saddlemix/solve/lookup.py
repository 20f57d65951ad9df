"""Find a formula's modules and shape: in generated/ if it is built in, and by deriving them if not."""

from importlib import import_module
from typing import Any

from saddlemix.generated import CATALOGUE, SHAPES, SHARED
from saddlemix.halves import HalfModule
from saddlemix.numerics.proximal import GraphModule, Separable
from saddlemix.problem.formula import BEND, Formula, Shape
from saddlemix.problem.module_names import graph_name, module_name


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


def shape(formula: Formula) -> Shape:
    if formula.name == "cross_entropy":  # against each rival, it is the logistic loss
        return SHAPES["loss"]["logistic"]
    if formula.name in SHAPES[formula.role] and has_usual_shape(formula):
        return SHAPES[formula.role][formula.name]
    from saddlemix.specialise import reading

    return reading.shape(reading.read(formula), formula.role)


def has_usual_shape(formula: Formula) -> bool:
    """At the end of a setting's range a term may vanish, and the limits then differ."""
    entry = CATALOGUE[formula.role].get(str(formula.name))
    return entry is None or all(s.lowest < formula.params[name] < s.highest for name, s in entry.settings.items())
