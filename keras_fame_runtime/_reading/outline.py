"""A table's numbers and labels, read leniently, before it is known which rows are data."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pandas.api import types

from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._reading.numbers import (
    is_number,
    lead_of_points,
    mark_for,
    plain_numbers,
    read_numbers,
)
from keras_fame_runtime._reading.text import MISSING_WORDS, TEXT, as_text, matches

_CELLS = 1_000_000
_LEAST_COLUMNS = 6
_MOST_COLUMNS = 60
_LABEL_COLUMNS = 3
_FEW_ROWS = 8


@dataclass(frozen=True)
class Outline:
    """What tells a summary row from the others.

    Attributes:
        values: The first columns that are mostly numbers, `[rows, columns]`, with NaN for text.
        units: The place of each value's last digit, such as 0.1 for 12.5.
        shares: The share of the other rows that hold the same value.
        labels: For each column that mostly repeats itself, a code for each row's text in it.
            -1 is a text that a model knows as a category, or a number among numbers.
        has_names: Whether a column gives most rows a text of their own.
    """

    values: np.ndarray
    units: np.ndarray
    shares: np.ndarray
    labels: list[np.ndarray]
    has_names: bool

    @classmethod
    def of(cls, cells: pd.DataFrame, decimal: str | None, known: Collection[str]) -> Self:
        wanted = np.clip(_CELLS // len(cells), _LEAST_COLUMNS, _MOST_COLUMNS)
        columns: list[np.ndarray] = []
        labels, has_names, text_columns = [], False, 0
        for _, column in cells.items():
            if len(columns) == wanted:
                break
            if (numbers := _plain(column, decimal)) is not None:
                columns.append(numbers)
                continue
            codes, texts = _distinct(column)
            meant = ~texts.str.lower().isin(["", *MISSING_WORDS]).to_numpy()
            numeric = is_number(texts).to_numpy()
            if numeric[codes].sum() > meant[codes].sum() / 2:
                mark = decimal or mark_for(lead_of_points(texts)) or "."
                columns.append(read_numbers(texts, Notation(mark)).to_numpy()[codes])
                labels.append(np.where((numeric | ~meant)[codes], -1, codes))
            elif text_columns < _LABEL_COLUMNS and meant.any():
                text_columns += 1
                shapes = np.arange(len(texts))
                if len(texts) > len(codes) / 4 + _FEW_ROWS / 2:  # Then S1 and S2 count as one.
                    shapes = pd.factorize(texts.str.replace("[0-9]+", "0", regex=True))[0]
                label = np.where(texts.isin(list(known)), -1, shapes)[codes]
                if len(codes) >= _FEW_ROWS and shapes.max() < len(codes) / 4 + _FEW_ROWS / 2:
                    labels.append(label)
                else:
                    has_names = True
        values = np.column_stack(columns or [np.full(len(cells), np.nan)])
        values = np.where(np.abs(values) < 1e100, values, np.nan)
        return cls(values, _units(values), _shares(values), labels, has_names)

    def lone_labels(self) -> np.ndarray:
        """Whether each row has a label that no other has, in a column where that is rare."""
        lone = np.zeros(len(self.values), bool)
        for codes in self.labels:
            once = (np.bincount(codes + 1)[codes + 1] == 1) & (codes >= 0)
            lone |= once & (once.sum() <= _FEW_ROWS)
        return lone

    def stand_out(self, rows: np.ndarray) -> bool:
        """Whether these rows have labels that the others do not."""
        return any(
            (codes[rows] >= 0).all() and np.isin(codes, codes[rows]).sum() == len(rows)
            for codes in self.labels
        )


def _plain(column: pd.Series, decimal: str | None) -> np.ndarray | None:
    if types.is_any_real_numeric_dtype(column):
        return column.to_numpy("float64", na_value=np.nan)
    if column.dtype == TEXT and decimal != ",":
        with contextlib.suppress(ValueError):
            numbers = plain_numbers(column)
            # Points with three digits after them may all separate thousands.
            if decimal or not matches(column.head(1_000), r"-?[1-9]\d*\.\d{3}").any():
                return numbers
    return None


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each cell's position among the distinct texts, and those."""
    if column.dtype != TEXT:
        texts = [as_text(cell) for cell in column.astype(object).where(column.notna(), "")]
        column = pd.Series(texts, dtype=TEXT)
    codes, distinct = pd.factorize(column.fillna("").str.strip())
    return codes, pd.Series(distinct, dtype=TEXT)


def _units(values: np.ndarray) -> np.ndarray:
    units = np.maximum(np.abs(values) * 1e-9, 1e-300)
    for digits in range(6, -1, -1):
        is_round = np.abs(values.round(digits) - values) <= np.abs(values) * 1e-12
        units[is_round] = 10.0**-digits
    return units


def _shares(values: np.ndarray) -> np.ndarray:
    shares = np.empty_like(values)
    for position, column in enumerate(values.T):
        codes = pd.factorize(column)[0] + 1
        shares[:, position] = (np.bincount(codes)[codes] - 1) / len(codes)
    return shares
