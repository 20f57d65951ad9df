"""`saddlemix curve`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from saddlemix.cli import output as out
from saddlemix.cli.options import ModelOptions, takes_model
from saddlemix.cli.values import axis
from saddlemix.errors import InputError

_SHOWN = ["alpha", "lam", "test_error", "train_error", "train_loss", "free_energy", "nonzero_fraction"]
_FITTED_POINTS = 8


@takes_model
def curve(
    options: ModelOptions,
    alpha: Annotated[str, Option(help="Samples per dimension: 2, or 1,2,4, or START:STOP:COUNT[:log].")] = "0.1:6:60",
    lam: Annotated[
        str, Option(help="The penalty's strength, in the same forms, or optimal. 0 and inf are limits.")
    ] = "0.1",
    output: Annotated[Path | None, Option(help="Write the table to a .csv or .json file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the curve to a .png, .pdf or .svg file.")] = None,
    show: Annotated[list[str] | None, Option(metavar="OBSERVABLE", help="What to draw.  [default: the errors]")] = None,
    bayes: Annotated[bool, Option("--bayes", help="Add the Bayes-optimal error.")] = False,
    fits: Annotated[int, Option(help=f"Add so many real fits at each of up to {_FITTED_POINTS} points.")] = 0,
    d: Annotated[int, Option("--d", help="The dimension of those fits.")] = 400,
    solver: Annotated[Literal["generated", "general"], Option()] = "generated",
    on_failure: Annotated[Literal["raise", "nan"], Option(help="What a point that cannot be solved does.")] = "raise",
) -> None:
    """Print a learning curve, and write or draw it."""
    import numpy as np

    from saddlemix.bayes import bayes_error

    out.check_destination("--output", output, out.TABLES)
    out.check_destination("--plot", plot, out.PICTURES)
    alphas, lams = np.array(axis("--alpha", alpha)), np.array([np.nan] if lam == "optimal" else axis("--lam", lam))
    model = options.model()
    floor = bayes_error(model.mixture, alphas) if bayes else None
    if lam != "optimal":
        solution = model.solve(alphas, lams[:, None], solver=solver, on_failure=on_failure)
    elif solver == "generated":
        solution = model.optimal_lam(alphas, on_failure=on_failure)
    else:
        raise InputError("--lam optimal needs the generated solver.")
    frame, shown = solution.to_frame(), list(_SHOWN)
    if floor is not None:
        frame["bayes_error"] = np.broadcast_to(floor, solution.alpha.shape).ravel()
        shown.append("bayes_error")
    axes = None if plot is None else solution.plot(*show or (), ax=out.new_axes())
    if fits:
        finite = frame[np.isfinite(frame["alpha"] + frame["lam"]) & (frame["lam"] > 0)]
        if finite.empty:
            raise InputError("--fits needs a finite --alpha, and a finite, positive --lam.")
        rows = finite.iloc[np.unique(np.linspace(0, len(finite) - 1, _FITTED_POINTS).round().astype(int))]
        simulation = model.simulate(rows["alpha"].to_numpy(), rows["lam"].to_numpy(), d=d, seeds=fits, n_jobs=-1)
        frame = frame.join(
            simulation.to_frame().drop(columns=["alpha", "lam"]).set_index(rows.index).add_prefix("fit_")
        )
        shown += ["fit_test_error", "fit_test_error_stderr"]
        if axes is not None:
            simulation.plot(*show or (), ax=axes)

    if axes is not None and plot is not None:
        if floor is not None:
            along = alphas if len(alphas) >= len(lams) else lams
            values = floor if along is alphas else np.full(len(lams), np.min(floor))
            axes.plot(np.sort(along), np.asarray(values)[np.argsort(along)], "k:", label="Bayes error")
        held = f", λ = {lam}" if len(lams) == 1 else f", α = {alphas[0]:g}" if len(alphas) == 1 else ""
        axes.set_title(f"{options.loss[:40]} loss, {options.penalty[:40]} penalty{held}", parse_math=False)
        axes.legend(frameon=False)
        out.write_picture(axes, plot)
    if output is None:
        out.print_table(frame[shown])
    else:
        out.write_table(frame, output)
