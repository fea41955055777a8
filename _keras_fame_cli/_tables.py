"""What `train` and `predict` share: how a table is named on the command line, and read."""

import argparse
import codecs
import contextlib
import csv
import sys
import warnings
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from keras_fame_runtime.internal import Notation


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table", type=_file, metavar="TABLE", help="a CSV, TSV, xlsx or Parquet file"
    )
    group = parser.add_argument_group("reading the table, where it cannot be told from the file")
    add_list(group, "--na", "CODES", "further codes for a missing value, as in --na=-999,?")
    group.add_argument("--sep", type=_separator, help="the character between cells, or 'tab'")
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="'.' or ','")
    group.add_argument("--dates", choices=["day-first", "month-first"], help="to read 01/02/2024")
    group.add_argument("--encoding", type=_encoding, help="such as cp1251 or shift_jis")
    group.add_argument("--sheet", help="the workbook's sheet (default: the one with the columns)")


def add_list(parser: argparse._ActionsContainer, flag: str, metavar: str, help: str) -> None:
    parser.add_argument(flag, type=_items, action="extend", default=[], metavar=metavar, help=help)


def read_table(
    args: argparse.Namespace, names: Sequence[str], known: Collection[str] = ()
) -> "tuple[pd.DataFrame, Notation]":
    from keras_fame_runtime.internal import Notation, read_cells

    cells = read_cells(
        args.table, names, sep=args.sep, encoding=args.encoding, sheet=args.sheet, known=known
    )
    doubt_points = cells.attrs.pop("sep", None) == ";"
    return cells, Notation(args.decimal, args.dates, tuple(args.na), doubt_points, has_flags=True)


@contextlib.contextmanager
def table_warnings() -> Iterator[None]:
    """Show each warning about the table on one line, and none about libraries' internals."""
    from keras_fame_runtime.internal import TableWarning

    def show(message: object, *_: object, **__: object) -> None:
        print(f"keras-fame: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("default", TableWarning)
        warnings.showwarning = show
        yield


def _items(text: str) -> list[str]:
    """A comma-separated list, in which an item that holds a comma is quoted as in CSV."""
    row = next(csv.reader([text.replace("\n", " ").replace("\r", " ")], skipinitialspace=True))
    return [item.strip() for item in row if item.strip()]


def _file(text: str) -> Path:
    if not Path(text).exists() or Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"there is no file {text!r}")
    return Path(text)


def _separator(text: str) -> str:
    separator = "\t" if text in ("tab", r"\t") else text
    if len(separator) != 1:
        raise argparse.ArgumentTypeError("expected one character, or 'tab'")
    return separator


def _encoding(text: str) -> str:
    try:
        "a".encode(text)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a known text encoding") from None
    return "utf-8-sig" if codecs.lookup(text).name == "utf-8" else text
