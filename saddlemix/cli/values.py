"""Read numbers, lists and ranges as they are typed on a command line."""

from collections.abc import Iterable
from math import isfinite

from saddlemix.errors import InputError

MAX_RANGE = 10_000_000


def number(option: str, text: str) -> float:
    try:
        return float(text.replace("oo", "inf"))
    except ValueError:
        raise InputError(f"{option} holds {text.strip()!r}, which is not a number.") from None


def numbers(option: str, text: str) -> list[float]:
    return [number(option, part) for part in text.split(",")]


def one_or_more(option: str, text: str) -> float | list[float]:
    listed = numbers(option, text)
    return listed[0] if len(listed) == 1 else listed


def axis(option: str, text: str) -> list[float]:
    """Numbers and ranges, separated by commas. A range is START:STOP:COUNT, with :log for equal ratios."""
    return [
        value for part in text.split(",") for value in (_range(option, part) if ":" in part else [number(option, part)])
    ]


def assignments(option: str, texts: Iterable[str] | None) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts or ()]
    values = {name.strip(): value for name, sign, value in pairs if sign and "=" not in value}
    if len(values) < len(pairs):
        raise InputError(f"{option} takes one NAME=VALUE, and each name once. Repeat the option for another name.")
    return values


def check_fits(count: int) -> None:
    if count < 0 or count == 1:
        raise InputError("--fits is 0 for none, or at least 2 for a standard error.")


def _range(option: str, text: str) -> list[float]:
    import numpy as np

    parts = text.removesuffix(":log").split(":")
    if len(parts) != 3:
        raise InputError(f"A range in {option} is START:STOP:COUNT or START:STOP:COUNT:log, not {text!r}.")
    start, stop, count = (number(option, part) for part in parts)
    if not (count.is_integer() and 1 <= count <= MAX_RANGE):
        raise InputError(f"The COUNT of a range in {option} is a whole number from 1 to {MAX_RANGE:,}, not {count:g}.")
    geometric = text.endswith(":log")
    if not isfinite(stop - start) or (geometric and min(start, stop) <= 0):
        raise InputError(f"A range in {option} needs finite ends, and positive ones with :log.")
    return [*(np.geomspace(start, stop, int(count)) if geometric else np.linspace(start, stop, int(count))).tolist()]
