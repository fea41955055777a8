"""From a column of cells to floats, booleans, moments, times of day or categories."""

import contextlib
import dataclasses
import datetime
import numbers
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from keras_fame_runtime._messages import Remedy, TableError, first_cell, quoted
from keras_fame_runtime._reading.clocks import DAY, is_duration, read_durations, read_times
from keras_fame_runtime._reading.dates import either, from_unix_seconds, read_dates, unix_seconds
from keras_fame_runtime._reading.kinds import Kind, likeliest_kind
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._reading.numbers import numeric_codes, plain_numbers, read_numbers
from keras_fame_runtime._reading.text import MISSING_WORDS, TEXT, as_text, matches, value_key
from keras_fame_runtime._reading.votes import with_shown_notation

_TIME = pd.ArrowDtype(pa.time64("us"))
_TRUTH = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
_EXPECTED = {
    "number": "a number",
    "boolean": "true or false",
    "date": "a date",
    "time": "a time of day",
}


def kind_of(values: pd.Series) -> Kind:
    """The kind of a column that `read_column` returned."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "category"
    if types.is_bool_dtype(values):
        return "boolean"
    if values.dtype == _TIME:
        return "time"
    return "date" if types.is_datetime64_any_dtype(values) else "number"


def as_floats(values: pd.Series) -> np.ndarray:
    """A column that `read_column` returned, other than categories, with NaN for missing."""
    if kind_of(values) == "time":
        return np.asarray(pa.array(values).cast(pa.int64()), "float64") / 1e6
    floats = unix_seconds(values) if kind_of(values) == "date" else values
    return floats.to_numpy("float64", na_value=np.nan)


def read_columns(
    cells: pd.DataFrame, notation: Notation, kinds: Mapping[str, Kind] | None = None
) -> pd.DataFrame:
    """Read every column, with one notation for the whole table."""
    kinds = kinds or {}
    notation = with_shown_notation(cells, notation, kinds)
    columns = {
        name: read_column(column, notation, kinds.get(name)).array for name, column in cells.items()
    }
    return pd.DataFrame(columns, cells.index, copy=False)


def read_column(
    cells: pd.Series, notation: Notation, kind: Kind | None = None, quiet: bool = False
) -> pd.Series:
    """Convert to the given kind, or to the one that fits. A duration is a number of seconds."""
    cells = _in_plain_storage(cells, kind)
    if kind is None and kind_of(cells) != "number":
        kind = kind_of(cells)
    if kind in (None, "number") and notation.decimal == "." and cells.dtype == TEXT:
        # A column of plain numbers converts ten times faster than its cells can be examined.
        with contextlib.suppress(ValueError):
            cells = pd.Series(plain_numbers(cells), cells.index, name=cells.name)

    if kind == kind_of(cells) == "date":
        return pd.to_datetime(cells, utc=True)
    if kind == kind_of(cells) == "time":
        return cells
    if kind in (None, "number") and types.is_any_real_numeric_dtype(cells):
        values = cells.astype("float64")
    else:
        distinct = _Distinct.of(cells, notation)
        kind = kind or distinct.likeliest_kind(quiet)
        if kind == "category":
            return pd.Series(distinct.categories(notation), cells.index, name=cells.name)
        values = distinct.values(kind, notation).reindex(distinct.codes)
        values = values.set_axis(cells.index).rename(cells.name)
    return values if kind == "date" else _stored_as(values, kind or "number", notation)


def _in_plain_storage(cells: pd.Series, kind: Kind | None) -> pd.Series:
    if cells.dtype.kind == "m":
        return cells.astype("timedelta64[us]").dt.total_seconds()
    if isinstance(cells.dtype, pd.PeriodDtype) and kind != "category":
        return cells.dt.start_time
    return cells


def _stored_as(floats: pd.Series, kind: Kind, notation: Notation) -> pd.Series:
    if kind == "boolean":
        return floats.astype("boolean")
    if kind == "time":
        ticks = pa.array(floats.mul(1e6).round(), pa.int64()).cast(_TIME.pyarrow_dtype)
        return pd.Series(pd.arrays.ArrowExtensionArray(ticks), floats.index, name=floats.name)
    if (codes := numeric_codes(notation.missing)) and len(floats):
        floats = floats.mask(floats.isin([*codes, *np.array(codes, "float32").tolist()]))
    if (huge := floats.abs() > np.finfo("float32").max).any():
        raise ValueError(
            f"{first_cell(floats[huge])} is infinite or too large for float32. "
            "Rescale the column, or leave the cell empty."
        )
    return floats


@dataclasses.dataclass(frozen=True)
class _Distinct:
    """A column's distinct cells.

    Attributes:
        codes: Each cell's position among them, or -1.
        texts: Their text under their first row, or NaN for one that is marked as missing.
        stored: Their value where the cell held a number and not text, or else NaN.
    """

    codes: np.ndarray
    texts: pd.Series
    stored: np.ndarray

    @classmethod
    def of(cls, cells: pd.Series, notation: Notation) -> "_Distinct":
        try:
            codes, distinct = pd.factorize(cells)
        except (TypeError, NotImplementedError) as error:
            cause = f"Column {quoted(cells.name)} holds lists or records."
            raise TableError(cause, Remedy.DROP) from error
        stored = np.full(len(distinct), np.nan)
        if not isinstance(distinct.dtype, pd.StringDtype):
            stored[:] = [_stored_number(value) for value in distinct]
            distinct = [as_text(value, notation.decimal) for value in distinct]
        positions, first = np.unique(codes, return_index=True)
        rows = cells.index.to_flat_index() if cells.index.is_unique else pd.RangeIndex(len(cells))
        texts = pd.Series(pd.array(distinct, TEXT), rows[first[positions >= 0]], name=cells.name)
        # Databases pad text with NUL, which NumPy and TensorFlow would drop from a label.
        texts = texts.str.replace("\0", "").str.strip().str.normalize("NFC")
        return cls(codes, texts.mask(texts.isin(["", *notation.missing])), stored)

    def likeliest_kind(self, quiet: bool) -> Kind:
        filled = self.texts.notna().to_numpy()
        counts = np.bincount(self.codes[self.codes >= 0], minlength=len(filled))
        texts = self.texts.mask(~np.isnan(self.stored) & is_duration(self.texts), "0")
        return likeliest_kind(texts[filled], counts[filled], quiet)

    def categories(self, notation: Notation) -> pd.Categorical:
        texts = self.texts
        if codes := {value_key(code) for code in notation.missing}:
            is_code = [isinstance(text, str) and value_key(text) in codes for text in texts]
            texts = texts.mask(np.array(is_code, bool))
        # Whole numbers gain a ".0" in the parts of a table that had a gap.
        if (padded := matches(texts, r"-?\d+[.,]0")).any():
            whole = texts.str.slice(stop=-2)
            texts = texts.mask(padded & whole.isin(texts.dropna().tolist()), whole)
        return pd.Categorical(texts.array).take(self.codes, allow_fill=True)

    def values(self, kind: Kind, notation: Notation) -> pd.Series:
        """The number or moment at each position, or an error for the first that has none."""
        meant = (self.texts.notna() & ~self.texts.str.lower().isin(MISSING_WORDS)).to_numpy()
        words, stored = self.texts[meant], pd.Series(self.stored[meant], self.texts.index[meant])
        if kind == "boolean":
            found = words.str.lower().map(_TRUTH).astype("float64")
        else:
            written = words[stored.isna()]
            floats = stored.fillna(read_numbers(written, notation))
            found = _with_written_forms(floats, written, kind, notation)
        if found.isna().any():
            cause = f"{first_cell(words[found.isna()])} is not {_EXPECTED[kind]}."
            raise TableError(cause, Remedy.STRAY)
        return found.set_axis(np.flatnonzero(meant))


def _with_written_forms(
    floats: pd.Series, written: pd.Series, kind: Kind, notation: Notation
) -> pd.Series:
    """The numbers that can be of this kind, and the values of the texts that are."""
    if kind == "date":
        # Smaller numbers are spreadsheet serials or 20240131, and larger ones milliseconds.
        seconds = floats.where(floats.abs().between(1e8, 1e11))
        return either(from_unix_seconds(seconds), read_dates(written, notation))
    if kind == "time":
        # Small numbers alone are hours, parts of a day or 1830, and not seconds.
        is_seconds = floats.between(0, DAY) & (floats.max() > 2400 or floats.max() == 0)
        return (floats.where(is_seconds) % DAY).fillna(read_times(written))
    if len(written) and is_duration(written).all():
        return floats.fillna(read_durations(written))
    return floats


def _stored_number(value: Any) -> float:
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return pd.Timedelta(value).total_seconds()
    is_number = isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
    return float(value) if is_number else np.nan
