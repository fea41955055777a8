"""What a model takes from the rows around a row: earlier readings, and a later target."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from keras_fame_runtime._calendar import Closed, longest_span
from keras_fame_runtime._messages import quoted, warn
from keras_fame_runtime._order import check_order
from keras_fame_runtime._reading import limits
from keras_fame_runtime._reading.cells import kind_of, read_column
from keras_fame_runtime._reading.frames import with_index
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
        time_form: How the time writes dates that look like something else, such as "YYYYMM".
        closed: The hours of the week that the log skips. Steps do not count them.
        even: Whether rows come at whole steps. A lag is then the row at its step, or is missing.
            Otherwise it is the latest reading as of that time.
    """

    lags: Sequence[int] = ()
    horizon: int = 0
    step: float = 0.0
    in_seconds: bool = False
    sources: Sequence[str] = ()
    time: Sequence[str] = ()
    group: str | None = None
    time_form: str = ""
    closed: Closed = ()
    even: bool = False

    def measured(self, main: pd.DataFrame, timeline: Timeline) -> Self:
        """With this table's calendar, step and sources, unless an earlier training fixed them."""
        if self.step:
            return self
        timeline = timeline.without(closed := timeline.closed_hours())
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
        return replace(measured, closed=closed, even=timeline.is_even(step))

    def lagged(self) -> dict[str, tuple[str, int]]:
        """The source and the lag of each column that the lags add, by its name."""
        return {f"{name}_lag{lag}": (name, lag) for lag in self.lags for name in self.sources}

    def with_lags(self, main: pd.DataFrame, timeline: Timeline) -> tuple[pd.DataFrame, np.ndarray]:
        """These columns and their lags, and whether each row lacks a row for any lag."""
        timeline = timeline.without(self.closed)
        earlier = {
            lag: timeline.nearest(-lag, self.step)
            if self.even
            else timeline.earlier(lag, self.step)
            for lag in self.lags
        }
        added = {
            x: taken(main[name], earlier[lag]).array for x, (name, lag) in self.lagged().items()
        }
        is_short = np.any([np.zeros(len(main), bool), *(x < 0 for x in earlier.values())], axis=0)
        return pd.concat([main, pd.DataFrame(added, main.index)], axis="columns"), is_short

    def later(self, timeline: Timeline, steps: int) -> np.ndarray:
        """The position of the row that many steps after each, or -1."""
        return timeline.without(self.closed).nearest(steps, self.step)

    def timeline(self, cells: pd.DataFrame, notation: Notation) -> Timeline:
        """That of a table's cells, or of a frame's index."""
        cells = with_index(cells, *self.time) if len(self.time) == 1 else with_index(cells)
        placing = [*self.time, *([] if self.group is None else [self.group])]
        try:
            found = cells.iloc[:, find_columns(placing, cells.columns)]
        except ValueError as error:
            raise ValueError(f"This model needs each row's {quoted(*placing)}. {error}") from error
        groups = None
        if self.group is not None:
            groups = read_column(found.iloc[:, -1], notation, "category")
        if not self.time:
            check_order(cells, groups, notation)
            return Timeline(cells.index, None, groups)
        time = read_moments(found.iloc[:, : len(self.time)], notation, self.time_form)
        return Timeline(cells.index, time, groups)

    def check_pace(self, timeline: Timeline) -> None:
        """New rows must tell the time as training did, and should come as often."""
        if (step := timeline.without(self.closed).step()) is None:
            return
        if timeline.in_seconds != self.in_seconds:
            now, then = ("dates", "numbers") if timeline.in_seconds else ("numbers", "dates")
            raise ValueError(f"The time holds {now}, but in training it held {then}. Give those.")
        # In a faster log, the latest reading as of each lag is too young.
        is_young = self.lags and not self.even and (1 + EARLY) * step <= self.step
        if is_young or step >= (1 + EARLY) * self.step:
            warn(
                f"The rows are {duration(step, self.in_seconds)} apart, and were {self.span(1)} "
                "apart in training, so the model may not get the readings that it learnt from."
            )

    def gap(self) -> float:
        """The time within which two rows share a reading, so that one gives away the other."""
        back = max(self.lags) + LATE if self.lags else 0
        ahead = self.horizon + EARLY if self.horizon else 0
        return longest_span((back + ahead) * self.step, self.closed)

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
        return {**asdict(self), "steps_younger": EARLY, "steps_older": EARLY if self.even else LATE}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**{each.name: saved[each.name] for each in fields(cls) if each.name in saved})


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
