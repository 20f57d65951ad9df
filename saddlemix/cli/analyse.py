"""`saddlemix series`, `verify`, `gradient`, `optimise` and `solve-for`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from saddlemix.cli import output as out
from saddlemix.cli.options import ModelOptions, takes_model
from saddlemix.cli.values import axis, number

if TYPE_CHECKING:
    from saddlemix.solution import Solution

Observable = Annotated[str, Argument(help="Such as test_error, auc, Q or V_hat.")]
Quantity = Annotated[str, Argument(help="alpha, lam, a parameter, or whatever else curve --sweep takes.")]
Alpha = Annotated[float | None, Option(help="Samples per dimension, unless that varies. inf is a limit.")]
Lam = Annotated[float | None, Option(help="The penalty's strength, unless that varies. 0 and inf are limits.")]
Alphas = Annotated[str | None, Option(help="Samples per dimension: 2, or 1,2,4, or START:STOP:COUNT[:log].")]
Lams = Annotated[str | None, Option(help="The penalty's strength, likewise.")]
Output = Annotated[Path | None, Option(help="Write the table to a .csv or .json file.")]
OnFailure = Annotated[Literal["raise", "nan"], Option(help="What a point without an answer does.")]


@takes_model
def series(
    options: ModelOptions,
    observable: Observable,
    quantity: Quantity,
    at: Annotated[float, Option(help="The value to expand about. It may be 0 or inf.")],
    order: Annotated[int, Option(help="The highest power.")] = 2,
    alpha: Alpha = None,
    lam: Lam = None,
    format: Annotated[Literal["text", "latex"], Option(help="For reading, or for a paper.")] = "text",
) -> None:
    """Print an observable in powers of a quantity."""
    found = options.model().series(observable, quantity, at, order, **_given(alpha=alpha, lam=lam))
    print(found.latex() if format == "latex" else found)


@takes_model
def verify(
    options: ModelOptions,
    observable: Observable,
    formula: Annotated[str, Argument(help="In alpha, lam, Delta and the parameters. Put -- before a minus sign.")],
    alpha: Alpha = None,
    lam: Lam = None,
) -> None:
    """Compare a formula with the derived solution at 30 digits. The exit status is 1 if they differ."""
    print(verdict := options.model().verify(observable, formula, **_given(alpha=alpha, lam=lam)))
    if not verdict.passed:
        raise Exit(1)


@takes_model
def gradient(
    options: ModelOptions,
    observable: Observable,
    quantities: Annotated[list[str], Argument(help="What to differentiate it by.")],
    alpha: Alphas = "0.1:6:60",
    lam: Lams = "0.1",
    output: Output = None,
) -> None:
    """Print the derivatives of an observable along a curve."""
    out.check_destination("--output", output, out.TABLES)
    solution = options.model().solve(**_grid(alpha=alpha, lam=lam))
    slopes = {f"d({observable})/d({name})": solution.gradient(observable, name).ravel() for name in quantities}
    _report(solution, observable, output, **slopes)


@takes_model
def optimise(
    options: ModelOptions,
    observable: Observable,
    quantities: Annotated[list[str], Argument(help="What to choose, such as lam and class_weight[1].")],
    alpha: Alphas = None,
    lam: Lams = None,
    output: Output = None,
    on_failure: OnFailure = "raise",
) -> None:
    """Print the quantities at which an observable is least, or greatest for auc."""
    out.check_destination("--output", output, out.TABLES)
    point = _grid(alpha=alpha, lam=lam)
    _report(options.model().optimise(observable, quantities, on_failure=on_failure, **point), observable, output)


@takes_model
def solve_for(
    options: ModelOptions,
    quantity: Quantity,
    observable: Observable,
    value: Annotated[str, Argument(help="The value that the observable should have.")],
    alpha: Alphas = None,
    lam: Lams = None,
    output: Output = None,
    on_failure: OnFailure = "raise",
) -> None:
    """Print the least quantity that gives an observable a value, such as the samples for an error of 0.1."""
    out.check_destination("--output", output, out.TABLES)
    point, target = _grid(alpha=alpha, lam=lam), number("The value", value)
    _report(options.model().solve_for(quantity, observable, target, on_failure=on_failure, **point), observable, output)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _grid(**texts: str | None) -> dict[str, Any]:
    import numpy as np

    axes = {name: axis(f"--{name}", text) for name, text in _given(**texts).items()}
    return dict(zip(axes, np.ix_(*axes.values()), strict=True))


def _report(solution: Solution, observable: str, output: Path | None, **added: Any) -> None:
    from saddlemix.results.columns import columns_of

    columns = columns_of(solution, observable) | added
    frame = solution.to_frame().assign(**columns)
    if output is None:
        out.print_table(frame[[*dict.fromkeys([*solution.swept, "alpha", "lam", *columns])]])
    else:
        out.write_table(frame, output)
