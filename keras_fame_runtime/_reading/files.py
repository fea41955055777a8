"""From a CSV, TSV, xlsx or Parquet file to a DataFrame of its cells, indexed by row number."""

import contextlib
import csv
import dataclasses
import io
import itertools
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa

from keras_fame_runtime._messages import Remedy, TableError, quoted, warn
from keras_fame_runtime._reading.names import name_key

MAX_ROWS = 1_000_000
MAX_COLUMNS = 2_000
MAX_CELLS = 50_000_000
MAX_BYTES = 2**30

_HEADER_WITHIN = 50
_GAPS_EXAMINED = 1_000
_CHUNK_CELLS = 500_000
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".gz", ".zip"}
_FILLED_LINE = re.compile(rb"\w[^\r\n]*")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?")

_Row: TypeAlias = tuple[int, Sequence[Any]]
"""The number that an editor shows beside a row, and its cells."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a file holds its table. What is `None` is told from the file."""

    sep: str | None = None
    encoding: str | None = None
    sheet: str | None = None


def read_cells(
    path: Path, names: Sequence[str], layout: Layout, known: Collection[str] = ()
) -> tuple[pd.DataFrame, Layout]:
    """Read the table whose header holds `names`, leaving text as text.

    `known` texts are categories, so a last row that starts with one, like "Average", is data.
    An unnamed column is named "".
    """
    suffix = path.suffix.lower()
    if suffix in _OTHER_FORMATS:
        raise ValueError(f"Cannot read {suffix} files. Save {path} as CSV, xlsx or Parquet.")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than the limit of 1 GiB. Use a sample of its rows.")
    if suffix in {".parquet", ".pq"}:
        return _read_parquet(path), layout
    if suffix in {".xlsx", ".xlsm"}:
        return _without_summary(_read_workbook(path, names, layout.sheet), known), layout
    frame = _read_text(path, names, layout.sep, layout.encoding)
    layout = dataclasses.replace(layout, sep=frame.attrs.pop("sep"))
    return _without_summary(frame, known), layout


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            _check_size(file.metadata.num_rows, file.metadata.num_columns)
            frame = file.read().to_pandas()
    except pa.ArrowException as error:
        raise ValueError(f"{path} is damaged or is not a Parquet file: {error}") from error
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()
    frame.columns = [str(name).strip() for name in frame.columns]
    return frame.set_axis(range(1, len(frame) + 1))


def _read_workbook(path: Path, names: Sequence[str], title: str | None) -> pd.DataFrame:
    import openpyxl

    def rows(sheet: Any) -> Iterator[_Row]:
        sheet.reset_dimensions()  # Some programs record a wrong size.
        return _filled(enumerate(sheet.iter_rows(values_only=True), 1))

    def matches(sheet: Any) -> int:
        top = itertools.islice(rows(sheet), _HEADER_WITHIN)
        return max((_matches(cells, names) for _, cells in top), default=0)

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with contextlib.closing(book):
            sheets = [sheet for sheet in book.worksheets if title in (None, sheet.title)]
            if not sheets:
                raise ValueError(
                    f"{path} has no sheet {quoted(title)}, only {quoted(*book.sheetnames)}."
                )
            scores = [matches(sheet) for sheet in sheets]
            best = sheets[scores.index(max(scores))]
            if max(scores) and scores.count(max(scores)) > 1:
                warn(f"Reading only the sheet {quoted(best.title)}.", Remedy.SHEET)
            return _frame(rows(best), names, 0, from_text=False)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is damaged or is not an xlsx workbook: {error}") from error


def _read_text(
    path: Path, names: Sequence[str], sep: str | None, encoding: str | None
) -> pd.DataFrame:
    import clevercsv

    data = path.read_bytes()
    encoding = encoding or _encoding(data)

    def lines() -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(data), encoding, newline="")

    try:
        if sep is None:
            sample = "".join(itertools.islice(lines(), 2 * _HEADER_WITHIN))[:50_000]
            sample = sample.replace("\0", "")  # The detector refuses what cells are padded with.
            dialect = clevercsv.Detector().detect(sample, list(",;\t|")) if sample else None
            sep = (dialect and dialect.delimiter) or ","
        reader = csv.reader(lines(), delimiter=sep, skipinitialspace=True, strict=True)
        rows = _filled((reader.line_num, row) for row in reader)
        frame = _frame(rows, names, sum(1 for _ in _FILLED_LINE.finditer(data)), from_text=True)
    except UnicodeError as error:
        raise TableError(f"{path} is not {encoding} text.", Remedy.ENCODING) from error
    except csv.Error as error:
        raise TableError(
            f"Cannot split row {reader.line_num} at {sep!r} ({error}). "
            "Look for an unclosed quotation mark there or above.",
            Remedy.SEPARATOR,
        ) from error
    if frame.shape[1] == 1 and not _matches(list(frame.columns), names):
        raise TableError(f"The table has one column, {quoted(*frame.columns)}.", Remedy.SEPARATOR)
    _warn_about_swallowed_rows(frame, sep)
    frame.attrs["sep"] = sep
    return frame


def _warn_about_swallowed_rows(frame: pd.DataFrame, sep: str) -> None:
    """Two stray quotation marks, such as ditto marks, make one cell of the rows between them."""
    for number, row in pd.concat([frame.head(1), _after_gaps(frame)]).iterrows():
        cells = [cell for cell in row if isinstance(cell, str) and "\n" in cell]
        if any(cell.count(sep) >= max(len(row) - 1, 1) for cell in cells):
            warn(
                f"A quoted cell that ends in row {number} seems to hold other rows. Look for a "
                "stray quotation mark there and above."
            )
            return


def warn_about_empty_rows(cells: pd.DataFrame) -> None:
    """Predictions are matched with rows by position, so say where that fails."""
    for number, row in _after_gaps(cells).iterrows():
        if not any(isinstance(cell, str) and "\n" in cell for cell in row):
            warn(f"Empty rows, first row {number - 1}, get no line in the output.")
            return


def _after_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    """The first rows that span several lines or follow an empty one."""
    return frame[frame.index.to_series().diff() > 1].head(_GAPS_EXAMINED)


def _encoding(data: bytes) -> str:
    import chardet

    encoding = chardet.detect(data, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise TableError("The file is not text in Unicode or Windows-1252.", Remedy.ENCODING)
    if encoding == "Windows-1252":
        warn("Reading the file as Windows-1252.", Remedy.ENCODING)
    return encoding


def _frame(rows: Iterator[_Row], names: Sequence[str], lines: int, from_text: bool) -> pd.DataFrame:
    """The rows under the header. A count of `lines`, if known, refuses a long table unread."""
    top = list(itertools.islice(rows, _HEADER_WITHIN))
    if not top:
        raise ValueError("The file is empty.")
    start = _header_position(top, names)
    header = ["" if _blank(cell) else str(cell).strip() for cell in top[start][1]]
    named = max(position for position, name in enumerate(header) if name) + 1
    width = len(header) if from_text else max(len(cells) for _, cells in top)
    _check_size(lines - start - 1, named)
    width = min(width, MAX_COLUMNS)

    def fitted(number: int, cells: Sequence[Any]) -> Sequence[Any]:
        if len(cells) == width:
            return cells
        if (from_text and len(cells) < named) or not all(map(_blank, cells[width:])):
            raise TableError(
                f"Row {number} has {len(cells)} cells, starting with {quoted(cells[0])}, but the "
                f"header in row {top[start][0]} has {named}.",
                Remedy.SEPARATOR,
            )
        return [*cells[:width], *[None] * (width - len(cells))]

    body = itertools.chain(top[start + 1 :], rows)
    dtype = "str" if from_text else object
    chunks = [pd.DataFrame(columns=range(width), dtype=dtype)]
    while chunk := list(itertools.islice(body, _CHUNK_CELLS // width)):
        _check_size(sum(map(len, chunks)) + len(chunk), named)
        numbers = [number for number, _ in chunk]
        chunks.append(pd.DataFrame([fitted(*row) for row in chunk], numbers, dtype=dtype))
    return pd.concat(chunks).set_axis([*header, *[""] * width][:width], axis="columns")


def _header_position(top: Sequence[_Row], names: Sequence[str]) -> int:
    """The row that holds most of `names`, or else the first that is as wide as a header."""
    widths = [sum(not _blank(cell) for cell in cells) for _, cells in top]
    first_full = widths.index(max(widths))

    def rank(position: int) -> tuple[int, bool]:
        cells = top[position][1]
        # Lower down, a name beside a number is a value that happens to be spelled like a column.
        is_data = position > first_full and any(
            re.fullmatch(r"[-+]?[\d.,]+", str(cell)) for cell in cells
        )
        return 0 if is_data else _matches(cells, names), widths[position] > max(widths) / 2

    return max(range(len(top)), key=rank)


def _without_summary(frame: pd.DataFrame, known: Collection[str]) -> pd.DataFrame:
    """Drop last rows that start with a word like "Total" that no other row has there."""
    while len(frame) > 2:
        position, cell = next(item for item in enumerate(frame.iloc[-1]) if not _blank(item[1]))
        is_summary = _SUMMARY.fullmatch(name_key(cell)) and cell.strip() not in known
        if not is_summary or (frame.iloc[:, position] == cell).sum() > 1:
            break
        warn(f"Leaving out row {frame.index[-1]}, which starts with {quoted(cell)}.")
        frame = frame.iloc[:-1]
    return frame


def _matches(cells: Sequence[Any], names: Sequence[str]) -> int:
    return len({name_key(cell) for cell in cells if cell is not None} & set(map(name_key, names)))


def _filled(rows: Iterator[_Row]) -> Iterator[_Row]:
    return (row for row in rows if not all(map(_blank, row[1])))


def _blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _check_size(rows: int, columns: int) -> None:
    for count, limit, unit in [
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ]:
        if count > limit:
            raise ValueError(f"The table is beyond the limit of {limit:,} {unit}. Use part of it.")
