"""What kind of values a column holds, and those values."""

import contextlib
import dataclasses
import datetime
import re
from collections.abc import Collection, Mapping
from decimal import Decimal
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types

from keras_fame_runtime._messages import Remedy, TableError, first_cell, quoted, warn
from keras_fame_runtime._reading.names import name_key
from keras_fame_runtime._reading.notation import (
    Notation,
    decimal_mark,
    is_date,
    is_number,
    read_dates,
    read_numbers,
    unix_seconds,
)

Kind: TypeAlias = Literal["number", "boolean", "date", "category"]

MISSING_WORDS = ("na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>")
"""Missing among numbers, booleans and dates. Among categories they can be real values."""

_TRUTH = {"true": 1.0, "false": 0.0}
_NUMBER_WITH_UNIT = r"[-+($€£¥ ]{0,3}\d[\d.,' ]*\D{0,12}(?:m[23])?"
_FEW_CATEGORIES = 20


def kind_of(values: pd.Series) -> Kind:
    """The kind of a column that `read_column` returned."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_bool_dtype(values):
        return "boolean"
    return "date" if types.is_datetime64_any_dtype(values) else "number"


def as_text(value: Any, decimal: str | None = None) -> str:
    """A cell as a file would show it, so that 3, 3.0 and "3" are one category."""
    if isinstance(value, float | np.floating | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal or ".")
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def as_floats(values: pd.Series) -> np.ndarray:
    """A column that `read_column` returned, other than categories, with NaN for missing."""
    numbers = unix_seconds(values) if kind_of(values) == "date" else values
    return numbers.to_numpy("float64", na_value=np.nan)


def read_columns(
    cells: pd.DataFrame, notation: Notation, kinds: Mapping[str, Kind] | None = None
) -> pd.DataFrame:
    """Read every column, with one decimal mark for the whole table."""
    notation = with_decimal_mark(cells, notation)
    columns = {
        name: read_column(column, notation, (kinds or {}).get(name)).array
        for name, column in cells.items()
    }
    return pd.DataFrame(columns, cells.index, copy=False)


def with_decimal_mark(cells: pd.DataFrame, notation: Notation) -> Notation:
    """The notation, with the decimal mark that the first rows show if it had none."""
    sample = cells.head(200).select_dtypes(["object", "string"]).to_numpy().ravel()
    if notation.decimal or not len(sample):
        return notation
    texts = pd.Series([cell.strip() for cell in sample if isinstance(cell, str)], dtype="str")
    return dataclasses.replace(notation, decimal=decimal_mark(texts))


def read_column(cells: pd.Series, notation: Notation, kind: Kind | None = None) -> pd.Series:
    """Convert to floats, booleans, UTC times or categories of text; by default, to what fits."""
    if types.is_timedelta64_dtype(cells):
        cells = cells.dt.total_seconds()
    if kind is None and kind_of(cells) != "number":
        kind = kind_of(cells)

    if kind in (None, "number") and notation.decimal == "." and cells.dtype == "str":
        # A column of plain numbers converts ten times faster than its cells can be examined.
        with contextlib.suppress(ValueError):
            cells = cells.mask(cells == "").astype("float64[pyarrow]")

    if kind == "date" and types.is_datetime64_any_dtype(cells):
        return pd.to_datetime(cells, utc=True)
    if kind in (None, "number") and types.is_any_real_numeric_dtype(cells):
        numbers = cells.astype("float64")
    else:
        codes, texts = _distinct(cells, notation)
        kind = kind or _likeliest_kind(texts.dropna(), codes, texts.notna().to_numpy())
        if kind == "category":
            categories = pd.Categorical(texts.array).take(codes, allow_fill=True)
            return pd.Series(categories, cells.index, name=cells.name)
        values = np.append(_values(texts, kind, notation), np.nan)
        numbers = pd.Series(values[codes], cells.index, name=cells.name)

    if kind == "boolean":
        return numbers.astype("boolean")
    if kind == "date":
        return pd.to_datetime(numbers.mul(1000).round(), unit="ms", utc=True)
    if notation.missing:
        numbers = numbers.mask(numbers.isin(numeric_codes(notation.missing)))
    if (huge := numbers.abs() > np.finfo("float32").max).any():
        raise ValueError(
            f"{first_cell(numbers[huge])} is infinite or too large for float32. "
            "Rescale the column, or leave the cell empty."
        )
    return numbers


def numeric_codes(codes: Collection[str]) -> list[float]:
    """Those of the codes for a missing value that are numbers."""
    numbers = pd.to_numeric(pd.Series(list(codes), dtype="str"), errors="coerce")
    return numbers[np.isfinite(numbers)].astype(float).tolist()


def _distinct(cells: pd.Series, notation: Notation) -> tuple[np.ndarray, pd.Series]:
    """Each cell's position among the distinct texts, and those texts by their first row."""
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise TableError(
            f"Column {quoted(cells.name)} holds lists or records.", Remedy.DROP
        ) from error
    if not isinstance(distinct.dtype, pd.StringDtype):
        distinct = [as_text(value, notation.decimal) for value in distinct]
    positions, first = np.unique(codes, return_index=True)
    rows = cells.index.to_flat_index() if cells.index.is_unique else pd.RangeIndex(len(cells))
    texts = pd.Series(pd.array(distinct, "str"), rows[first[positions >= 0]], name=cells.name)
    # Databases pad text with NUL, which NumPy and TensorFlow would drop from a label.
    texts = texts.str.replace("\0", "").str.strip().str.normalize("NFC")
    return codes, texts.mask(texts.isin(["", *notation.missing]))


def _likeliest_kind(texts: pd.Series, codes: np.ndarray, filled: np.ndarray) -> Kind:
    """The kind of most cells or of most distinct values, so that a stray word stands out."""
    meant = ~texts.str.lower().isin(MISSING_WORDS).to_numpy()
    counts = np.bincount(codes[codes >= 0], minlength=len(filled))[filled][meant]
    words = texts[meant]

    def mostly(fits: pd.Series) -> bool:
        return fits.mean() > 0.5 or counts[fits.to_numpy()].sum() > counts.sum() / 2

    if words.empty or mostly(is_number(words, ".") | is_number(words, ",")):
        return "number"
    if words.str.lower().isin(list(_TRUTH)).all():
        return "boolean"
    if mostly(is_date(words)):
        return "date"
    if mostly(with_unit := words.str.fullmatch(_NUMBER_WITH_UNIT)):
        if words.nunique() > _FEW_CATEGORIES:
            return "number"
        warn(f"{first_cell(words[with_unit])} is not a plain number, so these are categories.")
    warn_about_spellings(texts)
    return "category"


def warn_about_spellings(texts: pd.Series) -> None:
    seen: dict[str, str] = {}
    for position, text in enumerate(texts.iloc[:100_000]):
        other = seen.setdefault(re.sub(r"\.$", "", name_key(text)), text)
        if other != text:
            warn(f"{first_cell(texts.iloc[position:])} and {quoted(other)} are two categories.")
            return


def _values(texts: pd.Series, kind: Kind, notation: Notation) -> np.ndarray:
    """The number for each text, or an error for the first that has none."""
    meant = (texts.notna() & ~texts.str.lower().isin(MISSING_WORDS)).to_numpy()
    words = texts[meant]
    if kind == "number":
        found = read_numbers(words, notation)
    elif kind == "boolean":
        found = words.str.lower().map({**_TRUTH, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0})
    else:
        # Smaller numbers are spreadsheet serials or 20240131, and larger ones milliseconds.
        stamps = read_numbers(words, notation)
        found = read_dates(words, notation).fillna(stamps[stamps.abs().between(1e8, 1e11)])

    if found.isna().any():
        strays = words[found.isna()]
        expected = "true or false" if kind == "boolean" else f"a {kind}"
        raise TableError(f"{first_cell(strays)} is not {expected}.", Remedy.STRAY)
    values = np.full(len(texts), np.nan)
    values[meant] = found.to_numpy("float64")
    return values
