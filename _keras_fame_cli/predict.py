"""Write a trained model's predictions for a table to standard output, as CSV."""

import argparse
import re
import sys
from pathlib import Path

from _keras_fame_cli._messages import table_messages
from _keras_fame_cli._tables import add_table_arguments, table_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder that train wrote")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from keras_fame_runtime.internal import TableRunner

    with table_messages():
        model = TableRunner(args.folder)
        predictions = model.predict(model.spec.read_file(args.table, *table_options(args)))
    if model.spec.classes:
        written = {label: _inert(label) for label in model.spec.classes}
        predictions["prediction"] = predictions["prediction"].map(written)
    predictions.to_csv(sys.stdout.buffer, index=False, lineterminator="\n", encoding="utf-8")


def _inert(label: str) -> str:
    """Put an apostrophe before what a spreadsheet would run. Numbers and lone signs are safe."""
    is_safe = re.fullmatch(r"[-+=@]|[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", label)
    return "'" + label if label.startswith(("=", "@", "+", "-")) and not is_safe else label
