"""Train a model on a table, say whether its auxiliary columns helped, and export it."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from _keras_fame_cli._output import check_output, output_folder
from _keras_fame_cli._tables import add_list, add_table_arguments, read_table, table_warnings

if TYPE_CHECKING:
    from keras_fame_runtime.internal import TrainingTable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--target", required=True, metavar="COLUMN", help="what to predict; empty means no label")
    add_list(parser, "--aux", "A,B", "columns that will be missing in production")
    add_list(parser, "--drop", "A,B", "columns to leave out")
    add_list(parser, "--categorical", "A,B", "columns that are categories, whatever they look like")
    add("--task", choices=["classification", "regression"], help="default: told from the target")
    held_out = parser.add_mutually_exclusive_group()
    held_out.add_argument("--group", metavar="COLUMN", help="hold out whole groups of rows")
    held_out.add_argument("--time", metavar="COLUMN", help="hold out the latest rows")
    add("--tune", type=_at_least(0), default=0, metavar="TRIALS", help="search for settings first")
    add("--steps", type=_at_least(1), metavar="N", help="training steps (default: from the data)")
    add("--seed", type=_at_least(0), default=0, metavar="N", help="default: 0")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to create")
    add("--overwrite", action="store_true", help="replace an earlier model in DIR")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.out, args.overwrite)

    import pyarrow

    from keras_fame.tabular import FaMeClassifier, FaMeRegressor, compare
    from keras_fame.tabular.internal import TableModel

    with table_warnings(), output_folder(args.out, overwrite=args.overwrite) as folder:
        print(f"Reading {args.table}", file=sys.stderr)
        table = _read(args)
        pyarrow.default_memory_pool().release_unused()  # It would keep the room of the file's text.
        estimator = (FaMeClassifier if table.classify else FaMeRegressor)(
            steps=args.steps, tune=args.tune, random_state=args.seed, verbose=1
        )
        comparison = compare(
            estimator, table.main, table.target, table.aux, groups=table.groups, time=table.time
        )
        print("Exporting and verifying the model", file=sys.stderr)
        TableModel.of(comparison.estimator, table.notation).save(folder, table.main)
        comparison.write_report(folder, f"Predicting {table.target.name} from {args.table.name}")

    trained = "with" if comparison.best == "percolated" else "without"
    print(comparison.verdict)
    print(f"Saved the network trained {trained} auxiliary columns. See {args.out / 'report.html'}")


def _read(args: argparse.Namespace) -> "TrainingTable":
    from keras_fame_runtime.internal import Roles, assign_roles, kind_of

    roles = Roles(args.target, args.aux, args.drop, args.categorical, args.group, args.time)
    cells, notation = read_table(args, roles.names())
    table = assign_roles(cells, roles, notation, args.task)
    kinds = Counter(kind_of(values) for _, values in table.main.items())
    task = f"classification, {table.target.nunique()} classes" if table.classify else "regression"
    print(
        f"Read {len(table.main):,} rows, {table.target.count():,} with a target. Main columns: "
        f"{', '.join(f'{count} {kind}' for kind, count in kinds.most_common())}. "
        f"Auxiliary columns: {0 if table.aux is None else table.aux.shape[1]}. "
        f"Task: {task}{'' if args.task else ' (--task overrides)'}.",
        file=sys.stderr,
    )
    return table


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) < 2**32:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {2**32 - 1}")
        return int(text)

    return integer
