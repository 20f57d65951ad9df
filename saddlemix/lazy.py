"""Names that a package loads only when they are first used."""

from collections.abc import Callable, Mapping
from importlib import import_module


def lazy_exports(package: str, homes: Mapping[str, str]) -> Callable[[str], object]:
    """A module's `__getattr__`, given the module of saddlemix that holds each name."""

    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"saddlemix.{homes[name]}"), name)
        setattr(import_module(package), name, value)  # so that it is looked for only once
        return value

    return find
