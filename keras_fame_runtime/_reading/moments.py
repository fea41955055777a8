"""Each row's moment, from the column or columns that a log writes it in."""

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import first_cell, quoted
from keras_fame_runtime._reading.cells import as_floats, kind_of, read_column
from keras_fame_runtime._reading.clocks import DAY, is_duration
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._reading.periods import likeliest_form, month_numbers, with_dates
from keras_fame_runtime._reading.text import TEXT, matches
from keras_fame_runtime._reading.votes import with_shown_notation

_HOUR = 3_600
_WITH_ZONE = r"\s*\d+:\d.*(?:[a-z]{3}|[-+]\d\d:?\d\d)\s*"
_CLOCK_PARTS = (("an hour", 24, _HOUR), ("a minute", 59, 60), ("a second", 60, 1))


def time_form(cells: pd.DataFrame, notation: Notation) -> str:
    """How these columns write dates that look like something else, such as "YYYYMM", or ""."""
    return "" if cells.empty else likeliest_form(_columns(cells, notation))


def read_moments(cells: pd.DataFrame, notation: Notation, form: str | None = None) -> pd.Series:
    """Dates or numbers, from one column, a date and a time of day, or year, month, day, ...

    `form` is the `time_form` of training. Without it, it is told from these cells.
    """
    name = ",".join(map(str, cells.columns))
    if cells.empty:
        return pd.Series(index=cells.index, dtype=float, name=name)
    columns = _columns(cells, notation)
    columns = with_dates(columns, likeliest_form(columns) if form is None else form, notation)
    kinds = [kind_of(column) for column in columns]
    if kinds in (["date"], ["number"]):
        return columns[0]
    if kinds == ["time"]:
        return _within_one_day(columns[0])
    if sorted(kinds) in (["date", "number"], ["date", "time"]):
        date = kinds.index("date")
        days, clock = columns[date], _seconds_into_day(cells.iloc[:, 1 - date], columns[1 - date])
        if len(np.unique(as_floats(days.dropna()) % DAY)) > 2:  # Midnight, in winter and summer.
            raise ValueError(f"{quoted(days.name)} has times of day already. Name it alone.")
    elif set(kinds) == {"number"} and 3 <= len(kinds) <= 6:
        days = _calendar_days(*columns[:3])
        parts = zip(columns[3:], _CLOCK_PARTS, strict=False)
        clock = sum((_clock_part(column, *part) for column, part in parts), np.zeros(len(cells)))
    elif len(kinds) == 1:
        raise ValueError(f"{quoted(name)} must hold dates or numbers to put rows in order.")
    else:
        raise ValueError(
            f"{quoted(*cells.columns)} must hold a date and a time of day, or else the numbers of "
            "the year, the month and perhaps the day, hour, minute and second. Row "
            f"{cells.index[0]} has {quoted(*cells.iloc[0])}."
        )
    return (days + pd.to_timedelta(np.round(1e6 * clock), unit="us")).rename(name)


def _columns(cells: pd.DataFrame, notation: Notation) -> list[pd.Series]:
    cells = cells.astype(dict.fromkeys(cells.select_dtypes("category"), object))
    notation = with_shown_notation(cells, notation)
    columns = [read_column(column, notation, quiet=True) for _, column in cells.items()]
    if [kind_of(column) for column in columns] == ["date", "category"]:
        day, clock = (column.astype(object).astype(TEXT) for _, column in cells.items())
        if matches(clock[columns[1].notna()], _WITH_ZONE).all():
            joined = (day + " " + clock).where(columns[0].notna() & columns[1].notna())
            return [read_column(joined.rename(f"{day.name},{clock.name}"), notation, "date")]
    return [columns[0], *map(month_numbers, columns[1:])]


def _within_one_day(clock: pd.Series) -> pd.Series:
    if (np.diff(seconds := as_floats(clock)) < 0).any():
        raise ValueError(
            f"{quoted(clock.name)} must hold dates or numbers to put rows in order. Times of day "
            "need their date: name both columns, with a comma between them."
        )
    return pd.Series(seconds, clock.index, name=clock.name)


def _seconds_into_day(cells: pd.Series, values: pd.Series) -> np.ndarray:
    texts = cells.astype(str).astype(TEXT).str.strip()
    if kind_of(values) == "time":  # 24:00 ends the day that stands beside it.
        return as_floats(values) + DAY * matches(texts, "24:00(?::00)?").to_numpy()
    if is_duration(texts).any():
        return as_floats(values)
    return _clock_part(values, "a time of day such as 18:30, or an hour", 24, _HOUR)


def _clock_part(values: pd.Series, what: str, most: int, seconds: int) -> np.ndarray:
    if len(wrong := values[values.notna() & ~values.isin(range(most + 1))]):
        raise ValueError(f"{first_cell(wrong)} is not {what} from 0 to {most}. Correct it.")
    return seconds * as_floats(values)


def _calendar_days(year: pd.Series, month: pd.Series, day: pd.Series) -> pd.Series:
    parts = pd.DataFrame({"year": year, "month": month, "day": day})
    is_plain = year.isin(range(1700, 2200)) & month.isin(range(1, 13)) & day.isin(range(1, 32))
    days = pd.to_datetime(parts.where(is_plain, axis=0), errors="coerce", utc=True)
    if len(wrong := parts[days.isna() & parts.notna().all(axis=1)]):
        written = ", ".join(f"{number:.12g}" for number in wrong.iloc[0])
        raise ValueError(
            f"Columns {quoted(year.name, month.name, day.name)}, row {wrong.index[0]}: {written} "
            "is not a year of four digits, a month and a day. Name the columns in that order."
        )
    return days
