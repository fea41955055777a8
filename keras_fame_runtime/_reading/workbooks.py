"""The sheet of an xlsx workbook that holds the table."""

import contextlib
import io
import itertools
import re
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.cell import coordinate_to_tuple

from keras_fame_runtime._messages import Remedy, quoted, warn
from keras_fame_runtime._reading import limits
from keras_fame_runtime._reading.header import (
    HEADER_WITHIN,
    count_names,
    header_position,
    is_value,
)
from keras_fame_runtime._reading.rows import Grid, Row, filled, to_grid
from keras_fame_runtime._reading.text import is_blank

_STRICT = b"http://purl.oclc.org/ooxml/"
_NAMESPACES = {
    b"spreadsheetml/main": b"spreadsheetml/2006/main",
    b"officeDocument/relationships": b"officeDocument/2006/relationships",
}
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+):[A-Z]+(\d+)"')
_UNCOMPUTED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*>(?:[^<]*</f>)?(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(
    path: Path, names: Sequence[str], title: str | None, has_header: bool | None
) -> Grid:
    try:
        book = openpyxl.load_workbook(_transitional(path), read_only=True, data_only=True)
        with contextlib.closing(book):
            sheets = [sheet for sheet in book.worksheets if title in (None, sheet.title)]
            if not book.worksheets:
                raise ValueError(f"{path} has no sheet of cells. Save the table as CSV or xlsx.")
            if not sheets:
                raise ValueError(
                    f"{path} has no sheet {quoted(title)}, only {quoted(*book.sheetnames)}."
                )
            sheet = sheets[0] if title else _likeliest(sheets, names if has_header else None)
            return to_grid(_as_shown(sheet), names, has_header)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError(f"{path} is damaged or is not an xlsx workbook: {error}") from error


def _transitional(path: Path) -> Path | io.BytesIO:
    """The workbook under the usual namespaces. openpyxl skips the sheets of Strict Open XML."""
    with zipfile.ZipFile(path) as strict:
        with strict.open("_rels/.rels") as relationships:
            if _STRICT not in relationships.read(100_000):
                return path
        if sum(part.file_size for part in strict.infolist()) > limits.MAX_BYTES:
            raise ValueError(f"{path} unpacks to more than the limit of 1 GiB. Save it as CSV.")
        with zipfile.ZipFile(copy := io.BytesIO(), "w") as usual:
            for name in strict.namelist():
                xml = strict.read(name)
                for old, new in _NAMESPACES.items():
                    xml = xml.replace(_STRICT + old, b"http://schemas.openxmlformats.org/" + new)
                usual.writestr(name, xml)
    return copy


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs record a wrong size.
    return enumerate(sheet.iter_rows(values_only=True), 1)


def _as_shown(sheet: Any) -> Iterator[Row]:
    """With a merged cell in each of its rows, and a word where a formula has no saved value."""
    merged: dict[int, list[tuple[int, int]]] = {}
    formulas: dict[int, list[int]] = {}
    with sheet._get_source() as source:  # A sheet that is read row by row tells neither.
        xml = b""
        while chunk := source.read(2**22):
            xml = xml[-10_000:] + chunk
            for first, last in _MERGED.findall(xml):
                row, column = coordinate_to_tuple(first.decode())
                merged.setdefault(row, []).append((column - 1, int(last)))
            for cell in _UNCOMPUTED.findall(xml) if b"<f" in xml else ():
                row, column = coordinate_to_tuple(cell.decode())
                formulas.setdefault(row, []).append(column - 1)
    above: dict[int, tuple[Any, int]] = {}
    for number, cells in _rows(sheet):
        shown = dict.fromkeys(formulas.get(number, ()), "=formula without a saved value")
        if above and not all(map(is_blank, cells)):
            above = {column: each for column, each in above.items() if each[1] >= number}
            shown |= {column: value for column, (value, _) in above.items()}
        if shown:
            shown = dict(enumerate(cells)) | shown
            cells = [shown.get(column) for column in range(max(shown) + 1)]
        above |= {at: (cells[at], last) for at, last in merged.get(number, ()) if at < len(cells)}
        yield number, cells


def _likeliest(sheets: Sequence[Any], names: Sequence[str] | None) -> Any:
    """The first sheet with most of the names, preferring a visible one, then one with values."""

    def rank(sheet: Any) -> tuple[int, bool, bool]:
        top = [cells for _, cells in itertools.islice(filled(_rows(sheet)), HEADER_WITHIN)]
        if not top:
            return 0, False, False
        start = -1 if names is None else header_position(top, names)
        found = 1 if names is None else count_names(top[start], names)
        # A list of the columns and their meanings holds the names too, but hardly any values.
        rows_with_values = sum(any(map(is_value, cells)) for cells in top[start + 1 :])
        return found, sheet.sheet_state == "visible", rows_with_values > (len(top) - start - 1) / 2

    ranks = [rank(sheet) for sheet in sheets]
    best = sheets[ranks.index(max(ranks))]
    found, is_visible, _ = max(ranks)
    if found and not is_visible:
        warn(f"Reading the hidden sheet {quoted(best.title)}.", Remedy.SHEET)
    elif found and ranks.count(max(ranks)) > 1:
        warn(f"Reading only the sheet {quoted(best.title)}.", Remedy.SHEET)
    return best
