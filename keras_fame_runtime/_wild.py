"""Keeping a few wild numbers, such as a 9999 among values near 50, from moving a model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from keras_fame_runtime._personal import is_identifier
from keras_fame_runtime._reading.cells import as_floats, kind_of

_ENOUGH_ROWS = 10
_ENOUGH_VALUES = 10
_MOST_ROWS_LOST = 0.05
_LEAST_EXPLAINED = 3


@dataclass(frozen=True)
class Wild:
    """The values that training does without, as masks over the rows.

    Attributes:
        main: One for each column of numbers or dates, like `aux`.
        targets: One for each column of the targets, unless they are classes.
        lost: The rows to leave out. A row goes if its target is wild. It also goes for a wild main
            value, without which its target would look wrong, unless too many rows have one.
    """

    main: Mapping[str, np.ndarray]
    aux: Mapping[str, np.ndarray]
    targets: Sequence[np.ndarray]
    lost: np.ndarray

    @classmethod
    def of(
        cls,
        main: pd.DataFrame,
        aux: pd.DataFrame | None,
        targets: np.ndarray,
        has_label: np.ndarray,
    ) -> Self:
        outputs = list(np.where(has_label, targets.reshape(len(targets), -1).T, np.nan))

        def cells(table: pd.DataFrame) -> dict[str, np.ndarray]:
            return {
                name: _unexplained(as_floats(values), outputs)
                for name, values in table.items()
                if kind_of(values) in ("number", "date") and not is_identifier(values)
            }

        def labels(output: np.ndarray) -> np.ndarray:
            columns = (_as_numbers(values) for _, values in main.items() if _can_explain(values))
            return _unexplained(output, (np.where(has_label, c, np.nan) for c in columns))

        in_main = cells(main)
        in_targets = list(map(labels, outputs)) if targets.dtype.kind == "f" else []
        lost = np.any([np.zeros(len(main), bool), *in_main.values()], axis=0)
        lost = np.any([lost & (lost.mean() <= _MOST_ROWS_LOST), *in_targets], axis=0)
        return cls(in_main, {} if aux is None else cells(aux), in_targets, lost)


def blanked(table: pd.DataFrame, masks: Mapping[str, np.ndarray]) -> pd.DataFrame:
    table = table.copy(deep=False)
    for name, mask in masks.items():
        if mask.any():
            table[name] = table[name].mask(mask)
    return table


def are_wild(values: np.ndarray) -> np.ndarray:
    """Which of these are the few that lie outside the rest by several times its range."""
    ordered = np.sort(values[~np.isnan(values)])
    few = min(len(ordered) // 10, max(10, len(ordered) // 100))
    if len(ordered) < _ENOUGH_ROWS or (low := ordered[few]) == (high := ordered[-1 - few]):
        return np.zeros(len(values), bool)
    quartiles = np.subtract(*np.quantile(ordered, [0.75, 0.25]))
    middle, is_varied = np.median(ordered), len(np.unique(ordered)) >= _ENOUGH_VALUES

    def last_before_gap(tail: np.ndarray, start: float) -> float:
        spans = np.abs(tail[:-1] - start)
        # A long tail has wide gaps by nature, and so have a few levels.
        is_compact = is_varied & (spans < min(6 * quartiles, 4 * abs(middle - start)))
        gaps = np.abs(np.diff(tail)) > np.where(is_compact, 4, 20) * spans
        return float(tail[gaps.argmax()] if gaps.any() else tail[-1])

    low, high = last_before_gap(ordered[few::-1], high), last_before_gap(ordered[-1 - few :], low)
    return (values < low) | (values > high)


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
