"""`saddlemix forecast`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from saddlemix.cli import output as out
from saddlemix.cli.values import axis
from saddlemix.errors import InputError


def forecast(
    data: Annotated[Path, Argument(help="A .csv, .tsv, .parquet or .npz file, with a row for each sample.")],
    label: Annotated[str, Option(help="The column that holds the classes. All others are features.")],
    drop: Annotated[list[str] | None, Option(metavar="COLUMN", help="Leave out a column. Repeatable.")] = None,
    samples: Annotated[str | None, Option(help="Training sizes: 100,1000, or START:STOP:COUNT[:log].")] = None,
    lam: Annotated[float | None, Option(help="A fixed ridge.  [default: the best at each size]")] = None,
    c: Annotated[float | None, Option("--C", help="A fixed ridge, as 1/alpha of LogisticRegression.")] = None,
    standardise: Annotated[bool, Option("--standardise", help="Give each feature the variance 1 first.")] = False,
    clusters: Annotated[str, Option(metavar="auto|N", help="Clusters a class. A number takes plain moments.")] = "auto",
    fits: Annotated[int, Option(help="Real fits at each size that the data allow.")] = 10,
    decimal: Annotated[Literal[".", ","], Option(help="The decimal mark in a text file.")] = ".",
    output: Annotated[Path | None, Option(help="Also write the table to a .csv or .json file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the curve to a .png, .pdf or .svg file.")] = None,
    jobs: Annotated[int | None, Option(help="Worker processes.  [default: all that fit, for long work]")] = None,
) -> None:
    """Forecast how logistic regression learns your own data. Each size gets its test error and its best ridge."""
    from saddlemix import forecasting
    from saddlemix.data.reader import read_data
    from saddlemix.forecasting.cost import useful_workers

    out.check_destination("--output", output, out.TABLES)
    out.check_destination("--plot", plot, out.PICTURES)
    if output is not None and output.resolve() == data.resolve():
        raise InputError("--output would overwrite the data. Give another file.")
    sizes = None if samples is None else axis("--samples", samples)
    X, y = read_data(data, label, drop or (), decimal)
    found = forecasting.forecast(
        X,
        y,
        samples=sizes,
        lam=lam,
        C=c,
        clusters=int(clusters) if clusters.isdecimal() else clusters,
        standardise=standardise,
        fits=fits,
        n_jobs=useful_workers(max(X.shape[1], 1), len(set(y.astype(str)))) if jobs is None else jobs,
    )
    mixture = found.mixture
    print(
        f"Logistic regression on {found.rows:,} samples of {found.d:,} {'standardised ' * standardise}features, "
        f"as {len(mixture.weights)} Gaussians in {len(mixture.classes)} classes.\n\n{found!r}"
    )
    if output is not None:
        out.write_table(found.to_frame(), output)
    if plot is not None:
        ridge = "the best C at each size" if lam is None and c is None else f"C = {found.C[0]:.3g}"
        out.write_picture(found.plot(out.new_axes()), f"{data.name[:40]}: logistic regression, {ridge}", plot)
