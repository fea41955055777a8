"""Frames of other libraries, such as Arrow and Polars, as pandas frames."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa


def is_frame(data: Any) -> bool:
    """Whether the data has columns that carry names."""
    if isinstance(data, np.ndarray):
        return data.dtype.names is not None
    is_table = hasattr(data, "columns") or hasattr(data, "schema")
    return is_table and any(hasattr(data, way) for way in _WAYS_OUT)


def to_pandas(data: Any) -> Any:
    """A frame of any library as a DataFrame. Anything else comes back as it is."""
    if isinstance(data, pd.DataFrame) or not is_frame(data):
        return data
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data)
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if hasattr(data, "__arrow_c_stream__"):
        return pa.table(data).to_pandas()
    from pyarrow.interchange import from_dataframe

    return from_dataframe(data).to_pandas()


_WAYS_OUT = ("to_pandas", "__arrow_c_stream__", "__dataframe__")
