"""Write generated/ from the catalogue."""

from collections.abc import Mapping
from pathlib import Path

from saddlemix.files import replacing
from saddlemix.formula import Entry, Formula, Role
from saddlemix.halves import module_name
from saddlemix.specialise.catalogue import LOSSES, PENALTIES
from saddlemix.specialise.derivation import source
from saddlemix.specialise.modules import BANNER
from saddlemix.specialise.structures import STRUCTURES

CATALOGUE: dict[Role, Mapping[str, Entry]] = {"loss": LOSSES, "penalty": PENALTIES}


def generated_files() -> dict[str, str]:
    """The text of each file, by name."""
    files = {"__init__.py": _index()}
    for role, entries in CATALOGUE.items():
        for name, entry in entries.items():
            formula = Formula(role, name, entry.definition, entry.defaults)
            for structure in STRUCTURES:
                file = f"{module_name(formula, structure)}.py"
                if file not in files:
                    files[file] = source(formula, structure)
    return files


def changes(folder: Path) -> dict[str, str | None]:
    """The files of `folder` that are stale or missing, with their right text, and orphans, with None."""
    found = {path.name: path.read_text(encoding="utf-8") for path in folder.glob("*.py")}
    wanted = generated_files()
    return {name: wanted.get(name) for name in sorted(found | wanted) if found.get(name) != wanted.get(name)}


def regenerate(folder: Path) -> list[str]:
    """Bring `folder` up to date, and return the names of the files that changed."""
    changed = changes(folder)
    for name, text in changed.items():
        if text is None:
            (folder / name).unlink()
        else:
            with replacing(folder / name) as draft:
                draft.write_text(text, encoding="utf-8", newline="\n")
    return list(changed)


def _index() -> str:
    lines = [BANNER, '"""The generated modules, and the catalogue that they came from."""', ""]
    lines += ["from saddlemix.formula import Entry, Setting", "", "CATALOGUE = {"]
    for role, entries in CATALOGUE.items():
        lines += [f"    {role!r}: {{", *(f"        {name!r}: {entry!r}," for name, entry in entries.items()), "    },"]
    return "\n".join([*lines, "}", ""])
