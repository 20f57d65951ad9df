"""Turn what a user passes as a loss and a penalty into checked formulas, and those into a problem."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from saddlemix.arrays import Array, Indices, Mask, real_number
from saddlemix.errors import InputError, unknown_name
from saddlemix.generated import CATALOGUE, NORMS
from saddlemix.problem.formula import VARIABLES, Entry, Form, Formula, Role, has_sum
from saddlemix.problem.mixture import GaussianMixture
from saddlemix.problem.problem import ClassWeight, Problem, class_weights
from saddlemix.solve.lookup import score_loss

if TYPE_CHECKING:
    from sympy import Expr

MAX_PARAMS = 16
_BY_CLASS = "A loss for each class needs two classes, and a function of the margin for each label."
_OTHERS = {
    "loss": 'Type any other as an expression in the margin z, such as "Max(0, 1 - z)**3", or in the scores h.',
    "penalty": 'Type any other as an expression in one weight w, such as "Abs(w)**1.5". For none, solve at lam=0.',
}


def problem_of(
    mixture: GaussianMixture,
    loss: str | Expr | Mapping[Any, str | Expr],
    penalty: str | Expr = "ridge",
    params: Mapping[str, float] | None = None,
    fit_bias: bool = True,
    class_weight: ClassWeight = None,
) -> Problem:
    """From the arguments of `saddlemix.Model`."""
    if not isinstance(mixture, GaussianMixture):
        raise InputError("mixture must be a Mixture, such as Mixture.opposite(variance=0.5).")
    if not isinstance(fit_bias, bool | np.bool_):
        raise InputError(f"fit_bias must be True or False, not {fit_bias!r}.")
    *losses, penalty_formula = formulas(losses_by_class(mixture, loss), penalty, params)
    size = len(mixture.classes) if len(mixture.classes) > 2 or any(loss.form == "scores" for loss in losses) else 1
    if size > 1 and losses[1:]:
        raise InputError(_BY_CLASS)
    *losses, penalty_formula = (on_outputs(formula, size) for formula in (*losses, penalty_formula))
    weights, positive_loss = class_weights(mixture, class_weight), losses[1] if len(losses) > 1 else None
    return Problem(
        mixture, losses[0], penalty_formula, bool(fit_bias), weights, positive_loss, class_weight == "balanced"
    )


def on_outputs(formula: Formula, size: int) -> Formula:
    """In the form that it has on so many outputs, and checked there."""
    if size == 1:
        return replace(formula, form="number", parts=None) if formula.form == "norm" else formula
    if formula.role == "penalty":
        return formula
    if formula.form != "scores":
        return replace(formula, size=size, form="number" if formula.name == "square" else "each")
    if (formula := replace(formula, size=size)).name is not None:
        return formula
    from saddlemix.specialise.vectors import loss_form

    if (formula := loss_form(formula)).form != "scores":
        return formula
    for name, entry in CATALOGUE["loss"].items():  # a built-in loss may have a quicker optimiser
        known = replace(formula, name=name, definition=entry.definition)
        if entry.is_of_vector and not formula.params and score_loss(formula).equals(score_loss(known)):
            return known
    return formula


def formulas(losses: Sequence[str | Expr], penalty: str | Expr, params: Mapping[str, float] | None) -> list[Formula]:
    """The losses and then the penalty, each with the parameters that it uses."""
    named: dict[str, tuple[Role, str | Expr]] = {str(number): ("loss", loss) for number, loss in enumerate(losses)}
    return [*named_formulas(named | {"penalty": ("penalty", penalty)}, params).values()]


def named_formulas(
    named: Mapping[str, tuple[Role, str | Expr]], params: Mapping[str, float] | None
) -> dict[str, Formula]:
    if not isinstance(params, Mapping | None):
        raise InputError('params must map names to numbers, as in {"t": 1.0}.')
    values = {str(name): real_number(f"params[{str(name)!r}]", value) for name, value in (params or {}).items()}
    if len(values) > MAX_PARAMS:
        raise InputError(f"params has more than {MAX_PARAMS} entries, which is the limit.")
    found = {name: _formula(role, definition, values) for name, (role, definition) in named.items()}
    used = [name for formula in found.values() for name in formula.params]
    for name in values:
        if name not in used:
            raise unknown_name("parameter of the loss or penalty:", name, used)
    return found


def losses_by_class(mixture: GaussianMixture, loss: str | Expr | Mapping[Any, str | Expr]) -> list[str | Expr]:
    """The one loss, or those of the classes y = −1 and y = +1."""
    if not isinstance(loss, Mapping):
        return [loss]
    by_number = {mixture.class_number(label, "loss"): definition for label, definition in loss.items()}
    if len(mixture.classes) > 2 or len(by_number) != 2:
        raise InputError(_BY_CLASS)
    return [by_number[0], by_number[1]]


def groups_of_one_shape(
    formulas_at: Callable[[Mapping[str, float]], Iterable[Formula]], parameters: Mapping[str, Array], count: int
) -> Iterator[tuple[Indices, dict[str, float]]]:
    """Sets of points that one derivation serves, each with the parameters of one of its points."""
    left = np.arange(count)
    while left.size:
        values, served = (
            {name: float(column[left[0]]) for name, column in parameters.items()},
            np.ones(len(left), dtype=bool),
        )
        for formula in formulas_at(values):
            varying = {name: parameters[name][left] for name in formula.params if name in parameters}
            same = np.all([column == column[0] for column in varying.values()], axis=0)
            served &= same if same.all() else same | _check_values(formula, varying)
        yield left[served], values
        left = left[~served]


def convex_points(
    formulas_at: Callable[[Mapping[str, float]], Iterable[Formula]], parameters: Mapping[str, Array], count: int
) -> Mask:
    """Where the formulas are valid."""
    rows, places = np.unique(np.column_stack([*parameters.values()]), axis=0, return_inverse=True)
    left, valid = np.arange(len(rows)), np.zeros(len(rows), dtype=bool)
    while left.size:
        served = np.zeros(1, dtype=np.intp)
        with suppress(InputError):
            values = dict(zip(parameters, rows[left].T, strict=True))
            served = next(groups_of_one_shape(formulas_at, values, len(left)))[0]
            valid[left[served]] = True
        left = np.delete(left, served)
    return np.asarray(valid[places.reshape(count)])


def _check_values(formula: Formula, varying: Mapping[str, Array]) -> Mask:
    """Check a formula, and tell at which of these values of its parameters the same derivation holds."""
    if formula.written is not None and formula.name is None:  # each set of values is read afresh
        return np.zeros(len(next(iter(varying.values()))), dtype=bool)
    if formula.name is None or formula.added:
        from saddlemix.specialise.reading import holds_for

        return holds_for(formula, varying)
    for extreme in (np.min, np.max):
        _settings(CATALOGUE[formula.role][formula.name], {n: float(extreme(v)) for n, v in varying.items()})
    return np.ones(len(next(iter(varying.values()))), dtype=bool)


def _formula(role: Role, definition: str | Expr, values: Mapping[str, float]) -> Formula:
    entries = CATALOGUE[role]
    if isinstance(definition, str):
        name = definition.strip()
        if name in entries:
            if name in NORMS:
                return replace(_formula(role, NORMS[name], values), form="norm", written=name)
            form: Form = "scores" if entries[name].is_of_vector else "number"
            return Formula(role, name, entries[name].definition, _settings(entries[name], values), form=form)
        if re.fullmatch(r"[A-Za-z][\w -]{0,60}|", name, re.ASCII) and not re.search(r"\b(z|w|oo)\b", name):
            raise InputError(f"{unknown_name(role, name, entries)} {_OTHERS[role]}")
    from saddlemix.specialise.parser import text_of
    from saddlemix.specialise.reading import blaming, read, vector_expression

    formula = Formula(role, None, definition, {n: v for n, v in values.items() if n != VARIABLES[role]})
    with blaming(formula):
        is_of_vector = has_sum(text_of(definition))
    if not is_of_vector:
        return replace(formula, params={name: values[name] for name in sorted(read(formula).used)})
    from saddlemix.specialise.vectors import penalty_form

    formula = replace(formula, written=definition, params={n: values[n] for n in sorted(vector_expression(formula)[1])})
    return replace(formula, form="scores") if role == "loss" else penalty_form(formula)


def _settings(entry: Entry, values: Mapping[str, float]) -> dict[str, float]:
    chosen = {name: values.get(name, setting.default) for name, setting in entry.settings.items()}
    for name, setting in entry.settings.items():
        if not setting.lowest <= chosen[name] <= setting.highest:
            bounds = f"between {setting.lowest:g} and {setting.highest:g}"
            raise InputError(f"params[{name!r}] must lie {bounds}, not at {chosen[name]:g}.")
    return chosen
