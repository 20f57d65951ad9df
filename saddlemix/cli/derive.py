"""`saddlemix derive` and `saddlemix regenerate`."""

from pathlib import Path
from typing import Annotated, Literal, NoReturn

from typer import Exit, Option

from saddlemix.cli.options import ModelOptions, takes_model
from saddlemix.errors import InputError
from saddlemix.system.files import replacing


@takes_model
def derive(
    options: ModelOptions,
    format: Annotated[
        Literal["text", "latex", "python"], Option(help="For reading, for a paper, or as code.")
    ] = "text",
    lam: Annotated[float | None, Option(metavar="0|inf", help="Show the equations of this limit.")] = None,
    alpha: Annotated[float | None, Option(metavar="inf", help="Show the equations of this limit.")] = None,
    steps: Annotated[bool, Option("--steps", help="Show the whole derivation. In LaTeX it is a document.")] = False,
) -> None:
    """Print the free energy and the saddle-point equations."""
    if steps:
        if format == "python":
            raise InputError("--steps goes with --format text or latex.")
        derivation = options.model().derivation(alpha=alpha, lam=lam)
        print(derivation.latex() if format == "latex" else derivation)
        return
    equations = options.model().equations(alpha=alpha, lam=lam)
    print({"text": equations.__str__, "latex": equations.latex, "python": equations.source}[format]())


def regenerate(
    check: Annotated[bool, Option("--check", help="Write nothing, and fail if generated/ is stale.")] = False,
) -> None:
    """Derive the built-in solvers again, in a checkout. The manual's catalogue is rewritten too."""
    from saddlemix.specialise import regenerate as generator

    checkout = Path(generator.__file__).resolve().parents[1]
    if not (checkout / "pyproject.toml").is_file():
        raise InputError(
            "regenerate works on a checkout of saddlemix, and this is an installed copy. In the checkout, "
            "run `python -m saddlemix regenerate`, or install it with `pip install -e .`."
        )
    folder = checkout / "generated"
    changed = list(generator.changes(folder)) if check else generator.regenerate(folder)
    if check and changed:
        _stop(changed)

    from saddlemix.describe.catalogue_page import catalogue_page  # it imports what was just written

    page, text = checkout / "docs" / "catalogue.md", catalogue_page()
    if not page.is_file() or page.read_text(encoding="utf-8") != text:
        changed.append("docs/catalogue.md")
        if check:
            _stop(changed)
        with replacing(page) as draft:
            draft.write_text(text, encoding="utf-8", newline="\n")
    print(f"Rewrote {', '.join(changed)}." if changed else f"{folder} is up to date.")


def _stop(stale: list[str]) -> NoReturn:
    print(f"Stale: {', '.join(stale)}. Run `saddlemix regenerate`.")
    raise Exit(1)
