"""Train a model on a table, say whether its auxiliary columns helped, and export it."""

import argparse
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from _keras_fame_cli._messages import table_messages
from _keras_fame_cli._output import check_output, output_folder
from _keras_fame_cli._tables import add_role_arguments, add_table_arguments, read_for_training

if TYPE_CHECKING:
    from keras_fame_runtime.internal import TrainingTable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_role_arguments(parser)
    add("--tune", type=_at_least(0), default=0, metavar="TRIALS", help="search for settings first")
    add("--steps", type=_at_least(1), metavar="N", help="training steps (default: from the data)")
    add("--seed", type=_at_least(0), default=0, metavar="N", help="default: 0")
    add("--onnx", action="store_true", help="also write ONNX files")
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to create")
    add("--overwrite", action="store_true", help="replace an earlier model in DIR")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    check_output(args.out, args.overwrite, args.onnx)
    with table_messages():
        _train(args, _read(args))


def _train(args: argparse.Namespace, table: "TrainingTable") -> None:
    from keras_fame.tabular import FaMeClassifier, FaMeRegressor, compare
    from keras_fame.tabular.internal import publish

    with output_folder(args.out, overwrite=args.overwrite) as folder:
        estimator = (FaMeClassifier if table.classify else FaMeRegressor)(
            steps=args.steps, tune=args.tune, random_state=args.seed, verbose=1
        )
        comparison = compare(
            estimator,
            table.main,
            table.target,
            table.aux,
            groups=table.groups,
            time=table.time,
            sample_weight=table.weights,
        )
        print("Exporting and verifying the model", file=sys.stderr)
        publish(comparison, table, folder, estimator.get_params(), onnx=args.onnx)
        comparison.write_report(folder, f"Predicting {table.target.name} from {args.table.name}")

    print(comparison.verdict)
    print(f"Saved it in {args.out}. See {args.out / 'report.html'}")


def _read(args: argparse.Namespace) -> "TrainingTable":
    """Read and check the whole table, so that a mistake in it is reported before Keras loads."""
    import pyarrow

    from keras_fame_runtime.internal import kind_of

    print(f"Reading {args.table}", file=sys.stderr)
    table = read_for_training(args)
    table.check()
    pyarrow.default_memory_pool().release_unused()  # It would keep the room of the file's text.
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
