"""Train again with a folder's roles and flags, add the next version, and keep the earlier model."""

import argparse
import dataclasses
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from _keras_fame_cli._earlier import EARLIER, check_replaceable, recover, replace_model
from _keras_fame_cli._fitting import check_and_describe, fit_into
from _keras_fame_cli._messages import table_messages
from _keras_fame_cli._output import exported_files, require_onnx
from _keras_fame_cli._tables import add_table_arguments

if TYPE_CHECKING:
    from keras_fame_runtime.internal import Roles, TableSpec, TrainingTable

_OPTIONS = ("steps", "tune", "random_state")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder that train wrote")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from keras_fame_runtime.internal import TableSpec

    recover(folder := args.folder.expanduser())
    spec, onnx = TableSpec.load(folder), "model.onnx" in exported_files(folder)
    if spec.roles is None:
        raise ValueError(
            f"{folder} was trained by an earlier release, which did not record its roles. Repeat "
            "its train command once, with --overwrite."
        )
    check_replaceable(folder, onnx)
    if onnx:
        require_onnx()
    options = {name: spec.parameters[name] for name in _OPTIONS if name in spec.parameters}
    with table_messages():
        check_and_describe(tables := _read(args, spec, spec.roles), guessed_task=False)

        from keras_fame.export.internal import scratch_folder

        with scratch_folder() as scratch:
            (draft := scratch / "draft").mkdir()
            verdict = fit_into(draft, tables, options, onnx, args.table.name)
            _warn_about_classes(spec, TableSpec.load(draft))
            version, replaced = replace_model(folder, draft)
    print(verdict)
    print(f"Saved it in {folder}, as saved_model/{version}. See {folder / 'report.html'}")
    print(f"The earlier model is in {folder / EARLIER / str(replaced)}, for `keras-fame restore`.")


def _read(args: argparse.Namespace, spec: "TableSpec", roles: "Roles") -> "list[TrainingTable]":
    """The table as training read its own. The inputs and the kinds of output stay the same."""
    from keras_fame_runtime.internal import Layout, Notation, as_logs, read_training_tables, warn

    print(f"Reading {args.table}", file=sys.stderr)
    tasks = ",".join("classification" if x.classes else "regression" for x in spec.targets)
    then, written = spec.layout, spec.notation
    layout = Layout(
        args.sep or spec.flags.get("sep"),
        args.encoding or then.encoding,
        args.sheet or then.sheet,
        bool(then.header and not args.no_header),
    )
    notation = Notation(
        args.decimal or spec.flags.get("decimal"),
        args.dates or written.dates,
        tuple(dict.fromkeys([*written.missing, *args.na])),
        usual_decimal=written.decimal,
        usual_dates=written.usual_dates,
    )
    roles = dataclasses.replace(roles, task=tasks)
    fixed = spec.given()
    names = {x.name for x in fixed} | {x.name for x in spec.targets if x.name is not None}
    tables = read_training_tables(
        args.table, roles, layout, notation, spec.history, fixed, sorted(names)
    )
    if not then.header and (width := tables[0].layout.width) != then.width:
        raise ValueError(
            f"The table has {width} columns and no header. Give it all {then.width} columns of "
            "the training table."
        )
    if (rows := len(tables[0].main)) < (spec.rows or 0):
        warn(
            f"The table has {rows:,} rows, and the earlier model learnt from {spec.rows:,}. The "
            "new one learns from this table alone, so add the earlier rows if they still hold."
        )
    return as_logs(tables)


def _warn_about_classes(before: "TableSpec", after: "TableSpec") -> None:
    from keras_fame_runtime.internal import quoted, warn

    for then, now in zip(before.targets, after.targets, strict=True):
        if changed := sorted({*(then.classes or ())} ^ {*(now.classes or ())}):
            warn(
                f"Only one of the two models has the class {quoted(*changed)}. A client that takes "
                "the probabilities by position needs the new manifest."
            )
