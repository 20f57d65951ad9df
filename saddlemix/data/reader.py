"""Read features and labels from a CSV, TSV, Parquet or NPZ file."""

import csv
import warnings
from collections.abc import Sequence
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from numpy.lib.npyio import NpzFile

from saddlemix.errors import InputError, unknown_name

_DELIMITERS = ",;\t|"
_TITLE_LINES = 20  # that may stand above the header
_MOST_LISTED = 20
_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "?"]


def read_data(path: Path, label: str, drop: Sequence[str], decimal: str) -> tuple[pd.DataFrame, pd.Series[Any]]:
    """The features and the labels. Their index is the line in a text file, and the row from 0 in any other."""
    try:
        frame = _table(path, label, decimal)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it in that encoding.") from None
    except (OSError, EOFError, ValueError, BadZipFile, csv.Error, pd.errors.ParserWarning) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or str(error).strip()}") from None
    names = list(frame.columns)
    if frame.columns.has_duplicates:
        raise InputError(f"{path} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    labels = frame[_column("--label", label, names)]
    features = frame.drop(columns=[labels.name, *(_column("--drop", name, names) for name in drop)])
    if decimal == ",":
        for name in features.select_dtypes(exclude=["number", "bool"]):
            features[name] = _with_decimal_points(features[name])
    return features, labels


def _with_decimal_points(column: pd.Series[Any]) -> pd.Series[Any]:
    """One odd cell makes pandas leave a column as text, in which a point would later pass for the decimal mark."""
    text = column.astype("string")
    if (dotted := text[text.str.fullmatch(r"\s*[-+]?[\d.]*\.[\d,]+([eE][-+]?\d+)?\s*", na=False)]).size:
        raise InputError(
            f"Column {column.name!r} holds {dotted.iloc[0]!r} in {column.index.name or 'row'} {dotted.index[0]}, "
            "but the decimal mark is a comma. Write no marks between thousands, or leave out --decimal."
        )
    return text.str.replace(r"(?<=\d),(?=\d)", ".", regex=True)


def _table(path: Path, label: str, decimal: str) -> pd.DataFrame:
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv", ".txt", ".tab"):
        return _text_table(path, label, decimal)
    if suffix in (".parquet", ".pq"):
        frame = pd.read_parquet(path)
        return frame.reset_index(drop=label not in frame.index.names).rename(columns=str)
    if suffix == ".npz":
        return _array_table(path, label)
    raise InputError(f"The data file must end in .csv, .tsv, .parquet or .npz, and {path.name!r} does not.")


def _column(option: str, name: str, names: list[str]) -> str:
    matches = [known for known in names if _folded(known) == _folded(name)]
    if name in names or len(matches) == 1:
        return name if name in names else matches[0]
    likely = get_close_matches(name, names, n=3)
    shown = names if len(names) <= _MOST_LISTED else [*likely, *names[:5], "…", *names[-5:]]
    raise unknown_name(f"column in {option}:", name, (known[:40] for known in shown))


def _folded(name: str) -> str:
    return name.strip().casefold()


def _text_table(path: Path, label: str, decimal: str) -> pd.DataFrame:
    skipped, delimiter, names = _header(path, label)
    target = names.index(_column("--label", label, names))
    missing: Any = {number: [""] if number == target else _MISSING for number in range(len(names))}
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):  # it would drop extra fields
        frame = pd.read_csv(
            path,
            sep=delimiter,
            decimal=decimal,
            skiprows=skipped,
            header=0,
            names=range(len(names)),
            index_col=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            dtype={target: str},
            keep_default_na=False,  # "None" and "NA" may well be classes
            na_values=missing,
            low_memory=False,
        )
    frame.index = pd.RangeIndex(skipped + 2, skipped + 2 + len(frame), name="line")
    frame[target] = frame[target].str.strip().str.normalize("NFC").replace("", None)
    frame = frame.dropna(how="all").infer_objects()
    frame[target] = _labels(frame[target])
    # Without a name, a first column is the index that pandas and R write, and an empty one is a stray delimiter.
    kept = [n for n, name in enumerate(names) if name or not (frame[n].isna().all() or _is_index(n, frame[n]))]
    return frame[kept].set_axis([names[n] or f"number {n + 1}" for n in kept], axis="columns")


def _is_index(number: int, column: pd.Series[Any]) -> bool:
    return number == 0 and column.is_unique and not pd.api.types.is_float_dtype(column.convert_dtypes())


def _header(path: Path, label: str) -> tuple[int, str, list[str]]:
    """The number of lines above the first that names the label, its delimiter, and its names."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(file, _TITLE_LINES))
    readings = [
        (number, delimiter, [name.strip() for name in fields])
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
        for fields in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    if not any(any(names) for *_, names in readings):
        raise InputError(f"{path} is empty.")
    # The header is as wide as the table. If no line names the label, the error lists the names in the widest.
    widths = [sum(map(bool, names)) for *_, names in readings]
    named = (r for r, width in zip(readings, widths, strict=True) if width > 1 and _folded(label) in map(_folded, r[2]))
    return next(named, readings[int(np.argmax(widths))])


def _labels(column: pd.Series[Any]) -> pd.Series[Any]:
    """Numbers if all are, so that 1 and 1.0 are one class. Spellings that differ in case alone are refused."""
    numbers = pd.to_numeric(column, errors="coerce")
    if (numbers.notna() | column.isna() | column.isin(_MISSING)).all() and numbers.nunique() > 1:
        return numbers.convert_dtypes()
    distinct = column.dropna().drop_duplicates()
    if (twins := distinct[distinct.str.casefold().duplicated()]).size and (twins.str.len() > 1).all():
        raise InputError(
            f"The label {twins.iloc[0]!r} in line {twins.index[0]} differs from another in letter case alone. "
            "Spell each class in one way."
        )
    return column


def _array_table(path: Path, label: str) -> pd.DataFrame:
    """Each array is a column, or a block of them."""
    with path.open("rb") as file, NpzFile(file) as archive:
        _column("--label", label, list(archive))
        arrays = dict(archive)
    if len({array.shape[:1] for array in arrays.values()}) > 1 or not all(a.ndim for a in arrays.values()):
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"The arrays in {path} must have one row for each sample, but their shapes are {shapes}.")
    blocks = [pd.DataFrame(array.reshape(len(array), -1)) for array in arrays.values()]
    named = (
        block.set_axis([name] if block.shape[1] == 1 else [f"{name}[{n}]" for n in block], axis="columns")
        for name, block in zip(arrays, blocks, strict=True)
    )
    return pd.concat(named, axis="columns")
