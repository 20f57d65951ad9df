"""The `saddlemix` command. Numerical libraries load only inside a command, so that `--help` is quick."""

import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from saddlemix.cli.analyse import gradient, optimise, series, solve_for, verify
from saddlemix.cli.check import check
from saddlemix.cli.curve import curve
from saddlemix.cli.derive import derive, regenerate
from saddlemix.cli.figures import figures
from saddlemix.cli.forecast import forecast
from saddlemix.errors import ConvergenceError, InputError

app = typer.Typer(
    help="Exact learning curves of linear classifiers on high-dimensional Gaussian mixtures.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (curve, derive, series, verify, gradient, optimise, solve_for, check, forecast, figures, regenerate):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"saddlemix {version('saddlemix')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")] = False,
) -> None:
    """Those that come before a command."""


def main(arguments: list[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):  # on Windows a pipe has a code page, with no Greek
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        app(arguments, prog_name="saddlemix")
    except (InputError, ConvergenceError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
