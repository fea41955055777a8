"""Times of day and durations as people write them, in seconds. What is neither is NaN."""

import pandas as pd

from keras_fame_runtime._reading.text import matches

DAY = 86_400

_SECONDS = r"[0-5]\d(?:[.,]\d+)?"
_DOTTED = r"(?:[01]?\d|2[0-3])\.[0-5]\d\.[0-5]\d"
_TIME = (
    rf"(?:[01]?\d|2[0-3])[:h][0-5]\d(?::{_SECONDS})?z?|24:00(?::00)?|{_DOTTED}"
    rf"|(?:0?[1-9]|1[0-2])(?:[:.][0-5]\d(?::{_SECONDS})?)?\pZ?[ap]\.?m\.?"
)
_SPAN = rf"\d+:[0-5]\d:{_SECONDS}"
_DURATION = (
    rf"-?{_SPAN}|-?\d+ days?(?:,? \+?{_SPAN})?|(?-i:P(?:\d+D)?T(?:\d+(?:\.\d+)?[HMS])+|P\d+D)"
)
_DOTTED_DATE = (
    r"(?:0?[1-9]|[12]\d|3[01])\.(?:0[1-9]|1[0-2])\.\d\d"
    r"|(?:0?[1-9]|1[0-2])\.(?:1[3-9]|2\d|3[01])\.\d\d"
)


def is_time(texts: pd.Series) -> pd.Series:
    """Whether each text is a time of day. `10.03.04` is one only beside the like of `18.00.00`."""
    times, dotted = matches(texts, _TIME), matches(texts, r"\d+\.\d\d\.\d\d")
    if dotted.any() and matches(texts[dotted], _DOTTED_DATE).mean() > 0.75:
        return times & ~dotted
    return times


def read_times(texts: pd.Series) -> pd.Series:
    """Seconds since midnight."""
    parts = texts[matches(texts, _TIME)].str.lower().str.replace(",", ".")
    parts = parts.str.extract(r"(\d+)(?:[:.h](\d\d))?(?:[:.](\d\d(?:\.\d+)?))?\W?([ap])?")
    hours, minutes, seconds = (parts[part].astype(float).fillna(0) for part in range(3))
    hours = hours.mask(parts[3].notna(), hours % 12 + 12 * (parts[3] == "p"))
    return ((3600 * hours + 60 * minutes + seconds) % DAY).reindex(texts.index)


def is_duration(texts: pd.Series) -> pd.Series:
    return matches(texts, _DURATION)


def read_durations(texts: pd.Series) -> pd.Series:
    plain = texts[is_duration(texts)].str.replace(r"(\d),(\d)", r"\1.\2", regex=True)
    spans = pd.to_timedelta(plain.astype(object), errors="coerce")
    return spans.dt.total_seconds().reindex(texts.index)
