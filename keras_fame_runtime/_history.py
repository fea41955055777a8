"""What a model takes from the rows around a row: earlier readings, and a later target."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import Remedy, quoted, warn
from keras_fame_runtime._reading import limits
from keras_fame_runtime._reading.cells import kind_of, read_column
from keras_fame_runtime._reading.moments import read_moments
from keras_fame_runtime._reading.names import find_columns, name_key
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._timeline import EARLY, LATE, Timeline, duration, taken

_RUNS_SHOWN = 8


@dataclass(frozen=True)
class History:
    """The lags and the horizon that were asked for, and what training found out for them.

    Attributes:
        lags: How many steps back each earlier reading lies.
        horizon: How many steps ahead the target lies.
        step: The usual time between two rows of a unit.
        in_seconds: Whether the time holds dates, and not numbers of some unit of its own.
        sources: The main columns that have lags.
        time: The columns that hold the time. Without any, rows are in order and one step apart.
        group: The column that holds the unit.
    """

    lags: Sequence[int] = ()
    horizon: int = 0
    step: float = 0.0
    in_seconds: bool = False
    sources: Sequence[str] = ()
    time: Sequence[str] = ()
    group: str | None = None

    def measured(self, main: pd.DataFrame, timeline: Timeline) -> Self:
        """With the step and the sources of this table, unless an earlier training fixed them."""
        if self.step:
            return self
        if (step := timeline.step()) is None:
            raise ValueError("No unit has rows at two times, so none has a past or a future.")
        sources = [name for name, x in main.items() if self.lags and _has_past(x, timeline.units)]
        if self.lags and not sources:
            raise ValueError("No main column changes within a unit, so lags would only copy them.")
        if (count := len(sources) * len(self.lags) + main.shape[1]) > limits.MAX_COLUMNS or (
            count * len(main) > limits.MAX_CELLS
        ):
            raise ValueError(
                f"These lags make {count:,} columns of {len(main):,} rows, beyond the limit of "
                f"{limits.MAX_COLUMNS:,} columns or {limits.MAX_CELLS:,} cells. Use fewer lags."
            )
        measured = replace(self, step=step, in_seconds=timeline.in_seconds, sources=sources)
        check_unused(list(measured.lagged()), main.columns)
        return measured

    def lagged(self) -> dict[str, tuple[str, int]]:
        """The source and the lag of each column that the lags add, by its name."""
        return {f"{name}_lag{lag}": (name, lag) for lag in self.lags for name in self.sources}

    def with_lags(self, main: pd.DataFrame, timeline: Timeline) -> tuple[pd.DataFrame, np.ndarray]:
        """These columns and their lags, and whether each row lacks a row for any lag."""
        if not self.time:
            _warn_about_order(main, timeline.units)
        earlier = {lag: timeline.earlier(lag, self.step) for lag in self.lags}
        added = {
            x: taken(main[name], earlier[lag]).array for x, (name, lag) in self.lagged().items()
        }
        is_short = np.any([np.zeros(len(main), bool), *(x < 0 for x in earlier.values())], axis=0)
        return pd.concat([main, pd.DataFrame(added, main.index)], axis="columns"), is_short

    def timeline(self, cells: pd.DataFrame, notation: Notation) -> Timeline:
        """That of a table's cells."""
        placing = [*self.time, *([] if self.group is None else [self.group])]
        try:
            found = cells.iloc[:, find_columns(placing, cells.columns)]
        except ValueError as error:
            raise ValueError(f"This model needs each row's {quoted(*placing)}. {error}") from error
        return Timeline(
            cells.index,
            read_moments(found.iloc[:, : len(self.time)], notation) if self.time else None,
            None if self.group is None else read_column(found.iloc[:, -1], notation, "category"),
        )

    def check_pace(self, timeline: Timeline) -> None:
        """New rows must tell the time as training did, and should come as often."""
        if (step := timeline.step()) is None:
            return
        if timeline.in_seconds != self.in_seconds:
            now, then = ("dates", "numbers") if timeline.in_seconds else ("numbers", "dates")
            raise ValueError(f"The time holds {now}, but in training it held {then}. Give those.")
        # In a faster log, a row that is too young stands for each lag.
        if step >= (1 + EARLY) * self.step or (self.lags and (1 + EARLY) * step <= self.step):
            warn(
                f"The rows are {duration(step, self.in_seconds)} apart, and were {self.span(1)} "
                "apart in training, so the model may not get the readings that it learnt from."
            )

    def gap(self) -> float:
        """The time within which two rows share a reading, so that one gives away the other."""
        back = max(self.lags) + LATE if self.lags else 0
        return (back + (self.horizon + EARLY if self.horizon else 0)) * self.step

    def span(self, steps: int) -> str:
        return duration(steps * self.step, self.in_seconds)

    def ahead(self) -> str:
        steps = f"{self.horizon:,} step{'s' * (self.horizon != 1)}"
        return f"{self.span(self.horizon) if self.in_seconds else steps} ahead"

    def too_short(self, rows: pd.Index, is_short: np.ndarray) -> str:
        """A sentence on which rows lack an earlier one."""
        edges = np.flatnonzero(np.diff(is_short, prepend=False, append=False)).reshape(-1, 2)
        runs = [
            f"{rows[first]} to {rows[end - 1]}" if end - first > 1 else str(rows[first])
            for first, end in edges[:_RUNS_SHOWN]
        ]
        more = is_short.sum() - np.diff(edges[:_RUNS_SHOWN]).sum()
        verb, noun = ("has", "row") if is_short.sum() == 1 else ("have", "rows")
        return (
            f"{is_short.sum():,} of {len(rows):,} rows {verb} too little history for a lag of "
            f"{max(self.lags):,}: {noun} {', '.join(runs)}{f' and {more:,} more' if more else ''}."
        )

    def to_json(self) -> dict[str, Any]:
        """With all that a client needs to build the lags."""
        return {**asdict(self), "steps_younger": EARLY, "steps_older": LATE}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(*(saved[each.name] for each in fields(cls)))


def without_lags(main: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that are named as the lags of others."""
    matches = (re.fullmatch(r"(.*)_lag\d+", name, re.DOTALL) for name in main.columns)
    return main.loc[:, [not (match and match[1] in main) for match in matches]]


def check_unused(added: Sequence[str], present: Sequence[object]) -> None:
    keys = set(map(name_key, present))
    if clashes := [name for name in added if name_key(name) in keys]:
        raise ValueError(
            f"The table has {quoted(*clashes, limit=3)} already, and that name is needed for "
            "another row's reading. Drop or rename such columns."
        )


def _has_past(values: pd.Series, units: np.ndarray) -> bool:
    """The lag of a date, or of a unit's fixed property, would say nothing new."""
    return kind_of(values) not in ("date", "time") and values.groupby(units).nunique().max() > 1


def _warn_about_order(main: pd.DataFrame, units: np.ndarray) -> None:
    """In a file that starts with its newest row, a lag would be a later reading."""
    for name, values in main.items():
        if kind_of(values) != "date":
            continue
        if (is_earlier := values.groupby(units).diff().dt.total_seconds() < 0).any():
            warn(
                f"{quoted(name)} goes back in row {is_earlier.idxmax()}, but the rows are taken to "
                "be in the order of time.",
                Remedy.NO_TIME,
            )
            return
