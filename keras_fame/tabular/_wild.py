"""Keeping a few wild numbers, such as a 9999 among values near 50, from moving a model."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from keras_fame_runtime.internal import are_wild, as_floats, is_identifier, kind_of

_MOST_ROWS_LOST = 0.05
_LEAST_EXPLAINED = 3


def without_wild_values(
    main: pd.DataFrame, aux: pd.DataFrame | None, targets: np.ndarray, has_label: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame | None, np.ndarray]:
    """Blank the wild cells, and say which rows to leave out.

    A row goes if its target is wild. It also goes for a wild main value, without which its target
    would look wrong, unless there are so many columns that too many rows have one.
    """
    outputs = list(np.where(has_label, targets.reshape(len(targets), -1).T, np.nan))
    main, lost = _blanked(main, outputs)
    lost &= lost.mean() <= _MOST_ROWS_LOST
    if targets.dtype.kind == "f":
        for output in outputs:
            columns = (_as_numbers(values) for _, values in main.items() if _can_explain(values))
            lost |= _unexplained(output, (np.where(has_label, c, np.nan) for c in columns))
    return main, None if aux is None else _blanked(aux, outputs)[0], lost


def _blanked(table: pd.DataFrame, outputs: list[np.ndarray]) -> tuple[pd.DataFrame, np.ndarray]:
    table, rows = table.copy(deep=False), np.zeros(len(table), bool)
    for name, values in list(table.items()):
        is_number = kind_of(values) in ("number", "date") and not is_identifier(values)
        if is_number and (wild := _unexplained(as_floats(values), outputs)).any():
            table[name], rows = values.mask(wild), rows | wild
    return table, rows


def _unexplained(values: np.ndarray, others: Iterable[np.ndarray]) -> np.ndarray:
    """The wild values, or none if their rows stand together in another column: a rare regime."""
    wild = are_wild(values)
    if len(np.unique(values[wild])) < _LEAST_EXPLAINED:  # One value, repeated, is a code.
        return wild
    for other in others:
        theirs = other[wild & ~np.isnan(other)]
        if len(theirs) >= _LEAST_EXPLAINED:
            alike = (other >= theirs.min()) & (other <= theirs.max())
            if alike.sum() <= 2 * len(theirs):
                return np.zeros_like(wild)
    return wild


def _can_explain(values: pd.Series) -> bool:
    """A fault fills consecutive rows too, so their dates and numbers show nothing."""
    return kind_of(values) not in ("date", "time") and not is_identifier(values)


def _as_numbers(values: pd.Series) -> np.ndarray:
    return values.cat.codes.to_numpy(float) if kind_of(values) == "category" else as_floats(values)
