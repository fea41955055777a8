"""Score a trained model on newly labelled rows, beside what training promised."""

import argparse
import dataclasses
import json
import math
from pathlib import Path

from _keras_fame_cli._messages import table_messages
from _keras_fame_cli._tables import add_table_arguments, table_options

_FORMAT_VERSION = 1
_DEGRADED = 3  # An error exits with 1, and a wrong argument with 2.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a folder that train wrote")
    add("--target", metavar="COLUMN", help="the true values (default: as in training)")
    add("--interval", type=float, metavar="COVERAGE", help="the interval to check (default: 0.9)")
    add("--fail-if-degraded", action="store_true", help=f"exit with status {_DEGRADED} if it has")
    add(
        "--tolerance",
        type=_share,
        default=0.2,
        metavar="SHARE",
        help="how far the error may exceed the promised one, beyond noise (default: 0.2)",
    )
    add("--json", action="store_true", help="print the figures as JSON")
    add_table_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from _keras_fame_cli._findings import findings
    from keras_fame_runtime.internal import LabelledRows, TableRunner, evaluate

    with table_messages():
        model = TableRunner(args.folder)
        model.require(args.interval, checks=False)
        target = args.target or (model.spec.roles and model.spec.roles.target)
        if not target:
            raise ValueError(
                f"{args.folder} was trained by an earlier release, which did not record its "
                "target. Pass --target."
            )
        rows = LabelledRows.read(model.spec, args.table, target, *table_options(args))
        evaluation = evaluate(model, rows, args.interval, args.tolerance)
    if args.fail_if_degraded and evaluation.degraded is None:
        raise ValueError(
            f"--fail-if-degraded needs the error that training measured, and {args.folder} has no "
            "record of it. Restore its report.json, or train again."
        )
    if args.json:
        figures = {"format_version": _FORMAT_VERSION, **dataclasses.asdict(evaluation)}
        print(json.dumps(figures, indent=1))
    else:
        print(findings(evaluation))
    return _DEGRADED if args.fail_if_degraded and evaluation.degraded else 0


def _share(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError("expected a share of 0 or more, such as 0.2")
    return float(text)
