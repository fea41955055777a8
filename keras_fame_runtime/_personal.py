"""Which of a column's values may be stored. Those that name a person or a sample may not."""

import math
import re

import numpy as np
import pandas as pd

from keras_fame_runtime._reading.cells import kind_of

_ENOUGH_ROWS = 20
_LEAST_ROWS, _LEAST_SHARE = 5, 0.2
"""A category needs that many rows, or in a tiny table that share of them."""
_MANY_RARE, _RARE_SHARE, _LEAST_AMONG_NAMES = 20, 0.25, 20
"""If that many rarer texts fill that share of a column, it holds names, and needs more rows."""
_ENOUGH_GROUPS = 10
_EMAIL_ADDRESS = re.compile(r"\w@[\w-]+(\.[\w-]+)*\.[a-zA-Z]{2}")
_NAMED_AS_ID = re.compile(r"(\b|_)(id|Id|ID)$|[a-z](Id|ID)$")
_LEAST_LONG_CODE = 1e5


def shared_texts(values: pd.Series, groups: np.ndarray | None = None) -> tuple[str, ...]:
    """The sorted texts that enough rows share for a model to learn and store them.

    A text that only one of many `groups` has names that group, however many rows it fills.
    """
    counts = values.value_counts()
    counts, least = counts[counts > 0], min(_LEAST_ROWS, math.ceil(_LEAST_SHARE * len(values)))
    rare = counts[counts < least]
    if len(rare) >= _MANY_RARE and rare.sum() >= _RARE_SHARE * counts.sum():
        least = _LEAST_AMONG_NAMES
    if groups is not None and len(np.unique(groups)) >= _ENOUGH_GROUPS:
        owners = pd.Series(groups).groupby(values.array, observed=True).nunique()
        counts = counts[counts.index.isin(owners.index[owners > 1])]
    return tuple(sorted(x for x in counts.index[counts >= least] if not _EMAIL_ADDRESS.search(x)))


def is_identifier(values: pd.Series) -> bool:
    """Whether a column names its rows: text that few of them share, a count, or a numeric ID."""
    present = values.dropna()
    if kind_of(values) == "category":
        return len(present) > 0 and not shared_texts(values)
    if not _are_many_whole_numbers(present):
        return False
    is_count = present.max() - present.min() < 1.25 * len(present)
    return present.is_unique and bool(is_count or _NAMED_AS_ID.search(str(values.name)))


def disguised(cuts: np.ndarray, known: pd.Series) -> np.ndarray:
    """A column's quantiles, without the digits that would make one a person's number.

    Long whole numbers may be amounts as well as telephone numbers, so they keep the digits that
    show a drift. An identifier's quantiles show none.
    """
    if not _are_many_whole_numbers(known):
        return cuts
    is_id = _NAMED_AS_ID.search(str(known.name)) and known.nunique() >= _ENOUGH_ROWS
    if is_id or is_identifier(known):
        return cuts[:0]
    if len(cuts) < 2 or np.median(np.abs(cuts)) < _LEAST_LONG_CODE:
        return cuts
    place = 10.0 ** np.floor(np.log10(np.median(np.diff(cuts))))
    return np.unique((np.round(cuts / place) * place).astype(cuts.dtype))


def _are_many_whole_numbers(present: pd.Series) -> bool:
    is_numeric = kind_of(present) == "number" and len(present) >= _ENOUGH_ROWS
    return is_numeric and not (present.to_numpy() % 1).any()
