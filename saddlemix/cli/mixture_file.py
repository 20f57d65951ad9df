"""Read a mixture from a TOML or JSON file. `kind` names a constructor, and the other keys are its arguments."""

import inspect
import json
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from saddlemix.errors import InputError, unknown_name
from saddlemix.mixture import Mixture
from saddlemix.problem.mixture import Block

MAX_BYTES = 100_000_000
_KINDS = ("isotropic", "opposite", "orthogonal", "sparse", "blocks", "diagonal", "dense")
_EXTRAS = ("kind", "label_noise", "scale", "test_weights")


def read_mixture(path: Path) -> Mixture:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than {MAX_BYTES / 1e6:g} MB, which is the limit.")
        text = path.read_text(encoding="utf-8-sig")
        return _mixture(json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a mixture.") from None
    except ValueError as error:
        raise InputError(f"In the mixture file {path}: {error}") from None


def _mixture(document: object) -> Mixture:
    keys = _table(document, "the file")
    if list(keys) == ["mixture"]:
        keys = _table(keys["mixture"], "mixture")
    kind = str(keys.get("kind", "")).strip().lower()
    if not kind:
        raise InputError(f"the key kind is missing. It is one of {', '.join(_KINDS)}.")
    if kind not in _KINDS:
        raise unknown_name("kind", kind, _KINDS)
    if isinstance(keys.get("blocks"), list):
        keys["blocks"] = [_call(Block, _table(block, "each of blocks")) for block in keys["blocks"]]
    mixture: Mixture = _call(getattr(Mixture, kind), keys, _EXTRAS)
    if "label_noise" in keys:
        mixture = mixture.with_label_noise(keys["label_noise"])
    if "scale" in keys:
        mixture = _call(mixture.with_scale, _table(keys["scale"], "scale"))
    if "test_weights" in keys:
        mixture = mixture.with_test_weights(keys["test_weights"])
    return mixture


def _table(value: object, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"{place} must be a table of keys and values.")
    table = {key.strip().lower(): entry for key, entry in value.items()}
    if len(table) < len(value):
        raise InputError(f"{place} has two keys that differ only in letter case or spaces.")
    return table


def _call[Built](function: Callable[..., Built], keys: Mapping[str, Any], extras: tuple[str, ...] = ()) -> Built:
    parameters = inspect.signature(function).parameters
    for key in keys:
        if key not in parameters and key not in extras:
            raise unknown_name("key", key, [*parameters, *extras])
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in keys:
            raise InputError(f"the key {name} is missing.")
    return function(**{key: value for key, value in keys.items() if key in parameters})
