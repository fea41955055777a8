"""What `keras-fame predict` and a mistyped column cost, in this tree and in a released one.

    python -m benchmarks.speed.command --data-dir DATA --release DIR

DIR is a checkout of the release. It trains the folders that both trees predict from, and they are
kept for the next run. The trees take turns, each in a new process of this Python.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks._common import markdown_table

TABLES = {
    "student-por.csv": ("G3", "G1,G2"),
    "gt_2011.csv": ("NOX", "AFDP,GTEP,TIT,TAT,CDP,CO"),
}
# `python -c` looks in the working directory first, so each tree runs its own code.
PROGRAM = [sys.executable, "-c", "import sys, _keras_fame_cli as cli; sys.exit(cli.main())"]


class Run(NamedTuple):
    cpu_seconds: float
    megabytes: float
    output: str


def run(tree: Path, arguments: list[object], status: int = 0, program: list[str] = PROGRAM) -> Run:
    """Run a tree's command. The output is its standard output, or its errors if it is to fail."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        child = subprocess.Popen(
            [*program, *map(str, arguments)], cwd=tree, stdout=out, stderr=errors
        )
        _, ending, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(ending)
        out.seek(0)
        errors.seek(0)
        if child.returncode != status:
            sys.exit(f"{arguments[:1]} ended with {child.returncode} in {tree}:\n{errors.read()}")
        output = (errors if status else out).read()
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output)


def in_turns(
    trees: list[Path], arguments: list[object], repeats: int, status: int = 0
) -> tuple[list[str], list[str]]:
    """Return the cells of a row of medians, and each tree's output."""
    rounds = [[run(tree, arguments, status) for tree in trees] for _ in range(repeats)]
    seconds, peaks = np.median([[one[:2] for one in runs] for runs in rounds], axis=0).T
    cells = [*(f"{s:.1f} s" for s in seconds), f"{seconds[1] / seconds[0]:.2f}"]
    return cells + [f"{peak:.0f} MB" for peak in peaks], [one.output for one in rounds[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds tables/")
    parser.add_argument("--release", type=Path, required=True, metavar="DIR")
    parser.add_argument("--folders", type=Path, default=Path("results/released-folders"))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    if not (args.release / "_keras_fame_cli").is_dir():
        parser.error(f"{args.release} is not a checkout of keras-fame")
    trees = [args.release, Path(__file__).parents[2]]
    args.folders.mkdir(parents=True, exist_ok=True)

    rows, differences = [], []
    for name, (target, aux) in TABLES.items():
        table = (args.data_dir / "tables" / name).resolve()
        folder = args.folders.resolve() / table.stem
        train = ["train", table, "--aux", aux, "--steps", 40]
        if not folder.exists():
            run(args.release, [*train, "--target", target, "--out", folder])

        cells, outputs = in_turns(trees, ["predict", folder, table], args.repeats)
        old, new = (np.loadtxt(io.StringIO(output), skiprows=1) for output in outputs)
        differences.append(np.abs(new - old).max() / old.std())
        rows.append(["`predict`", name, f"{len(new):,}", *cells])

        with tempfile.TemporaryDirectory() as scratch:
            mistyped = [*train, "--target", f"{target}x", "--out", Path(scratch) / "model"]
            cells, messages = in_turns(trees, mistyped, args.repeats, status=1)
        if not all(f"{target}x" in message for message in messages):
            sys.exit(f"train failed for another reason: {messages}")
        rows.append(["`train`, mistyped column", name, f"{len(new):,}", *cells])

    costs = ["CPU: release", "CPU: now", "Ratio", "Peak: release", "Peak: now"]
    print(markdown_table(["Command", "Table", "Rows", *costs], sorted(rows)))
    print(f"\nPredictions differ by at most {max(differences):.0e} of their standard deviation.")


if __name__ == "__main__":
    main()
