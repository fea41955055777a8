"""Data frames of any library, and pandas' nullable types, as NumPy arrays."""

from typing import Any

import keras
import numpy as np


def column_names(values: Any) -> list[str] | None:
    """Return the names of a pandas, Polars or Arrow table's columns, or `None` for other values."""
    names = getattr(values, "column_names", None) or getattr(values, "columns", None)
    return None if names is None else [str(name) for name in names]


def is_sparse(values: Any) -> bool:
    """Return whether `values` is one of SciPy's sparse matrices or arrays."""
    return hasattr(values, "toarray")


def as_array(values: Any) -> np.ndarray:
    """Return `values` as an array: of floats with NaN for gaps, if it mixes kinds of number."""
    if is_sparse(values):
        raise TypeError("An input is a sparse matrix, but arrays must be dense. Call `toarray()`.")
    array = np.asarray(values)
    if array.dtype != object or all(isinstance(v, str | bytes) for v in array.flat):
        return array
    import pandas as pd

    try:
        return np.where(pd.isna(array), np.nan, array).astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            "An input mixes numbers with text, dates or other objects. Encode those columns as "
            f"numbers, text as one-hot columns. Converting failed with: {error}"
        ) from None


def without_frames(data: Any) -> Any:
    """Return `data` with an array in place of each frame or series. Tensors stay as they are."""

    def convert(leaf: Any) -> Any:
        return as_array(leaf) if hasattr(leaf, "to_numpy") or column_names(leaf) else leaf

    return keras.tree.map_structure(convert, data)
