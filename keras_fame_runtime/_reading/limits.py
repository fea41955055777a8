"""The largest file that is read."""

MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000
MAX_BYTES = 2**30


def check_shape(rows: int, columns: int) -> None:
    for count, limit, unit in [
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ]:
        if count > limit:
            raise ValueError(f"The table is beyond the limit of {limit:,} {unit}. Use part of it.")
