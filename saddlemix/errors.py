"""The two errors that saddlemix raises."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Literal

OnFailure = Literal["raise", "nan"]


class InputError(ValueError):
    """An argument is unusable. The message names it, and the cure."""


class ConvergenceError(RuntimeError):
    """A point could not be solved. The message names it."""


def unknown_name(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among the known ones, with the nearest suggested."""
    choices = {choice.lower(): choice for choice in known}
    nearest = get_close_matches(str(name).lower(), choices, n=1)
    hint = f" Did you mean {choices[nearest[0]]!r}?" if nearest else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Known: {', '.join(choices.values()) or 'none'}.")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise unknown_name(name, value, choices)
