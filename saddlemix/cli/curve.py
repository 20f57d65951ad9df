"""`saddlemix curve`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

import saddlemix as sm
from saddlemix.cli import output as out
from saddlemix.cli.options import ModelOptions, takes_model
from saddlemix.cli.values import assignments, axis, check_fits
from saddlemix.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

    from saddlemix.fits import Simulation
    from saddlemix.model import Model

_FITTED_POINTS = 8


@takes_model
def curve(
    options: ModelOptions,
    alpha: Annotated[str, Option(help="Samples per dimension: 2, or 1,2,4, or START:STOP:COUNT[:log].")] = "0.1:6:60",
    lam: Annotated[str, Option(help="The penalty's strength, likewise, or optimal. 0 and inf are limits.")] = "0.1",
    sweep: Annotated[
        list[str] | None, Option(metavar="NAME=VALUES", help="Vary a parameter, or variance, label_noise and the like.")
    ] = None,
    output: Annotated[Path | None, Option(help="Write the table to a .csv or .json file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw curves to a .png, .pdf or .svg file.")] = None,
    phase_diagram: Annotated[
        Path | None, Option(help="Draw a grid of two quantities in colour to such a file.")
    ] = None,
    show: Annotated[
        list[str] | None, Option(metavar="OBSERVABLE", help="What to draw, such as auc. It joins the table too.")
    ] = None,
    bayes: Annotated[bool, Option("--bayes", help="Add the Bayes-optimal error.")] = False,
    fits: Annotated[int, Option(help=f"Add so many real fits at each of up to {_FITTED_POINTS} points.")] = 0,
    d: Annotated[int, Option("--d", help="The dimension of those fits.")] = 400,
    solver: Annotated[Literal["generated", "general"], Option(help="The general one is a slow check.")] = "generated",
    accuracy: Annotated[float | None, Option(help="The error to reach where a result rests on sampling.")] = None,
    on_failure: Annotated[Literal["raise", "nan"], Option(help="What a point that cannot be solved does.")] = "raise",
) -> None:
    """Print a learning curve, and write or draw it. Several values of several quantities make a grid."""
    import numpy as np

    from saddlemix.solution import OBSERVABLES, observable_of

    out.check_destination("--output", output, out.TABLES)
    out.check_destination("--plot", plot, out.PICTURES)
    out.check_destination("--phase-diagram", phase_diagram, out.PICTURES)
    check_fits(fits)
    swept = {name: axis("--sweep", values) for name, values in assignments("--sweep", sweep).items()}
    *others, lams, alphas = np.ix_(
        *swept.values(), [1] if lam == "optimal" else axis("--lam", lam), axis("--alpha", alpha)
    )
    if swept and (lam == "optimal" or bayes or fits):
        raise InputError("--sweep does not go with --lam optimal, --bayes or --fits.")
    if (swept or lam == "optimal") and (solver != "generated" or accuracy is not None):
        raise InputError("--solver and --accuracy do not go with --sweep or --lam optimal.")
    model = options.model({name: values[0] for name, values in swept.items()})
    floor = sm.bayes_error(model.mixture, alphas) if bayes else None
    if swept:
        solution = model.sweep(dict(zip(swept, others, strict=True)), alphas, lams, on_failure=on_failure)
    elif lam == "optimal":
        solution = model.optimal_lam(alphas, on_failure=on_failure)
    else:
        solution = model.solve(alphas, lams, solver=solver, on_failure=on_failure, accuracy=accuracy)

    frame = solution.to_frame()
    shown = [*swept, "alpha", "lam", *OBSERVABLES, *["accuracy"] * bool(np.any(solution.accuracy > 0))]
    added = {name: observable_of(solution, name) for name in show or ()}
    for name, values in (added if floor is None else added | {"bayes_error": floor}).items():
        frame[name] = np.broadcast_to(values, solution.alpha.shape).ravel()
        shown += [name] * (name not in shown)
    simulation = None
    if fits:
        frame, simulation = _with_fits(frame, model, d, fits)
        shown += ["fit_test_error", "fit_test_error_stderr"]

    held = [
        f"{symbol} = {text}" for symbol, text, values in (("α", alpha, alphas), ("λ", lam, lams)) if values.size == 1
    ]
    title = ", ".join([f"{options.loss[:40]} loss", f"{options.penalty[:40]} penalty", *held])
    pictures: dict[Path, Axes] = {}
    if plot is not None:
        pictures[plot] = axes = solution.plot(*added, ax=out.new_axes())
        if simulation is not None and (measured := [name for name in added if name in OBSERVABLES]) == list(added):
            simulation.plot(*measured, ax=axes)
        if floor is not None:
            line = frame.sort_values(along := "alpha" if alphas.size >= lams.size else "lam").groupby(along).min()
            axes.plot(line.index, line["bayes_error"], "k:", label="Bayes error")
        axes.legend(frameon=False)
    if phase_diagram is not None:
        pictures[phase_diagram] = solution.phase_diagram(*list(added)[:1], ax=out.new_axes())
    for path, axes in pictures.items():
        axes.set_title(title, parse_math=False)
        out.write_picture(axes, path)
    if output is None:
        out.print_table(frame[shown])
    else:
        out.write_table(frame, output)


def _with_fits(frame: "DataFrame", model: "Model", d: int, seeds: int) -> "tuple[DataFrame, Simulation]":
    import numpy as np

    finite = frame[np.isfinite(frame["alpha"] + frame["lam"]) & (frame["lam"] > 0)]
    if finite.empty:
        raise InputError("--fits needs a finite --alpha, and a finite, positive --lam.")
    rows = finite.iloc[np.unique(np.linspace(0, len(finite) - 1, _FITTED_POINTS).round().astype(int))]
    simulation = model.simulate(rows["alpha"].to_numpy(), rows["lam"].to_numpy(), d=d, seeds=seeds, n_jobs=-1)
    measured = simulation.to_frame().drop(columns=["alpha", "lam"]).set_index(rows.index)
    return frame.join(measured.add_prefix("fit_")), simulation
