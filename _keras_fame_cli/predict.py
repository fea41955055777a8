"""Write a trained model's predictions for a table to standard output, as CSV."""

import argparse
import sys
from pathlib import Path

from _keras_fame_cli._tables import add_table_arguments, read_table, table_warnings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder that train wrote")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from keras_fame.tabular.internal import TableModel
    from keras_fame_runtime.internal import warn_about_empty_rows

    with table_warnings():
        model = TableModel.load(args.folder)
        names = [column.name for column in model.columns]
        known = set(model.classes or ()).union(*(column.categories for column in model.columns))
        cells, notation = read_table(args, names, known)
        warn_about_empty_rows(cells)
        predictions = model.predict(model.read(cells, notation))
    predictions.to_csv(sys.stdout.buffer, index=False, lineterminator="\n", encoding="utf-8")
