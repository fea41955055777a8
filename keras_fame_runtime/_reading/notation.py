"""Numbers and dates as people write them. What is neither comes back as NaN."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import Remedy, TableError, first_cell

_THOUSANDS = {".": ",' \u00a0\u202f\u2019", ",": ".' \u00a0\u202f\u2019"}
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_WEEKDAY = "(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_CLOCK = r"(?:,?[ t]+\d{1,2}[:\d].*)?"
_YEAR_FIRST = r"\d{4}[-/.]\d{1,2}[-/.]\d{1,2}"
_YEAR_LAST = r"\d{1,2}[-/.]\d{1,2}[-/.]\d{4}|\d{1,2}/\d{1,2}/\d\d|\d\d[-.]\d\d[-.]\d\d"
_WORDED = rf"\d{{1,2}}[- ]{_MONTH}[- ]\d\d(?:\d\d)?|{_MONTH} \d{{1,2}},? \d{{4}}"


@dataclass(frozen=True)
class Notation:
    """How one table writes its values.

    Attributes:
        decimal: The decimal mark, or `None` to tell it from the values.
        dates: `"day-first"`, `"month-first"`, or `None` to tell it from the values.
        missing: Further codes for a missing value.
        doubt_points: Whether `1.234` could well be a thousand, as it can between semicolons.
    """

    decimal: str | None = None
    dates: str | None = None
    missing: tuple[str, ...] = ()
    doubt_points: bool = False


def is_number(texts: pd.Series, decimal: str) -> pd.Series:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{_THOUSANDS[decimal]}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return texts.str.fullmatch(f"[-+\u2212]?{digits}(?:[eE][-+]?\\d+)?".replace(r"\d", "[0-9]"))


def decimal_mark(texts: pd.Series) -> str | None:
    """The mark under which more of the texts are numbers, if there is one."""
    lead = is_number(texts, ".").sum() - is_number(texts, ",").sum()
    return None if lead == 0 else "." if lead > 0 else ","


def read_numbers(texts: pd.Series, notation: Notation) -> pd.Series:
    """The value of each text. `texts` is named after its column and indexed by row."""
    decimal = notation.decimal or decimal_mark(texts)
    numbers = texts[is_number(texts, decimal or ".")]
    if decimal is None and len(numbers) > len(texts) / 2:
        doubtful = numbers[numbers.str.contains("[.,]" if notation.doubt_points else ",")]
        if len(doubtful):
            raise TableError(
                f"{first_cell(doubtful)} could have a decimal mark or a thousands separator.",
                Remedy.DECIMAL,
            )
    plain = numbers.str.replace(f"[{_THOUSANDS[decimal or '.']}]", "", regex=True)
    plain = plain.str.replace(",", ".").str.replace("\u2212", "-")
    return plain.astype("float64[pyarrow]").astype("float64").reindex(texts.index)


def is_date(texts: pd.Series) -> pd.Series:
    day = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_WEEKDAY}(?:{_WORDED})"
    return texts.str.fullmatch(f"(?:{day}){_CLOCK}", case=False)


def read_dates(texts: pd.Series, notation: Notation) -> pd.Series:
    """Each text in Unix seconds, taking a time without an offset as UTC."""
    # The parser would read UTC+01:00 as POSIX does, with the opposite sign.
    dates = texts[is_date(texts)].str.replace(r"(?i) ?(?:UTC|GMT)([-+])", r"\1", regex=True)
    year_last = dates.str.match(f"(?:{_YEAR_LAST})")
    if year_last.any():
        dates = dates.mask(year_last, _year_first(dates[year_last], notation))
    seconds = unix_seconds(pd.to_datetime(dates, format="ISO8601", utc=True, errors="coerce"))
    # The lenient parser would mend an impossible month by swapping it with the day.
    rest = dates[seconds.isna() & ~dates.str.match(r"\d{4}\D(?:1[3-9]|[2-9]\d)")]
    lenient = unix_seconds(pd.to_datetime(rest, format="mixed", utc=True, errors="coerce"))
    return seconds.fillna(lenient).reindex(texts.index)


def unix_seconds(moments: pd.Series) -> pd.Series:
    epoch = pd.Timestamp("1970-01-01", tz="UTC").as_unit("s")
    return (pd.to_datetime(moments, utc=True) - epoch).dt.total_seconds().astype("float64")


def _year_first(dates: pd.Series, notation: Notation) -> pd.Series:
    parts = dates.str.extract(r"(?P<a>\d+)(?P<mark>\D)(?P<b>\d+)\D(?P<year>\d+),?(?P<clock>.*)")
    first, second = parts["a"].astype(int), parts["b"].astype(int)
    lead = (first > 12).sum() - (second > 12).sum()
    if not notation.dates and (short := dates.str.match(r"\d\d-\d\d-\d\d(?:\D|$)")).any():
        raise TableError(
            f"{first_cell(dates[short])} could start or end with the year.", Remedy.DATE_ORDER
        )
    if notation.dates:
        day_first = notation.dates == "day-first"
    elif lead or (parts["mark"] == ".").all() or (first == second).all():
        day_first = lead >= 0
    else:
        raise TableError(
            f"{first_cell(dates[first != second])} could start with the day or the month.",
            Remedy.DATE_ORDER,
        )
    day, month = (parts["a"], parts["b"]) if day_first else (parts["b"], parts["a"])
    year = parts["year"].astype(int)
    year += np.select([year < 69, year < 100], [2000, 1900])  # The rule of strptime's %y.
    return year.astype("str") + "-" + month + "-" + day + parts["clock"]
