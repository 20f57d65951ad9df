"""Find a formula's module and shape: in generated/ if it is built in, and by deriving them if not."""

from importlib import import_module
from typing import cast

from saddlemix.generated import CATALOGUE, SHAPES, SHARED
from saddlemix.halves import HalfModule
from saddlemix.problem.formula import Formula, Shape
from saddlemix.problem.module_names import module_name


def half_module(formula: Formula, structure: str) -> HalfModule:
    if formula.name is not None and (formula.variant is None or has_usual_shape(formula)):
        name = module_name(formula, structure)
        return cast(HalfModule, import_module(f"saddlemix.generated.{SHARED.get(name, name)}"))
    from saddlemix.specialise.derivation import derived_module

    return derived_module(formula, structure)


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
