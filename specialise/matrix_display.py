"""Steps in matrices as people read them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import sympy as sp

from saddlemix.derive import free_energy as spec
from saddlemix.derive.closed_forms import tidy
from saddlemix.derive.closed_root import positive_root
from saddlemix.derive.functions import Parameter
from saddlemix.derive.indices import Total, name_of
from saddlemix.derive.matrices import Matrix, expanded, is_symbol, renamed, replaced, substituted, total
from saddlemix.derive.means import Average, Expect, Steps, derivative_symbol, square_root, wrong
from saddlemix.derive.stationarity import ENERGY, Half, is_condition
from saddlemix.specialise.display import Pairs, Written
from saddlemix.specialise.operators import Root
from saddlemix.specialise.shown_optima import Functions, ShownOptimum, shown_optimum
from saddlemix.specialise.structures import k

# The letters under which each term's steps are shown.
_LETTERS = {
    "loss": {
        "x": "h",
        "g": "g",
        "g_response": "G",
        "loss_response": "A",
        "loss_slope": "g",
        "loss_optimum": "h",
        "variable": "x",
    },
    "penalty": {"x": "w", "g": "s", "x_response": "S", "variable": "x"}
    | {"penalty_response": "S", "penalty_slope": "s", "penalty_optimum": "w", "all_weights": "W", "projector": "P"},
}
_WHOLE = {Total(spec.rho, k): sp.S.One}
IDENTITY_NOTE = "A number that is added to a matrix is that multiple of the identity."
SUM_ZERO_NOTE = "Vectors and matrices live on the outputs that sum to zero, and are inverted there."
WRONG_NOTE = (
    "The function wrong(mean, covariance, $y$) is the chance that the largest of such Gaussian scores is not the "
    "target's."
)


def written_matrices(
    half: Half, functions: Functions, taken: Collection[str] = (), role: str = ""
) -> tuple[Written, tuple[str, ...]]:
    """A half's share of the free energy and its equations, with the notes that they need.

    `taken` are users' names. A further term needs its `role`.
    """
    role = role or half.term.name
    letters = {n.replace(role, half.term.name): to + "0" * (to in taken) for n, to in _LETTERS[role].items()}
    own = shown_optimum(half, functions) if half.means.setting else ShownOptimum({}, {}, ())
    shown = _inlined({**half.term.arguments, **own.steps, **half.steps}, [half], letters, own.meanings)
    if numbers := {s: v for s, v in shown.items() if is_symbol(s) and name_of(s) in ("S", "A") and s.is_commutative}:
        shown = {
            s: _simplified(replaced(v, numbers)) if v.has(*numbers) else v for s, v in shown.items() if s not in numbers
        }
    energy = shown.pop(ENERGY)
    equations = [
        (sp.S.Zero if is_condition(result) else result, _simplified(expanded(shown.pop(result))))
        for result in half.equations
    ]
    observables = [(symbol, shown.pop(symbol)) for symbol in half.observables if symbol in shown]
    return Written(energy, equations, observables, [*shown.items()]), tuple(
        note.format_map(letters) for note in own.notes
    )


def numbered(result: Written, number: int) -> Written:
    """A further term's own symbols take its number, so that the printed equations tell them from another's."""
    own = {name_of(symbol) for symbol, _ in result.definitions if is_symbol(symbol)}

    def rule(node: sp.Expr) -> sp.Expr | None:
        is_own = _is_ours(node) and name_of(node) in own and not name_of(node).startswith("Psi")
        return renamed(node, f"{name_of(node)}{number}") if is_own else None

    renumbered = result.mapped(lambda expr: substituted(expr, rule))
    return replace(renumbered, definitions=[pair for pair in renumbered.definitions if is_symbol(pair[0])])


def solved_steps(loss: Half, penalty: Half, solution: Steps, steps: Steps) -> Written:
    """For the result of `solved_in_closed_form`."""
    shown = _inlined(solution | steps, [loss, penalty], _LETTERS["loss"] | _LETTERS["penalty"], {})
    unknowns = {name_of(symbol) for symbol in solution}
    observed = {name_of(symbol) for half in (loss, penalty) for symbol in half.observables}
    energy = shown.pop(ENERGY)
    shown.pop(Matrix("b_condition"), None)
    sections = [
        [(s, value if s in solution else expanded(value)) for s, value in shown.items() if wanted(name_of(s))]
        for wanted in (unknowns.__contains__, observed.__contains__, lambda name: name not in unknowns | observed)
    ]
    return Written(energy, *sections)


def symbol_names(result: Written) -> set[str]:
    return {name_of(symbol) for part in result.parts() for symbol in part.atoms(sp.Symbol, Matrix)}


def with_numbers(result: Written) -> Written:
    """Put in every definition that a limit has made a number."""
    numbers: dict[str, sp.Expr] = {}

    def rule(node: sp.Expr) -> sp.Expr | None:
        if isinstance(node, Root | Expect | Average) and substituted(node.args[0], rule) == 0:
            return sp.S.Zero
        if isinstance(node, Total):
            body = substituted(node.body, rule)
            return body if body == 0 else replaced(total(body, node.index), _WHOLE)
        return numbers.get(name_of(node)) if _is_ours(node) else None

    def kept(pairs: Pairs) -> Pairs:
        return [(left, right) for left, right in pairs if not is_symbol(left) or rule(left) is None]

    while True:
        result = replace(result, equations=kept(result.equations), definitions=kept(result.definitions))
        result = result.mapped(lambda expr: substituted(expr, rule))
        if not (found := {name_of(s): value for s, value in result.definitions if is_symbol(s) and value.is_Number}):
            return result
        numbers |= found


def _simplified(expr: sp.Expr) -> sp.Expr:
    """Plain numbers are put over one denominator."""
    return expr if expr.has(Matrix, Total, Average) else tidy(expr)


def _is_ours(node: sp.Expr) -> bool:
    return is_symbol(node) and not isinstance(node, Parameter)


def _inlined(
    steps: Steps, halves: list[Half], letters: Mapping[str, str], meanings: Mapping[sp.Expr, sp.Expr]
) -> Steps:
    """The steps in short letters, with gradients, roots, mere copies and these meanings written in place."""
    gradients = {name_of(derivative_symbol(half.term, by)) for half in halves for by in half.term.arguments}
    arguments = {name_of(symbol) for half in halves for symbol in half.term.arguments}
    in_place = dict(meanings) | {
        symbol: value
        for symbol, value in steps.items()
        if is_symbol(symbol)
        and (name_of(symbol) in {*gradients, "root"} or (name_of(symbol) in arguments and is_symbol(value)))
    }

    def rule(node: sp.Expr) -> sp.Expr | None:
        if node in in_place:
            return substituted(in_place[node], rule)
        if isinstance(node, Total):
            return replaced(total(expanded(substituted(node.body, rule)), node.index), _WHOLE)
        if isinstance(node, positive_root):
            return node.textbook()
        if isinstance(node, square_root):
            return Root(substituted(node.args[0], rule))
        if isinstance(node, wrong):
            return wrong(*(substituted(part, rule) for part in node.args), Matrix("y", *halves[0].term.sites))
        return renamed(node, letters[name_of(node)]) if _is_ours(node) and name_of(node) in letters else None

    return {substituted(s, rule): substituted(value, rule) for s, value in steps.items() if s not in in_place}
