"""λ = 0, λ = ∞ and α = ∞ for a theory, wherever its free energy balances under that limit's scaling.

The root comes from the limit's own modules, in its own units. A theory's observables may be any functions, so each is
then followed along that root as ε falls, and is 0, infinite or the value at which it settles.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import sympy as sp

from saddlemix.arrays import Array, Indices
from saddlemix.derive import free_energy as spec
from saddlemix.derive import limits
from saddlemix.derive.indices import name_of
from saddlemix.derive.rescaling import Orders, Scaling, Unbalanced, leading, limit
from saddlemix.derive.vanishing import SITES, with_sites
from saddlemix.errors import Failure, InputError
from saddlemix.halves import Given, at_points
from saddlemix.problem.formula import TANGENT, Formula, Variant
from saddlemix.solve.lookup import shape
from saddlemix.solve.own import Part, Points, roots_of
from saddlemix.solve.scalar.population import PopulationSaddle
from saddlemix.solve.scalar.rare_weights import rarest_variances
from saddlemix.solve.scalar.saddle import PARAMETER, Saddle, Side
from saddlemix.solve.scalar.vanishing import BestConstant
from saddlemix.specialise.objectives import algebra_of, input_names
from saddlemix.specialise.reading import read
from saddlemix.theories.case import Case
from saddlemix.theories.numbers import sides

_FLOORED = 1e-50  # what lies below this is the solver's floor, and stands for 0
_DECADES = 30  # of the last ε, unless a high power of it would overflow
LEAST_MARGIN = "least_margin"


@dataclass(frozen=True)
class Branch:
    """One limit of a case: `solved` is the case whose modules run, and `observed` the one that it is a limit of."""

    solved: Case
    observed: Case
    orders: Orders
    title: str
    notes: tuple[str, ...] = ()
    strength: float = 1.0  # of the penalty's leading power, which the parameter's unit takes up

    @property
    def scaling(self) -> Scaling:
        assert self.solved.limit is not None
        return self.solved.limit

    @property
    def responses(self) -> list[str]:
        """The order parameters that outgrow the weights, as they do only where the data can be fitted."""
        names = map(name_of, self.solved.given.order_parameters)
        return [name for name in names if self.orders[name] < min(2 * self.scaling.size, 0)]


def branches(case: Case, parameter: str, value: float) -> list[Branch]:
    """In the order in which they are tried."""
    if parameter not in input_names(case.energy):
        raise InputError(f"The free energy holds no {parameter}.")
    makers = {"alpha": [_population], "lam": [_penalised] if value else [_fitted, _unregularised]}[parameter]
    found, causes = [], []
    for make in makers:
        try:
            found.append(make(case))
        except Unbalanced as cause:
            causes.append(str(cause))
    if not found:
        raise InputError(f"The free energy has no limit at {parameter}={value:g}: {causes[-1]}")
    return found


def shown(case: Case, parameter: str, value: float) -> list[Branch]:
    """Each with a note on its units. The slopes of a tangent stay symbols."""

    def noted(branch: Branch) -> Branch:
        orders = {"f": branch.scaling.order, **branch.orders}
        units = ", ".join(f"${name}$ {order}" for name, order in orders.items() if order and name != parameter)
        notes = (f"The unit of each is $epsilon$ to the power: {units}.",) * bool(units)
        if branch.scaling.size <= 0:
            return replace(branch, notes=notes)
        if algebra_of(case.given) != "numbers":
            return replace(branch, notes=(*notes, "Here $y$ is the target less the best constant's prediction."))
        slopes = "The loss has the slopes $left$ and $right$ beside the best constant output."
        bias = "Where they are equal, the next order fixes the bias."
        return replace(branch, notes=(*notes, slopes, bias))

    return [*map(noted, branches(case, parameter, value))]


def solve(case: Case, points: Points, chosen: Indices, parameter: str, value: float) -> Iterator[Part]:
    for number, branch in enumerate(branches(case, parameter, value)):
        if not chosen.size:
            return
        before = points.reasons[chosen]
        solver = _vanishing if branch.scaling.size > 0 else _rescaled
        for places, root in solver(branch, points, chosen):
            chosen, before = chosen[left := ~np.isin(chosen, places)], before[left]
            yield places, _followed(branch, root)
        # Where the first branch should hold and failed, the second has no unique minimum, which says nothing.
        if number:
            points.reasons[chosen] = np.where(
                points.reasons[chosen] == Failure.NOT_UNIQUE, before, points.reasons[chosen]
            )


def _branch(case: Case, scaling: Scaling, title: str, **forced: Variant) -> Branch:
    """A function that is left with a power of ε becomes a constraint."""
    found, functions = case.cached(scaling, partial(limit, case.given, scaling)), {}
    for name, formula in case.functions.items():
        least: Variant = "fitted" if formula.role == "loss" else "stiff"
        order = found.function_orders[name]
        variant: Variant | None = forced.get(name, None if order == 0 else "free" if order > 0 else least)
        if variant == least and name not in forced and shape(formula).minimisers is None:
            raise Unbalanced(f"the function of the {name} term does not attain its minimum.")
        functions[name] = replace(formula, variant=variant)
    return Branch(Case(found.energy, functions, scaling, case.derived), case, found.orders, title)


def _population(case: Case) -> Branch:
    return _branch(case, spec.POPULATION, "at infinite $alpha$")


def _unregularised(case: Case) -> Branch:
    return _branch(case, spec.UNREGULARISED, "at $lam$ = 0, where the data cannot be fitted")


def _fitted(case: Case) -> Branch:
    loss, penalty = case.functions["loss"], case.functions["penalty"]
    title = "at $lam$ = 0, where the data can be fitted"
    if shape(loss).minimisers is not None:
        return _branch(case, spec.FITTED, title)
    if case.given.further or "fitted" not in shape(loss).variants or "far" not in shape(penalty).variants:
        raise Unbalanced("the margins diverge, which needs an exponential tail, one power of |w| and two terms.")
    far = read(replace(penalty, variant="far"))
    degree = next(power.degree for power in limits.leading_powers(far.graph, sp.oo, far.values) if power)
    wall = f"Piecewise(({shape(loss).least!r}, z >= {LEAST_MARGIN}), (oo, True))"
    observed = {"loss": Formula("loss", None, wall, {LEAST_MARGIN: 1.0}), "penalty": replace(penalty, variant="far")}
    branch = _branch(
        case, spec.diverging(degree), title + ", in units of the least margin", loss="fitted", penalty="far"
    )
    return replace(branch, observed=replace(case, functions=observed))


def _penalised(case: Case) -> Branch:
    penalty, title = shape(case.functions["penalty"]), "at infinite $lam$"
    energy = case.given
    moved = {name_of(variable): sp.S.One for variable in energy.order_parameters}
    if penalty.minimisers != (0, 0) or leading(energy.loss.arguments[energy.loss.envelope.variance], moved)[0] == 0:
        return _branch(case, spec.STIFF, title)  # the loss's field keeps a variance
    if (
        energy.further
        or case.energy.loss.envelope.added
        or "near" not in penalty.variants
        or energy.order_parameters[len(energy.conjugates) + 1 :]
    ):
        raise Unbalanced("W vanishes, which needs one loss, one bias at most, and a penalty that leaves 0 as a power.")
    scaling = spec.vanishing(sp.Rational(repr(penalty.degree_at_zero)))
    branch = _branch(case, scaling, title + ", in the unit in which W vanishes", penalty="near")
    if algebra_of(energy) == "numbers":
        solved = replace(branch.solved, given=with_sites(branch.solved.given)).with_functions(loss=TANGENT)
    else:
        solved = branch.solved.with_functions(loss=replace(case.functions["loss"], variant="tangent"))
    return replace(branch, solved=solved, strength=penalty.strength_at_zero)


def _system(branch: Branch, points: Points, chosen: Indices) -> Saddle:
    kind = PopulationSaddle if branch.scaling == spec.POPULATION else Saddle
    ones = dict.fromkeys({"lam", branch.scaling.parameter} & points.data.keys(), np.ones(len(chosen)))
    return points.system(*sides(branch.solved), chosen, kind, ones)


def _rescaled(branch: Branch, points: Points, chosen: Indices) -> Iterator[tuple[Indices, Given]]:
    system = _system(branch, points, chosen)
    responses = branch.responses
    for places, found in roots_of(system, points, chosen):
        # Past the threshold, the constraint is met only by the floor that smooths it.
        holds = np.all([np.atleast_2d(found[name]).sum(axis=0) > 1e20 * _FLOORED for name in responses], axis=0)
        points.reasons[places] = Failure.PRECISION
        if (kept := np.flatnonzero(holds + np.zeros(len(places), dtype=bool))).size:
            yield places[kept], at_points({**found, **points.at(places)}, kept)


def _vanishing(branch: Branch, points: Points, chosen: Indices) -> Iterator[tuple[Indices, Given]]:
    """One point at a time, since each has a best constant of its own, and may or may not have a kink there."""
    for point in chosen[:, None]:
        system = _system(branch, points, point)
        loss = branch.observed.functions["loss"]
        loss = replace(loss, params={name: float(system.data[PARAMETER + name][0]) for name in loss.params})
        biases = [*system.unknowns.rows][len(system.conjugates.rows) :]
        at_rest = dict.fromkeys(biases, np.zeros(1))
        sites = _sites(system.loss, {**system.data, **system.unknowns.split(system.start(point).T)})
        weight, lever = np.broadcast_arrays(sites["site_weight"], sites["site_lever"], sites["site_margin"])[:2]
        constant = BestConstant([loss], np.zeros(len(weight), dtype=np.intp), weight, lever)
        sizes = {name: size for name, size in system.sizes.items() if constant.has_kink[0] or name not in biases}
        tangent = {name: side if branch.solved.given.loss.site else side[0] for name, side in constant.tangent.items()}
        data = {
            name: value
            for name, value in system.data.items()
            if name.removeprefix(PARAMETER) not in tangent or name in tangent
        }
        system = Saddle(system.loss._replace(params=tangent), system.penalty, sizes, data | at_rest)
        if constant.has_kink[0]:
            system.kink = lambda: 0.0
        if branch.scaling.power == 0:
            roots: list[Given] = [_without_weights(system)]
        else:
            roots = [found for _, found in roots_of(system, points, point)]
        for root in roots:
            sites = dict(_sites(system.loss, {**root, **at_rest}))
            sites["site_margin"] = sites["site_margin"] * (branch.scaling.power != 0)
            bias, part = constant.biases(sites)
            moved = {name: root[name] + part for name in biases} | {f"{name} at rest": bias for name in biases}
            yield point, {**root, **points.at(point), **moved}


def _without_weights(system: Saddle) -> Given:
    """Under a kink at 0, weights become rare faster than any power. All that is left is the ratio of the spreads."""
    unknowns, given = system.start_at(np.arange(1), 1.0, _FLOORED).T, system.data_at(np.arange(1))
    if system.penalty.module.faint:
        unknowns[system.variance] = rarest_variances(system, np.arange(1)) + _FLOORED**2
    system.loss_half(unknowns, given, 1.0, 0)
    return given


def _sites(side: Side, given: Given) -> dict[str, Array]:
    """Those of `with_sites`, with a row for each site even if there is but one."""
    found = {**side.module.observables(given, side.params, 0), **side.module.site_observables(given, side.params, 0)}
    return {name: np.atleast_2d(found[name]) + np.zeros((1, 1)) for name in SITES}


def _followed(branch: Branch, root: Given) -> dict[str, Array]:
    decades = min(_DECADES, 250 / max(abs(float(order)) for order in branch.orders.values()))
    before, after = (_observed(branch, root, 10 ** (-share * decades)) for share in (2 / 3, 1))

    def settled(earlier: Array, later: Array) -> Array:
        grows = (np.abs(later) > 2 * np.abs(earlier)) & (np.abs(later) > 1e3)
        falls = np.abs(later) < np.maximum(np.abs(earlier) / 2, _FLOORED)
        return np.select([grows, falls], [np.copysign(np.inf, later), 0], later)

    return {name: settled(before[name], after[name]) for name in after}


def _observed(branch: Branch, root: Given, epsilon: float) -> dict[str, Array]:
    """The observables of the theory itself, where the limit's root lies at this ε."""
    loss, penalty = sides(branch.observed)
    parameter, names = branch.scaling.parameter, (*loss.module.VARIABLES, *penalty.module.VARIABLES)
    scaled = {
        name: root[name] * epsilon ** float(branch.orders[name]) + root.get(f"{name} at rest", 0) for name in names
    }
    given = {**root, **scaled, PARAMETER + LEAST_MARGIN: 1 / epsilon, "lam": np.maximum(root.get("lam", 1), epsilon)}
    given[parameter] = epsilon ** float(branch.scaling.power or -1) / branch.strength + np.zeros(
        np.shape(root[parameter])
    )

    def of(side: Side) -> Mapping[str, Array]:
        return {
            **side.module.observables(given, side.values(given), 3),
            **side.module.site_observables(given, side.values(given), 3),
        }

    of_loss = of(loss)
    # A conjugate that is 0 in the limit's unit has its value at the next order.
    given |= {
        name: np.where(np.abs(root[name]) < _FLOORED, of_loss[name], given[name]) for name in penalty.module.VARIABLES
    }
    of_penalty = of(penalty)
    energy = {"free_energy": of_loss["free_energy"] + of_penalty["free_energy"]}
    return {**of_loss, **of_penalty, **energy, **{name: given[name] for name in names}}
