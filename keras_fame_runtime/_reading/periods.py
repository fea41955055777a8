"""Dates that only a log's time is taken for: `200112`, a year beside a month, and `Jan-01`.

A few new rows may not show whether `200104` is a month or a week, so a model stores its log's form.
"""

import calendar
from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import first_cell, quoted
from keras_fame_runtime._reading.cells import kind_of
from keras_fame_runtime._reading.dates import MONTH, read_dates
from keras_fame_runtime._reading.names import name_key
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._reading.text import TEXT, matches

_YEARS = range(1700, 2200)
_PARTS = {"YYYYQ": "quarter", "YYYYMM": "month", "YYYYWW": "week", "YYYYDDD": "day"}
_DAYS = {
    "YYYYMMDD": "%Y%m%d",
    "YYYYMMDDhh": "%Y%m%d%H",
    "YYYYMMDDhhmm": "%Y%m%d%H%M",
    "YYYYMMDDhhmmss": "%Y%m%d%H%M%S",
}
_DECIMAL, _WORDED = "YYYY.MM", "Mon-YY"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]


def likeliest_form(columns: Sequence[pd.Series]) -> str:
    """The form in which a time's first columns hold dates, or "" if they are as they look."""
    first = columns[0].dropna()
    if kind_of(first) == "category" and len(first):
        return _worded_form(first)
    if kind_of(first) != "number" or first.empty or len(columns) > 2:
        return ""
    if _is_year_and_part(columns):
        years, parts = pd.concat(columns, axis="columns").dropna().drop_duplicates().to_numpy().T
        fitting = [x for x in _PARTS if _starts(pd.Series(years), parts, x).notna().all()]
        named = [x for x in fitting if _PARTS[x][0] == name_key(columns[1].name)[:1]]
        return (named or fitting or ["YYYYMM"])[0]
    first = first.drop_duplicates()
    for form in (*_PARTS, _DECIMAL, *_DAYS):
        if _from_digits(first[:1], form).notna().all():
            # Within one year these look like any count, and step like one.
            is_shown = form == "YYYYMM" or form in _DAYS or np.ptp(first // _size(form)) > 0
            if is_shown and _from_digits(first, form).notna().all():
                return form
    return ""


def with_dates(columns: Sequence[pd.Series], form: str, notation: Notation) -> list[pd.Series]:
    """The columns, with one of dates for those that are written in this form."""
    first, *others = columns
    if not form or kind_of(first) != ("category" if form == _WORDED else "number"):
        return list(columns)
    if form == _WORDED:
        parts = _month_and_number(first).dropna()
        texts = ("1-" + parts["month"] + "-" + parts["number"]).rename(first.name)
        dates = read_dates(texts, notation).reindex(first.index)
    elif form in _PARTS and _is_year_and_part(columns):
        part = others.pop()
        dates = _starts(first, part.to_numpy(), form)
        if (wrong := dates.isna() & first.notna() & part.notna()).any():
            raise ValueError(f"{first_cell(part[wrong])} is not a {_PARTS[form]} of its year.")
        return [dates.rename(f"{first.name},{part.name}")]
    else:
        dates = _from_digits(first, form)
    if (wrong := dates.isna() & first.notna()).any():
        raise ValueError(f"{first_cell(first[wrong])} is not a date of the form {form}.")
    return [dates.rename(first.name), *others]


def month_numbers(values: pd.Series) -> pd.Series:
    """A column of the months' names as their numbers. Any other stays as it is."""
    if kind_of(values) != "category" or not matches(_texts(values).dropna(), MONTH).all():
        return values
    names = _texts(values).str.lower().str[:3].astype(object)
    return names.map({name: number for number, name in enumerate(_MONTHS, 1)}).astype(float)


def _is_year_and_part(columns: Sequence[pd.Series]) -> bool:
    is_pair = [kind_of(column) for column in columns] == ["number", "number"]
    return is_pair and bool(columns[0].dropna().isin(_YEARS).all())


def _size(form: str) -> int:
    """What a number of this form grows by in a year."""
    return 1 if form == _DECIMAL else 10 ** (len(form) - 4)


def _from_digits(numbers: pd.Series, form: str) -> pd.Series:
    if form == _DECIMAL:
        return _from_digits(numbers.mul(100).round(6), "YYYYMM")
    years, parts = divmod(numbers, _size(form))
    if form in _PARTS:
        return _starts(years, parts.to_numpy(), form)
    texts = numbers.where(years.isin(_YEARS) & (numbers % 1 == 0), 0).astype("int64").astype(str)
    return pd.to_datetime(texts, format=_DAYS[form], errors="coerce", utc=True)


def _starts(years: pd.Series, parts: np.ndarray, form: str) -> pd.Series:
    """The first day of each year's numbered part, or NaT. Weeks are those of ISO 8601."""
    most = {"YYYYQ": 4, "YYYYMM": 12, "YYYYWW": 53, "YYYYDDD": 366}[form]
    fits = years.isin(_YEARS).to_numpy() & np.isin(parts, range(form != "YYYYWW", most + 1))
    before = np.where(fits, parts - 1, 0).astype(int)
    january = (np.where(fits, years, 1970) - 1970).astype(int).astype("M8[Y]").astype("M8[M]")
    if form == "YYYYWW":
        days = np.busday_offset(january.astype("M8[D]") + 3, before, "backward", "Mon")
    elif form == "YYYYDDD":
        days = january.astype("M8[D]") + before
    else:
        days = january + before * (12 // most)
    return pd.Series(days.astype("M8[us]"), years.index).dt.tz_localize("UTC").where(fits)


def _texts(values: pd.Series) -> pd.Series:
    return values.astype(object).astype(TEXT)


def _month_and_number(values: pd.Series) -> pd.DataFrame:
    return _texts(values).str.extract(rf"(?i)^(?P<month>{MONTH})[-/ ']{{0,2}}(?P<number>\d\d)$")


def _worded_form(values: pd.Series) -> str:
    """`Jan-01` is a month if the log then steps more evenly than if it were a day."""
    parts = _month_and_number(values.drop_duplicates())
    if parts.isna().any(axis=None):
        return ""
    months = month_numbers(parts["month"].astype("category")).to_numpy(int)
    numbers = parts["number"].to_numpy(int)
    lengths = np.array([calendar.monthrange(2000, month)[1] for month in range(1, 13)])
    if ((numbers == 0) | (numbers > lengths[months - 1])).any():
        return _WORDED

    def evenness(moments: np.ndarray) -> int:
        return int(np.bincount(np.diff(np.unique(moments)), minlength=1).max())

    as_days = evenness((np.cumsum(lengths) - lengths)[months - 1] + numbers)
    if evenness(12 * numbers + months) > as_days:
        return _WORDED
    raise ValueError(
        f"{first_cell(values)} could be a day without its year. Write the years of "
        f"{quoted(values.name)} in full, as in Jan 2001 or 2024-01-01."
    )
