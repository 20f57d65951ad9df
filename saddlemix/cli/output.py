"""Where a command's results go: the terminal, a table file, a picture."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from saddlemix.errors import InputError
from saddlemix.system.files import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

TABLES = (".csv", ".json")
PICTURES = (".png", ".pdf", ".svg", ".jpg")


def check_destination(option: str, path: Path | None, suffixes: Collection[str]) -> None:
    """Refuse a file that could not be written, before the work and not after it."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{option} must end in {' or '.join(suffixes)}, and {path.name!r} does not.")
    if not path.parent.is_dir():
        raise InputError(f"{option} lies in the folder {path.parent}, which does not exist.")
    if path.is_dir():
        raise InputError(f"{option} must be a file, and {path} is a folder.")


def print_table(frame: DataFrame) -> None:
    print(frame.to_string(index=False, float_format="{:.6g}".format))


def write_table(frame: DataFrame, path: Path) -> None:
    with replacing(path) as draft:
        if path.suffix.lower() == ".csv":
            frame.to_csv(draft, index=False)
        else:  # JSON has no infinity, and null would read as a failure
            spelled = frame.replace({float("inf"): "inf", float("-inf"): "-inf"})
            spelled.to_json(draft, orient="records", indent=1, double_precision=15)


def new_axes() -> Axes:
    """Axes that need no screen."""
    from matplotlib.figure import Figure

    return Figure(figsize=(6.4, 4.4), layout="constrained").add_subplot()


def write_picture(axes: Axes, title: str, path: Path) -> None:
    axes.set_title(title, parse_math=False)
    figure = axes.get_figure(root=True)
    assert figure is not None
    with replacing(path) as draft:
        figure.savefig(draft, dpi=150)
