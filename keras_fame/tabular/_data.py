"""The arguments of `fit`, checked and read into one aligned set of rows."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from keras_fame.tabular._frames import as_frame, durations_in_seconds, has_names
from keras_fame_runtime.internal import (
    Notation,
    check_classes,
    check_columns,
    check_size,
    describe,
    kind_of,
    quoted,
    read_column,
    read_columns,
    to_matrix,
    with_shown_notation,
)


@dataclass(frozen=True)
class Data:
    """Rows to train on.

    Attributes:
        main: The main columns, as `read_columns` returns them.
        named: Whether the caller named the main columns.
        targets: Positions in `classes`, or float64 values; 0 in a row without a label.
        classes: The sorted labels, or `None` for regression.
        has_label: One boolean for each row.
        aux: The auxiliary columns, likewise.
        groups: An integer for each group.
        time: Integers in the order of time.
        notation: How the main columns wrote their numbers and dates.
    """

    main: pd.DataFrame
    named: bool
    targets: np.ndarray
    classes: np.ndarray | None
    has_label: np.ndarray
    aux: pd.DataFrame | None
    groups: np.ndarray | None
    time: np.ndarray | None
    notation: Notation

    def take(self, rows: np.ndarray) -> "Data":
        def part(values: Any) -> Any:
            return None if values is None else values.take(rows, axis=0)

        fields = ("main", "targets", "has_label", "aux", "groups", "time")
        return dataclasses.replace(self, **{name: part(getattr(self, name)) for name in fields})

    def aux_input(self) -> np.ndarray | dict[str, np.ndarray] | None:
        """The auxiliary columns in a form that gives each of them one gate."""
        if self.aux is None:
            return None
        columns = describe(self.aux)
        matrix = to_matrix(self.aux, columns)
        if not any(column.categories for column in columns):
            return matrix
        parts = {}
        for index, column in enumerate(columns):
            values = matrix[:, [index]]
            if column.categories:
                one_hot = values == np.arange(len(column.categories))
                values = np.where(np.isnan(values), values, one_hot)
            parts[f"aux_{index:06}"] = values  # Keras sorts a dict by its keys.
        return parts


def read_data(
    X: Any, y: Any, aux: Any, has_label: Any, groups: Any, time: Any, *, classify: bool
) -> Data:
    """Check and read the arguments of `fit`, and warn about columns that look like mistakes."""
    if y is None:
        raise ValueError("Training requires y to be passed, but the target y is None.")
    notation = with_shown_notation(cells := as_frame(X, "X"), Notation())
    main = read_columns(cells, notation)
    y = as_targets(y if classify else durations_in_seconds(y))
    if classify and y.ndim != 1:
        y = column_or_1d(y, warn=True)
    if aux is not None:
        aux = pd.DataFrame(aux) if isinstance(aux, pd.Series | dict) else aux
        aux = np.reshape(aux, (-1, 1)) if np.ndim(aux) == 1 else aux
        aux = read_columns(as_frame(aux, "aux"), Notation())
    check_consistent_length(main, y)
    by_row = {"aux": aux, "has_label": has_label, "groups": groups, "time": time}
    for name, values in by_row.items():
        if values is not None and len(values) != len(main):
            raise ValueError(
                f"{name} has {len(values)} rows and X has {len(main)}. Give one for each row of X."
            )

    check_size(main)
    if aux is not None:
        check_size(aux)

    has_label = _labelled(y, has_label)
    labels = pd.DataFrame(y[has_label]).infer_objects().to_numpy().reshape(-1, *y.shape[1:])
    classes, values = _classes(labels) if classify else (None, _values(labels))
    targets = np.zeros((len(y), *values.shape[1:]), values.dtype)
    targets[has_label] = values
    groups, time = _codes(groups, "groups"), _codes(time, "time")
    check_columns(main, aux, targets, has_label, classes, named=has_names(X), time=time)
    return Data(main, has_names(X), targets, classes, has_label, aux, groups, time, notation)


def as_targets(y: Any) -> np.ndarray:
    y = y.to_numpy() if isinstance(y, pd.Series | pd.DataFrame) else y
    # A list that mixes text with NaN would otherwise turn the NaN into a class named "nan".
    return np.asarray(y, object if isinstance(y, list) and pd.isna(y).any() else None)


def is_present(y: np.ndarray) -> np.ndarray:
    """Whether each row's whole target is there."""
    return ~pd.isna(y).reshape(len(y), -1).any(axis=1)


def _labelled(y: np.ndarray, has_label: Any) -> np.ndarray:
    present = is_present(y)
    if has_label is not None:
        given = column_or_1d(has_label, input_name="has_label")
        if not np.isin(given, [0, 1]).all():
            raise ValueError("has_label must hold True or False for each row.")
        if (lacking := given.astype(bool) & ~present).any():
            raise ValueError(
                f"y is missing in row {lacking.argmax()}, where has_label is True. "
                "Set has_label to False there."
            )
        present = given.astype(bool)
    if present.sum() < 2:
        raise ValueError(
            f"Training needs at least 2 rows with a target, and found {present.sum()} sample(s)."
        )
    return present


def _classes(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if labels.dtype.kind == "f":
        check_array(labels, ensure_2d=False, input_name="y")
    check_classification_targets(labels)
    classes, indices = np.unique(labels, return_inverse=True)
    check_classes(classes)
    return classes, indices


def _values(labels: np.ndarray) -> np.ndarray:
    values = check_array(labels, dtype="float64", ensure_2d=False, input_name="y")
    if np.abs(values).max() > np.finfo("float32").max:
        raise ValueError("The target has values too large for float32. Rescale it.")
    return values


def _codes(values: Any, role: str) -> np.ndarray | None:
    if values is None:
        return None
    column = pd.Series(values)
    name = role if column.name is None else column.name
    if role == "time" and not pd.api.types.is_any_real_numeric_dtype(column):
        column = read_column(column.rename(name), Notation())
        if kind_of(column) not in ("number", "date"):
            raise ValueError(f"{quoted(name)} must hold dates or numbers to put rows in order.")
    codes = pd.factorize(column, sort=role == "time")[0]
    if (codes < 0).any():
        raise ValueError(
            f"{quoted(name)} is missing in row {column.index[codes.argmin()]}. "
            "Every row needs one to be placed in training or validation."
        )
    return codes
