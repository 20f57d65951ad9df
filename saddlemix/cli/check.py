"""`saddlemix check`."""

from typing import Annotated

from typer import Exit, Option

from saddlemix.cli.options import ModelOptions, takes_model
from saddlemix.cli.values import check_fits


@takes_model
def check(
    options: ModelOptions,
    alpha: Annotated[float, Option(help="Samples per dimension at which to check.")] = 2.0,
    lam: Annotated[float, Option(help="The penalty's strength there.")] = 0.3,
    fits: Annotated[int, Option(help="The number of real fits to compare with, or 0 for none.")] = 12,
    d: Annotated[int, Option("--d", help="Their dimension.")] = 200,
) -> None:
    """Run the cross-checks that apply to a model. Exits with 1 if one fails."""
    check_fits(fits)
    report = options.model().check(alpha, lam, d=d, seeds=fits)
    print(report)
    if not report.passed:
        raise Exit(1)
