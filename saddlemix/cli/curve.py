"""`saddlemix curve`."""

from collections.abc import Mapping
from dataclasses import replace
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

    from saddlemix.arrays import Array
    from saddlemix.model import Model
    from saddlemix.solution import Solution
    from saddlemix.witnesses.fits import Simulation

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
        list[str] | None,
        Option(metavar="NAME", help="What to add to the table and to draw, such as auc, m, Q or V. Repeatable."),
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
    from pandas import DataFrame

    from saddlemix.results.columns import columns_of
    from saddlemix.results.results import OBSERVABLES

    out.check_destination("--output", output, out.TABLES)
    out.check_destination("--plot", plot, out.PICTURES)
    out.check_destination("--phase-diagram", phase_diagram, out.PICTURES)
    if plot is not None and plot == phase_diagram:
        raise InputError("--plot and --phase-diagram need a file each.")
    check_fits(fits)
    show = show or []
    swept = {name: axis("--sweep", values) for name, values in assignments("--sweep", sweep).items()}
    *others, lams, alphas = np.ix_(
        *swept.values(), [1] if lam == "optimal" else axis("--lam", lam), axis("--alpha", alpha)
    )
    if swept and (lam == "optimal" or bayes or fits):
        raise InputError("--sweep does not go with --lam optimal, --bayes or --fits.")
    if (swept or lam == "optimal") and (solver != "generated" or accuracy is not None):
        raise InputError("--solver and --accuracy do not go with --sweep or --lam optimal.")
    if fits and not (np.isfinite(alphas).any() and (np.isfinite(lams) & (lams > 0)).any()):
        raise InputError("--fits needs a finite --alpha, and a finite, positive --lam.")
    model = options.model({name: values[0] for name, values in swept.items()})
    grid = dict(zip(swept, others, strict=True))
    _check_requests(model, alphas, lams, grid, show, curves=plot is not None, colours=phase_diagram is not None)
    floor = sm.bayes_error(model.mixture, alphas) if bayes else None
    if swept:
        solution = model.sweep(grid, alphas, lams, on_failure=on_failure)
    elif lam == "optimal":
        solution = model.optimal_lam(alphas, on_failure=on_failure)
    else:
        solution = model.solve(alphas, lams, solver=solver, on_failure=on_failure, accuracy=accuracy)

    frame = solution.to_frame()
    shown = [*swept, "alpha", "lam", *OBSERVABLES, *["accuracy"] * bool(np.any(solution.accuracy > 0))]
    simulation = None
    try:
        added = {entry: column for name in show for entry, column in columns_of(solution, name).items()}
        if floor is not None:
            added["bayes_error"] = np.broadcast_to(floor, solution.alpha.shape).ravel()
        frame = frame.join(DataFrame({name: column for name, column in added.items() if name not in frame}))
        shown += [name for name in added if name not in shown]
        if fits:
            frame, simulation = _with_fits(frame, model, d, fits)
            shown += ["fit_test_error", "fit_test_error_stderr"]
    finally:  # what is solved is kept, whatever fails after it
        if output is None:
            out.print_table(frame[shown])
        else:
            out.write_table(frame, output)

    held = [
        f"{symbol} = {text}" for symbol, text, values in (("α", alpha, alphas), ("λ", lam, lams)) if values.size == 1
    ]
    title = ", ".join([f"{options.loss[:40]} loss", f"{options.penalty[:40]} penalty", *held])
    if plot is not None:
        out.write_picture(_curves(solution, show, simulation, frame), title, plot)
    if phase_diagram is not None:
        out.write_picture(solution.phase_diagram(*show[:1], ax=out.new_axes()), title, phase_diagram)


def _check_requests(
    model: Model,
    alpha: Array,
    lam: Array,
    swept: Mapping[str, Array],
    show: list[str],
    *,
    curves: bool,
    colours: bool,
) -> None:
    """Refuse what could not be shown before the work, by asking it of a made-up solution with W = 0."""
    import numpy as np

    from saddlemix.results.columns import ORDER_PARAMETERS, columns_of
    from saddlemix.results.results import OBSERVABLES
    from saddlemix.solution import Solution

    one_point = Solution.blank(model.problem, np.ones(1), np.ones(1))
    one_point.fill(np.arange(1), dict.fromkeys((*OBSERVABLES, *ORDER_PARAMETERS), np.zeros(())))
    for name in show:
        columns_of(one_point, name)
    if curves or colours:
        from saddlemix.results import plots

        alpha, lam, *others = np.broadcast_arrays(alpha, lam, *swept.values())
        layout = replace(one_point, alpha=alpha, lam=lam, swept=dict(zip(swept, others, strict=True)))
        if curves:
            plots.curve_axes(layout.quantities)
        if colours:
            plots.grid_axes(layout.quantities)
            plots.single_column(one_point, show[0] if show else "test_error")


def _curves(solution: Solution, show: list[str], simulation: Simulation | None, frame: DataFrame) -> Axes:
    from saddlemix.results.plot_scales import show_limits
    from saddlemix.results.plots import curve_axes
    from saddlemix.results.results import OBSERVABLES

    axes = solution.plot(*show, ax=out.new_axes())
    if simulation is not None and all(name in OBSERVABLES for name in show):
        simulation.plot(*show, ax=axes)
    if "bayes_error" in frame:
        (along, _), _ = curve_axes(solution.quantities)
        line = frame.groupby(along)["bayes_error"].min()
        axes.plot(line.index, line, "k:", label="Bayes error")
        show_limits(axes)
    axes.legend(frameon=False)
    return axes


def _with_fits(frame: DataFrame, model: Model, d: int, seeds: int) -> tuple[DataFrame, Simulation]:
    import numpy as np

    finite = frame[np.isfinite(frame["alpha"] + frame["lam"]) & (frame["lam"] > 0)]
    if finite.empty:
        raise InputError("--fits needs a finite --alpha, and a finite, positive --lam.")
    rows = finite.iloc[np.unique(np.linspace(0, len(finite) - 1, _FITTED_POINTS).round().astype(int))]
    simulation = model.simulate(rows["alpha"].to_numpy(), rows["lam"].to_numpy(), d=d, seeds=seeds, n_jobs=-1)
    measured = simulation.to_frame().drop(columns=["alpha", "lam"]).set_index(rows.index)
    return frame.join(measured.add_prefix("fit_")), simulation
