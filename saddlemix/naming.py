"""Turn what a user passes as a loss and a penalty into checked formulas."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from saddlemix.arrays import real_number
from saddlemix.errors import InputError, unknown_name
from saddlemix.formula import VARIABLES, Entry, Formula, Role
from saddlemix.generated import CATALOGUE

if TYPE_CHECKING:
    from sympy import Expr

MAX_PARAMS = 16
# Cross-entropy is no function of a margin, so it has no line in the catalogue of those.
_VECTOR_LOSSES = {"cross_entropy": Entry("log(1 + exp(-z))")}


def formulas(loss: "str | Expr", penalty: "str | Expr", params: Mapping[str, float] | None) -> list[Formula]:
    """The loss and the penalty, each with the parameters that it uses."""
    if not isinstance(params, Mapping | None):
        raise InputError('params must map names to numbers, as in {"t": 1.0}.')
    values = {str(name): real_number(f"params[{str(name)!r}]", value) for name, value in (params or {}).items()}
    if len(values) > MAX_PARAMS:
        raise InputError(f"params has more than {MAX_PARAMS} entries, which is the limit.")
    pair = [_formula("loss", loss, values), _formula("penalty", penalty, values)]
    used = [name for formula in pair for name in formula.params]
    for name in values:
        if name not in used:
            raise unknown_name("parameter of the loss or penalty:", name, used)
    return pair


def _formula(role: Role, definition: "str | Expr", values: Mapping[str, float]) -> Formula:
    entries = CATALOGUE[role] | (_VECTOR_LOSSES if role == "loss" else {})
    if isinstance(definition, str):
        name = definition.strip()
        if name in entries:
            return Formula(role, name, entries[name].definition, _settings(entries[name], values))
        if re.fullmatch(r"[A-Za-z][\w -]{0,60}|", name) and not re.search(r"\b(z|w|oo)\b", name):
            raise unknown_name(role, name, entries)
    from saddlemix.specialise.reading import read

    formula = Formula(role, None, definition, {n: v for n, v in values.items() if n != VARIABLES[role]})
    return replace(formula, params={name: values[name] for name in sorted(read(formula).used)})


def _settings(entry: Entry, values: Mapping[str, float]) -> dict[str, float]:
    chosen = {name: values.get(name, setting.default) for name, setting in entry.settings.items()}
    for name, setting in entry.settings.items():
        if not setting.lowest <= chosen[name] <= setting.highest:
            bounds = f"between {setting.lowest:g} and {setting.highest:g}"
            raise InputError(f"params[{name!r}] must lie {bounds}, not at {chosen[name]:g}.")
    return chosen
