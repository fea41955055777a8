"""What kind of values a column of text holds."""

import re
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import Remedy, first_cell, quoted, warn
from keras_fame_runtime._reading.clocks import is_duration, is_time
from keras_fame_runtime._reading.dates import MONTH, is_date
from keras_fame_runtime._reading.names import name_key
from keras_fame_runtime._reading.numbers import is_number
from keras_fame_runtime._reading.text import MISSING_WORDS, matches

Kind: TypeAlias = Literal["number", "boolean", "date", "time", "category"]

_FEW_CATEGORIES = 20
_FEW_SHAPES = 5
_DIGITS = r"[.,]?\d(?:[\d.,'\pZ]*\d)?"
_SIGNS = r"(?:\pL{0,3}\p{Sc}|[-(\p{Sm}\pZ])"
_UNIT = r"(?:\D|[a-z][/^]?-?\d{1,3})"  # With digits as in CO2, m^3 and l/100km.
_WITH_UNIT = rf"{_SIGNS}{{0,4}}{_DIGITS}{_UNIT}{{0,24}}"
_MAYBE_QUANTITY = (
    rf"(?:(?-i:[A-Z]{{3}})|rs|rp|kr|fr|ca|approx)\.?\pZ{_DIGITS}|\pL+\.?\pZ\d[\d,.]*[.,]\d+"
    rf"|{MONTH}-\d\d|\d+:[0-5]\d(?:[.,]\d+)?|(?:{_DIGITS}\pZ?[\pL'\x22]+\pZ?){{2,3}}"
    rf"|{_DIGITS}\pZ?(?:±|\+/-)\pZ?{_DIGITS}"
)
_SEVERAL_NUMBERS = rf"{_DIGITS}(?:\pZ?[/x\x{{d7}}]\pZ?{_DIGITS})+"


def likeliest_kind(texts: pd.Series, counts: np.ndarray, quiet: bool = False) -> Kind:
    """The kind of most cells or of most distinct values, so that a stray word stands out.

    Args:
        texts: The column's distinct texts, each under its first row.
        counts: How many cells hold each.
        quiet: Whether categories are expected, so that quantities among them are no mistake.
    """
    meant = ~texts.str.lower().isin(MISSING_WORDS).to_numpy()
    words, counts = texts[meant], counts[meant]

    def mostly(fits: pd.Series) -> bool:
        return fits.mean() > 0.5 or counts[fits.to_numpy()].sum() > counts.sum() / 2

    if words.empty or mostly(plain := is_number(words)):
        return "number"
    if matches(words, "true|false").all():
        return "boolean"
    if mostly(matches(words, r"(?s).*\d.*")):
        times = is_time(words)
        if not times.all() and is_duration(words).all():
            return "number"
        if mostly(times) and not matches(words[~times], r"\d+:[0-5]\d").any():
            return "time"
        if mostly(is_date(words)):
            return "date"
        if not quiet and _are_measured(words, plain, mostly):
            return "number"
    warn_about_spellings(texts)
    return "category"


def _are_measured(words: pd.Series, plain: pd.Series, mostly: Callable[[pd.Series], bool]) -> bool:
    """Whether these must be numbers with units or limits. If they only may be, warn."""
    many = len(words) > _FEW_CATEGORIES
    with_unit = matches(words, _WITH_UNIT) & ~plain
    quantities = with_unit | matches(words, _MAYBE_QUANTITY + f"|{_SEVERAL_NUMBERS}" * many)
    numeric = quantities | plain
    if not (mostly(numeric) and _vary_in_number(words[numeric], with_unit[numeric])):
        return False
    if many and mostly(with_unit | plain):
        return True
    if quantities.any():
        cell = first_cell(words[quantities])
        warn(f"{cell} is not a plain number, so these are categories.", Remedy.CATEGORICAL)
    return False


def warn_about_spellings(texts: pd.Series) -> None:
    seen: dict[str, str] = {}
    for position, text in enumerate(texts.iloc[:100_000]):
        other = seen.setdefault(re.sub(r"\.$", "", name_key(text)), text)
        if other != text:
            warn(f"{first_cell(texts.iloc[position:])} and {quoted(other)} are two categories.")
            return


def _vary_in_number(texts: pd.Series, with_unit: pd.Series) -> bool:
    """Whether the texts differ in their numbers and little else, unlike addresses or codes."""
    shapes = texts.str.replace(r"[0-9.,]+", "0", regex=True)
    shapes = shapes.mask(with_unit, texts.str.replace(r"^\D*\d[\d.,' ]*", "", regex=True))
    commonest = shapes.value_counts(normalize=True).head(_FEW_SHAPES)
    numbers = texts.str.replace(r"[^0-9]", "", regex=True)
    return bool(numbers.nunique() > 1 and commonest.sum() > 0.5)
