"""The decimal mark and the order of dates that a table's columns show together."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from keras_fame_runtime._reading.dates import has_year_last, shown_order
from keras_fame_runtime._reading.kinds import Kind
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._reading.numbers import is_number, mark_for
from keras_fame_runtime._reading.text import MISSING_WORDS, TEXT, matches

_ROWS = 200


def with_shown_notation(
    cells: pd.DataFrame, notation: Notation, kinds: Mapping[str, Kind] | None = None
) -> Notation:
    """Fill in what is not known yet. Only number columns vote on the mark, and dates on theirs."""
    kinds = kinds or {}
    voters = [
        name
        for name, dtype in cells.dtypes.items()
        if pd.api.types.is_string_dtype(dtype) and kinds.get(name) in (None, "number", "date")
    ]
    if not voters or cells.empty:
        return notation
    sample = cells.iloc[:: max(1, len(cells) // _ROWS)][voters]
    texts = _texts(sample.to_numpy(object).ravel())

    def by_column(found: pd.Series) -> np.ndarray:
        return found.to_numpy().reshape(sample.shape).sum(axis=0)

    half = by_column(~texts.str.lower().isin(["", *MISSING_WORDS, *notation.missing])) / 2
    if not notation.decimal:
        points, commas = is_number(texts, "."), is_number(texts, ",")
        votes = (by_column(points | commas) > half) & (by_column(_are_ticks(texts)) < 2 * half)
        lead = (by_column(points) - by_column(commas))[votes].sum()
        notation = dataclasses.replace(notation, decimal=mark_for(lead))
    if not notation.dates:
        dated = sample.columns[by_column(has_year_last(texts)) > half]
        orders = {shown_order(_texts(cells[name].unique())) for name in dated} - {None}
        if orders:
            order = orders.pop() if len(orders) == 1 else None
            notation = dataclasses.replace(notation, usual_dates=order)
    return notation


def _texts(cells: Iterable[object]) -> pd.Series:
    return pd.Series([cell.strip() if isinstance(cell, str) else "" for cell in cells], dtype=TEXT)


def _are_ticks(texts: pd.Series) -> pd.Series:
    """Whether each may list the boxes that were ticked, as `3`, `1,3` and `2,4,5` do."""
    rising = "".join(f"(?:{digit},)?" for digit in range(1, 10))
    return matches(texts + ",", rising)
