"""The two errors that saddlemix raises."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from enum import IntEnum
from typing import Literal

OnFailure = Literal["raise", "nan"]


class InputError(ValueError):
    """An argument is unusable. The message names it, and the cure."""


class ConvergenceError(RuntimeError):
    """A point could not be solved. The message names it, and says why."""


class Failure(IntEnum):
    """Why a point has no result."""

    NO_CONVERGENCE = 0
    NO_MINIMUM = 1
    NOT_UNIQUE = 2
    PRECISION = 3


# The short name of each, and its meaning.
FAILURES = {
    Failure.NO_CONVERGENCE: ("no convergence", "the solver did not converge"),
    Failure.NO_MINIMUM: ("no minimum", "the risk has no minimum, so the weights grow without bound"),
    Failure.NOT_UNIQUE: ("no unique minimum", "the risk has no unique minimum"),
    Failure.PRECISION: ("beyond double precision", "it is beyond double precision"),
}


def failure_error(point: Mapping[str, float], failure: int, others: int) -> ConvergenceError:
    place = ", ".join(f"{name}={value:g}" for name, value in point.items())
    more = f" {others} other point{'s' * (others > 1)} failed too." if others else ""
    return ConvergenceError(
        f"No solution was found at {place}: {FAILURES[Failure(failure)][1]}.{more} "
        'With on_failure="nan", such points are NaN and the others are kept.'
    )


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest suggested."""
    choices = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Known: {', '.join(choices.values()) or 'none'}.")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise unknown_name(name, value, choices)
