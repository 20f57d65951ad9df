"""Users' features and labels, checked at the door."""

import logging
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.types import is_complex_dtype, is_numeric_dtype

from saddlemix.arrays import Array, Indices
from saddlemix.errors import InputError

MAX_CLASSES = 100
_LEAST_COUNTED = 20  # rows, from which a column that always rises is no accident
_LARGEST = 1e100  # squares and their sums must not overflow


@dataclass(frozen=True, eq=False)
class Dataset:
    features: Array  # (rows, d)
    classes: NDArray[Any]  # the distinct labels, sorted
    class_index: Indices  # each row's place in `classes`


def dataset(X: Any, y: Any) -> Dataset:
    """Messages name a row by a data frame's index, under that index's name if it has one."""
    if hasattr(X, "toarray"):
        raise InputError("X is sparse, and its covariances are not. Pass X.toarray().")
    try:
        frame = pd.DataFrame(X, copy=False)
        labels: Any = y if isinstance(y, pd.Series) else pd.DataFrame(y).squeeze(axis="columns")
    except TypeError, ValueError:
        raise InputError("X must be a table with a row for each sample, and y a list of their labels.") from None
    if frame.empty:
        raise InputError(f"The data have {len(frame)} rows and {frame.shape[1]} features. They need some of each.")
    if labels.shape != (len(frame),):
        raise InputError(f"y must hold one label for each of the {len(frame)} rows of X, but has shape {labels.shape}.")
    data = Dataset(_features(frame), *_classes(labels.set_axis(frame.index)))
    _warn_of_identifiers(data.features, frame.columns.tolist())
    return data


def _warn_of_identifiers(features: Array, names: list[Any]) -> None:
    for number in np.flatnonzero((features[1:] > features[:-1]).all(axis=0)):
        if len(features) >= _LEAST_COUNTED and not (features[:, number] % 1).any():
            logging.getLogger("saddlemix").warning(
                f"Column {names[number]!r} counts up from row to row like an identifier, but is taken as a feature. "
                "If the rows are sorted by class, it gives the labels away. Leave it out (--drop)."
            )


def _place(index: pd.Index[Any], position: Any) -> str:
    return f"{index.name or 'row'} {index[position]}"


def _features(frame: pd.DataFrame) -> Array:
    other_types = [kind for kind in set(frame.dtypes) if is_complex_dtype(kind) or not is_numeric_dtype(kind)]
    if other_types:
        frame = frame.copy(deep=False)
        for number in np.flatnonzero(frame.dtypes.isin(other_types)).tolist():
            frame.isetitem(number, _numbers(frame.iloc[:, number]))
    features = np.ascontiguousarray(frame.to_numpy(dtype=float, na_value=np.nan))
    if (unusable := ~(np.abs(features) < _LARGEST)).any():
        row, number = divmod(int(unusable.argmax()), features.shape[1])
        fault = "a missing value" if np.isnan(features[row, number]) else f"the value {features[row, number]:g}"
        raise InputError(
            f"Column {frame.columns.tolist()[number]!r} has {fault} in {_place(frame.index, row)}. "
            f"Fill in or remove every missing or infinite value ({np.count_nonzero(unusable):,} in all)."
        )
    return features


def _numbers(column: pd.Series[Any]) -> Array:
    text = column.astype(str)
    numbers = pd.to_numeric(text, errors="coerce")
    if (words := np.flatnonzero(numbers.isna() & column.notna() & (text.str.strip() != ""))).size:
        example, cure = text.iloc[words[0]][:40], "Encode it as numbers, or leave it out (--drop)."
        if re.fullmatch(r"\s*[-+]?\d+[.,][\d.,]+\s*", example):
            cure = "Name the decimal mark (--decimal), and write no marks between thousands."
        raise InputError(
            f"Column {column.name!r} holds text, such as {example!r} in {_place(column.index, words[0])}. {cure}"
        )
    return numbers.to_numpy(dtype=float, na_value=np.nan)


def _classes(labels: pd.Series[Any]) -> tuple[NDArray[Any], Indices]:
    what = f"The label column {labels.name!r}" if isinstance(labels.name, str) else "y"
    if (missing := np.flatnonzero(labels.isna())).size:
        raise InputError(f"{what} has a missing value in {_place(labels.index, missing[0])}. Remove such rows.")
    try:
        class_index, distinct = pd.factorize(labels.astype(object), sort=True)
    except TypeError:  # labels that have no order, or no hash
        class_index, distinct = pd.factorize(labels.astype(str), sort=True)
    classes, sizes = np.asarray(distinct.infer_objects()), np.bincount(class_index)
    if len(classes) < 2:
        raise InputError(f"{what} holds one class only, {classes.tolist()[0]!r}. A classifier needs at least two.")
    if len(classes) > min(MAX_CLASSES, max(len(labels) / 2, 10)):
        raise InputError(
            f"{what} has {len(classes):,} different values in {len(labels):,} rows, so it seems to hold no classes. "
            f"Give the right labels, in at most {MAX_CLASSES} classes."
        )
    if sizes.min() < 2:
        row = np.flatnonzero(sizes[class_index] < 2)[0]
        raise InputError(
            f"Class {classes.tolist()[class_index[row]]!r} has one sample only, in {_place(labels.index, row)}. "
            "Remove it, or merge it with another class."
        )
    return classes, class_index
