"""Write generated/ from the catalogue."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from saddlemix.derive.pieces import Graph
from saddlemix.problem.formula import BEND, RIVAL, TANGENT, Entry, Formula, Role, Shape
from saddlemix.problem.module_names import graph_name, module_name, scores_name
from saddlemix.specialise.catalogue import LOSSES, PENALTIES
from saddlemix.specialise.dense_modules import dense_files
from saddlemix.specialise.derivation import constant_source, source
from saddlemix.specialise.matrix_modules import graph_source, matrix_files
from saddlemix.specialise.reading import read, shape, vector_expression
from saddlemix.specialise.statements import BANNER
from saddlemix.specialise.structures import STRUCTURES
from saddlemix.specialise.vectors import penalty_form, scores_source
from saddlemix.system.files import replacing

CATALOGUE: dict[Role, Mapping[str, Entry]] = {"loss": LOSSES, "penalty": PENALTIES}


def generated_files() -> dict[str, str]:
    """The text of each file, by name."""
    return scalar_files() | matrix_files() | dense_files()


def scalar_files() -> dict[str, str]:
    """The modules for one output, and the index."""
    files, shared = {}, {}
    owners: dict[tuple[Role, Graph, str, bool], str] = {}
    plain, vectors = [*_listed(of_vector=False), RIVAL], _listed(of_vector=True)
    shapes = {formula: shape(read(formula), formula.role) for formula in plain}
    varied = [replace(formula, variant=variant) for formula in plain for variant in shapes[formula].variants]
    for formula in [*plain, *varied, TANGENT, BEND]:
        for structure in STRUCTURES if formula.role == "penalty" else ["blocks"]:
            name = module_name(formula, structure)
            owner = owners.setdefault(
                (formula.role, read(formula).graph, structure, formula.variant == "population"), name
            )
            if owner == name:
                files[f"{name}.py"] = source(formula, structure)
            else:
                shared[name] = owner
    files |= {f"{graph_name(str(formula.name))}.py": graph_source(read(formula).graph) for formula in plain}
    norms = {}
    for formula in vectors:
        if formula.role == "loss":
            files[f"{scores_name(str(formula.name))}.py"] = scores_source(
                vector_expression(formula)[0], f"the {str(formula.name).replace('_', '-')}"
            )
        else:  # a built-in function of the norm shares the modules of the one of a single weight
            graph = read(penalty_form(replace(formula, written=formula.definition))).graph
            norms[formula.name] = next(one.name for one in plain if (one.role, read(one).graph) == ("penalty", graph))
    return files | {"constant.py": constant_source(), "__init__.py": _index(shapes, shared, norms)}


def _listed(*, of_vector: bool) -> list[Formula]:
    entries = ((role, name, entry) for role, own in CATALOGUE.items() for name, entry in own.items())
    return [Formula(role, name, e.definition, e.defaults) for role, name, e in entries if e.is_of_vector == of_vector]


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


def _index(shapes: Mapping[Formula, Shape], shared: Mapping[str, str], norms: Mapping[str | None, str | None]) -> str:
    def by_role(name: str, kind: str, values: Mapping[Formula, object]) -> Iterator[str]:
        yield f"{name}: dict[str, dict[str, {kind}]] = {{"
        for role in CATALOGUE:
            yield f"    {role!r}: {{"
            yield from (
                f"        {formula.name!r}: {value!r}," for formula, value in values.items() if formula.role == role
            )
            yield "    },"
        yield "}\n"

    return "\n".join(
        [
            BANNER,
            '"""The generated modules, and the catalogue that they came from."""\n',
            "from math import inf\n",
            "from saddlemix.problem.formula import Entry, Setting, Shape\n",
            *by_role(
                "CATALOGUE",
                "Entry",
                {f: CATALOGUE[f.role][str(f.name)] for f in (*_listed(of_vector=False), *_listed(of_vector=True))},
            ),
            *by_role("SHAPES", "Shape", shapes),
            "# The function of one weight that each of these applies to the norm of a feature's weights.",
            f"NORMS = {norms!r}\n",
            "# Limits that turned out the same as another case, with the module that serves both.",
            "SHARED = {",
            *(f"    {name!r}: {owner!r}," for name, owner in shared.items()),
            "}\n",
        ]
    )
