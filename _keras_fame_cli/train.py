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


def _train(args: argparse.Namespace, tables: "list[TrainingTable]") -> None:
    from keras_fame.tabular import Comparison, FaMeClassifier, FaMeRegressor, compare
    from keras_fame.tabular.internal import publish, write_reports
    from keras_fame_runtime.internal import for_each_target, quoted

    names = [str(table.target.name) for table in tables]
    options = {"steps": args.steps, "tune": args.tune, "random_state": args.seed, "verbose": 1}

    def compared(position: int) -> Comparison:
        table = tables[position]
        if len(tables) > 1:
            print(
                f"Target {position + 1} of {len(tables)}: {quoted(names[position])}",
                file=sys.stderr,
            )
        return compare(
            (FaMeClassifier if table.classify else FaMeRegressor)(**options),
            table.main,
            table.target,
            table.aux,
            groups=table.groups,
            time=table.time,
            sample_weight=table.weights,
        )

    with output_folder(args.out, overwrite=args.overwrite) as folder:
        comparisons = for_each_target(names, compared)
        print("Exporting and verifying the model", file=sys.stderr)
        publish(comparisons, tables, folder, onnx=args.onnx)
        write_reports(comparisons, folder, f"Predicting {', '.join(names)} from {args.table.name}")

    for name, comparison in zip(names, comparisons, strict=True):
        print(f"{quoted(name)}: {comparison.verdict}\n" if len(names) > 1 else comparison.verdict)
    print(f"Saved it in {args.out}. See {args.out / 'report.html'}")


def _read(args: argparse.Namespace) -> "list[TrainingTable]":
    """Read and check the whole table, so that a mistake in it is reported before Keras loads."""
    import pyarrow

    from keras_fame_runtime.internal import check_together, kind_of, quoted, with_each_other

    print(f"Reading {args.table}", file=sys.stderr)
    tables = read_for_training(args)
    main, aux = tables[0].main, tables[0].aux
    check_together(tables := with_each_other(tables))
    pyarrow.default_memory_pool().release_unused()  # It would keep the room of the file's text.
    kinds = Counter(kind_of(values) for _, values in main.items())
    columns = (
        f"Main columns: {', '.join(f'{count} {kind}' for kind, count in kinds.most_common())}. "
        f"Auxiliary columns: {0 if aux is None else aux.shape[1]}"
    )

    def task(table: "TrainingTable") -> str:
        classes = f"classification, {table.target.nunique()} classes"
        hint = "" if args.task else " (--task overrides)"
        return f"Task: {classes if table.classify else 'regression'}{hint}."

    if len(tables) == 1:
        labelled = f"{tables[0].target.count():,} with a target"
        lines = [f"Read {len(main):,} rows, {labelled}. {columns}. {task(tables[0])}"]
    else:
        lines = [f"Read {len(main):,} rows. {columns}, and for each target the others."]
        lines += [
            f"  {quoted(x.target.name)} is in {x.target.count():,}. {task(x)}" for x in tables
        ]
    print(*lines, sep="\n", file=sys.stderr)
    return tables


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) < 2**32:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} to {2**32 - 1}")
        return int(text)

    return integer
