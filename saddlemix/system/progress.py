"""Progress on standard error, and only on a terminal."""

import sys
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

_SHOWING = ContextVar("showing", default=False)


def progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """The items, behind a bar unless an outer loop already has one."""
    if _SHOWING.get() or not sys.stderr.isatty():
        yield from items
        return
    from rich.console import Console
    from rich.progress import track

    _SHOWING.set(True)
    try:
        yield from track(items, description, total, console=Console(stderr=True), transient=True)
    finally:
        _SHOWING.set(False)
