"""Cells as text, held and searched in one way on every version of pandas."""

import datetime
import re
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = (
    pd.StringDtype("pyarrow_numpy")
    if pd.__version__.startswith("2.2.")
    else pd.StringDtype("pyarrow", np.nan)
)

MISSING_WORDS = ("na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>")
"""Missing among numbers, booleans and dates. Among categories they can be real values."""


def matches(texts: pd.Series, pattern: str) -> pd.Series:
    """Whether each whole text fits an RE2 pattern, in any case. A missing one does not."""
    found = pc.match_substring_regex(pa.array(texts, pa.large_string()), f"(?i)^(?:{pattern})$")
    return pd.Series(np.asarray(found.fill_null(False)), texts.index)


def as_text(value: Any, decimal: str | None = None) -> str:
    """A cell as a file would show it, so that 3, 3.0 and "3" are one category."""
    if isinstance(value, float | np.floating | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal or ".")
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def value_key(text: str) -> object:
    """What the spellings of one number, truth value or day have in common."""
    is_thousands = re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text)
    if re.fullmatch(r"[-+]?[0-9]+([.,][0-9]*)?", text) and not is_thousands:
        return Decimal(text.replace(",", "."))
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(\d{4}-\d\d-\d\d)[T ]00:00:00$", r"\1", text)


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())
