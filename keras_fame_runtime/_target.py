"""Whether a table's target holds classes or numbers, and those."""

import dataclasses

import pandas as pd

from keras_fame_runtime._messages import Remedy, TableError, first_cell, quoted, warn
from keras_fame_runtime._reading.cells import as_floats, kind_of, read_column
from keras_fame_runtime._reading.clocks import is_duration
from keras_fame_runtime._reading.kinds import Kind
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._reading.numbers import lead_of_points, mark_for
from keras_fame_runtime._reading.text import MISSING_WORDS, TEXT, matches

_FEW_VALUES = 10
_ENOUGH_ROWS, _NEARLY_ALL = 20, 0.95


def read_target(
    cells: pd.Series, notation: Notation, kind: Kind | None, task: str | None
) -> tuple[pd.Series, bool]:
    """The target, and whether it holds classes. Without a `task`, its values decide."""
    wants_classes = task == "classification"
    if wants_classes:  # Labels keep their text, so the mark only has to fit them.
        mark = mark_for(lead_of_points(_as_written(cells, notation).dropna()))
        notation = dataclasses.replace(notation, decimal=mark or notation.decimal or ".")
    values = read_column(cells, notation, "number" if task == "regression" else kind, wants_classes)

    if kind_of(values) == "date" and not wants_classes:
        raise ValueError(
            f"The target {quoted(cells.name)} holds dates. Predict a duration instead."
        )
    if kind_of(values) in ("number", "time") and not wants_classes:
        numbers = pd.Series(as_floats(values), values.index, name=values.name)
        first = _as_written(cells[numbers.notna()].head(1), notation)
        if kind_of(values) == "time" or cells.dtype.kind == "m" or is_duration(first).any():
            warn(f"{first_cell(cells[numbers.notna()])} is read, and predicted, in seconds.")
            return numbers, False
        if task or not _are_few_and_whole(numbers.dropna()):
            return numbers, False

    texts = _as_written(cells, notation).where(values.notna())
    if (
        kind_of(values) == "number"
        and matches(texts.dropna(), r"(?:0|-?[1-9]\d{0,14})(?:[.,]0)?").all()
    ):
        # As objects, whole numbers stay integers beside the gaps, and sort as numbers.
        return texts.str.replace("[.,].*", "", regex=True).astype("Int64").astype(object), True
    if kind_of(values) == "boolean":  # Keep the file's spelling, but only one for each value.
        texts = texts.groupby(values).transform("first")
    elif kind_of(values) == "category" and _hardly_repeats(values.dropna()):
        raise TableError(
            f"The target {quoted(cells.name)} is text that hardly repeats, so it is neither "
            "classes nor numbers.",
            Remedy.TARGET,
        )
    for label in texts.dropna().unique():
        if label.lower() in (*MISSING_WORDS, "?"):
            warn(f"The target {quoted(cells.name)} has a class {quoted(label)}.", Remedy.NO_LABEL)
    if kind_of(values) == "number":
        _warn_about_equal_values(texts.dropna().drop_duplicates(), values)
    return texts.astype(object), True


def _as_written(cells: pd.Series, notation: Notation) -> pd.Series:
    return read_column(cells, notation, "category").astype(object).astype(TEXT)


def _hardly_repeats(labels: pd.Series) -> bool:
    return len(labels) >= _ENOUGH_ROWS and labels.nunique() >= _NEARLY_ALL * len(labels)


def _are_few_and_whole(numbers: pd.Series) -> bool:
    is_whole = not (numbers % 1).any() and numbers.abs().max() < 2**63
    return bool(is_whole and numbers.nunique() <= min(_FEW_VALUES, len(numbers) / 2))


def _warn_about_equal_values(labels: pd.Series, values: pd.Series) -> None:
    """`1` beside `01` is more likely a slip than `1.1` beside `1.10`."""
    values = values[labels.index]
    if (again := values.duplicated() & (values % 1 == 0) & (values.abs() < 2**53)).any():
        other = labels[values == values[again].iloc[0]].iloc[0]
        warn(f"{first_cell(labels[again])} and {quoted(other)} are two classes.")
