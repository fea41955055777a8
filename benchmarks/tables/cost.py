"""Time, memory and verdicts of `keras-fame train`.

python -m benchmarks.tables real --data-dir DATA  # student-por.csv and gt_2011.csv, as they are
python -m benchmarks.tables large                 # 500,000 generated rows of 50 columns
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks._common import markdown_table

REAL = {
    "student-por.csv": ["--target=G3", "--aux=G1,G2"],
    "gt_2011.csv": ["--target=NOX", "--aux=AFDP,GTEP,TIT,TAT,CDP,CO"],
}
MODELS = ["percolated", "no_aux", "shuffled_aux", "linear", "boosting"]


def command(output: Path, *arguments: object) -> list[str]:
    """Run `keras-fame`, and return its seconds and its peak resident memory."""
    program, start = Path(sys.executable).with_name("keras-fame"), time.perf_counter()
    redirect = (os.POSIX_SPAWN_OPEN, 1, str(output), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
    argv = [str(argument) for argument in (program, *arguments)]
    _, status, usage = os.wait4(
        os.posix_spawn(program, argv, os.environ, file_actions=[redirect]), 0
    )
    if status:
        sys.exit(f"Failed: {' '.join(argv)}")
    return [f"{time.perf_counter() - start:.0f} s", f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"]


def train_and_predict(tables: dict[Path, list[str]], scratch: Path) -> None:
    costs, errors = [], []
    for table, flags in tables.items():
        out, output = scratch / table.stem, scratch / "output.txt"
        training = command(output, "train", table, *flags, "--out", out)
        predicting = command(output, "predict", out, table)
        report = json.loads((out / "report.json").read_text("utf-8"))
        assert len(pd.read_csv(output)) == report["rows"]["all"]
        costs.append([table.name, f"{report['rows']['all']:,}", *training, *predicting])
        scores = [f"{report['scores'][model]['error']:.3f}" for model in MODELS]
        errors.append([table.name, *scores, report["aux_effect"]])
    print(markdown_table(["Table", "Rows", "train", "Peak", "predict", "Peak"], costs), end="\n\n")
    print(markdown_table(["Held-out RMSE", *MODELS, "Verdict"], errors))


def write_large(path: Path, rows: int = 500_000, chunk: int = 50_000) -> list[str]:
    """Write 40 numbers, 4 categories, 5 auxiliary numbers and a target. Returns the flags."""
    random = np.random.default_rng(0)
    weights = random.normal(size=(40, 5)) / 40**0.5
    for start in range(0, rows, chunk):
        x = random.normal(size=(chunk, 40))
        hidden = np.tanh(x @ weights)
        table = pd.DataFrame(100 + 20 * x).add_prefix("x").mask(random.random(x.shape) < 0.01)
        table[[f"c{i}" for i in range(4)]] = random.choice(list("abcdefgh"), (chunk, 4))
        table[[f"z{i}" for i in range(5)]] = hidden + random.normal(0, 0.1, hidden.shape)
        table["y"] = hidden.sum(axis=1) + hidden[:, 0] * hidden[:, 1] + random.normal(0, 0.5, chunk)
        table.round(4).to_csv(path, index=False, header=not start, mode="a")
    return ["--target=y", "--aux=z0,z1,z2,z3,z4"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["real", "large"])
    parser.add_argument("--data-dir", type=Path, help="holds tables/")
    args = parser.parse_args()
    if args.part == "real" and args.data_dir is None:
        parser.error("real needs --data-dir")

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if args.part == "real":
            tables = {args.data_dir / "tables" / name: flags for name, flags in REAL.items()}
        else:
            tables = {scratch / "large.csv": write_large(scratch / "large.csv")}
        train_and_predict(tables, scratch)


if __name__ == "__main__":
    main()
