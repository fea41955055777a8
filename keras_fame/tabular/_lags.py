"""The command's `--lags` as a scikit-learn transformer."""

import datetime
import numbers
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from keras_fame.tabular._frames import as_frame, has_names, with_trained_names
from keras_fame.tabular._pickling import from_state, to_state
from keras_fame_runtime.internal import (
    Column,
    History,
    Notation,
    find_columns,
    index_dates,
    read_columns,
    time_form,
    warn,
    with_index,
    with_shown_notation,
)


class Lags(TransformerMixin, BaseEstimator):
    """Adds each column's earlier readings, within a unit and by the log's calendar.

    The readings come from the rows that `transform` is given, so pass the recent past along with
    new rows. Dates, and columns that never change within a unit, get no lags.

    Args:
        lags: How many steps back to look. A step is the usual time between a unit's rows in `fit`.
        time: The column or index level of dates or numbers, or a list such as `["Date", "Time"]`.
            By default it is an index of dates. Without either, a unit's rows are taken to be in
            order and one step apart.
        group: The column or index level that tells the units apart.

    Attributes:
        step_: The length of a step: in seconds for dates, or else in the unit of `time`.
        gap_: The `gap` that keeps an estimator's validation from sharing readings with training.
            It is a `timedelta` if the dates are written as numbers, like 200112.

    Example:
        ```py
        lags = Lags([1, 2, 6], time="hour", group="machine")
        X = lags.fit_transform(log)
        FaMeRegressor(gap=lags.gap_).fit(X, y, time=log["hour"])
        ```
    """

    def __init__(
        self,
        lags: Sequence[int] = (1,),
        *,
        time: str | Sequence[str] | None = None,
        group: str | None = None,
    ) -> None:
        self.lags = lags
        self.time = time
        self.group = group

    def __getstate__(self) -> dict[str, Any]:
        return to_state(super().__getstate__())

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(from_state(state))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Measure the step, and choose the columns that get lags. `y` is ignored."""
        lags = list(self.lags) if np.ndim(self.lags) == 1 else []
        if not (lags and all(isinstance(lag, numbers.Integral) and lag > 0 for lag in lags)):
            raise ValueError(
                f"lags must list whole numbers from 1, like [1, 2], not {self.lags!r}."
            )
        cells = as_frame(X, "X")
        if len(cells) < 2:
            raise ValueError("Lags need at least 2 rows, and X has 1 sample.")
        self._notation = with_shown_notation(cells, Notation())
        time, group = (
            [] if names is None else [str(name) for name in np.atleast_1d(names)]
            for names in (self.time, self.group)
        )
        if len(group) > 1:
            raise ValueError(f"group must name one column, not {self.group!r}. Join them in one.")
        time = time or _time_in_index(cells, bool(group))
        whole = with_index(cells, *time[:1])
        placing = find_columns([*time, *group], whole.columns)
        form = time_form(whole.iloc[:, placing[: len(time)]], self._notation)
        asked = History(
            sorted(set(map(int, lags))), time=time, group=next(iter(group), None), time_form=form
        )
        self._kept = [name for at, name in enumerate(cells.columns) if at not in placing]
        main = read_columns(cells[self._kept], self._notation)
        self._history = asked.measured(main, asked.timeline(cells, self._notation))
        self._columns = [Column(name, "category") for name in cells.columns]
        self.step_, gap = self._history.step, self._history.gap()
        self.gap_ = datetime.timedelta(seconds=gap) if form else gap
        self.n_features_in_ = cells.shape[1]
        if has_names(X):
            self.feature_names_in_ = np.array(cells.columns, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        return self

    def transform(self, X: Any) -> Any:
        """The rows in their order, without `time` and `group`, and with columns like `flow_lag2`.

        A lag with no earlier reading is missing, with a warning if most rows lack one. A frame
        gives a DataFrame, and an array an array.
        """
        table, is_short = self._with_lags(X)
        if 2 * is_short.sum() > len(table):
            cause = self._history.too_short(table.index, is_short)
            warn(f"{cause} Those lags are missing. Add the rows before them.")
        return table if has_names(X) else table.to_numpy()

    def short_history(self, X: Any) -> np.ndarray:
        """Whether each row lacks an earlier row for any lag."""
        return self._with_lags(X)[1]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that `transform` returns."""
        check_is_fitted(self)
        return np.array([*self._kept, *self._history.lagged()], object)

    def _with_lags(self, X: Any) -> tuple[pd.DataFrame, np.ndarray]:
        check_is_fitted(self)
        is_named = hasattr(self, "feature_names_in_")
        cells = with_trained_names(X, self._columns, is_named, type(self).__name__)
        timeline = self._history.timeline(cells, self._notation)
        self._history.check_pace(timeline)
        main = cells.iloc[:, find_columns(self._kept, cells.columns)]
        return self._history.with_lags(main.set_axis(self._kept, axis="columns"), timeline)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _time_in_index(cells: pd.DataFrame, has_groups: bool) -> list[str]:
    """Dates in order that repeat, like the days of an hourly log, say less than the order does."""
    if (dates := index_dates(cells)) is None:
        return []
    if dates.is_monotonic_increasing and not (has_groups or dates.is_unique):
        return []
    return ["index" if dates.name is None else str(dates.name)]
