"""The CPU time and memory of training, in this tree and in a released one.

    python -m benchmarks.tables.cost --data-dir DATA --release DIR [--cases ...]

DIR is a checkout of the release. The two trees run side by side, each in a new process of this
Python with one thread, so run it on an idle machine with two cores.
"""

import argparse
import inspect
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks._common import markdown_table
from benchmarks.speed.command import TABLES, run

FITS = {"2250": (2_250, 250), "200000": (200_000, 22_222), "500000": (500_000, 500_000)}
THREADS = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")


def fit(rows: int, labelled: int) -> None:
    """Print the CPU seconds and the test error of a default fit, with whichever tree is at hand."""
    from keras_fame.tabular import FaMeRegressor

    random = np.random.default_rng(0)
    x = random.normal(size=(rows + 5_000, 50)).astype("float32")
    hidden = np.tanh(x[:, :40] @ random.normal(size=(40, 5)) / 40**0.5)
    y = hidden.sum(axis=1) + hidden[:, 0] * hidden[:, 1] + random.normal(0, 0.5, len(x))
    z = np.c_[hidden + random.normal(0, 0.1, hidden.shape), random.normal(size=(len(x), 18))]
    start = time.process_time()
    model = FaMeRegressor(random_state=0)
    model.fit(x[:rows], y[:rows], aux=z[:rows], has_label=np.arange(rows) < labelled)
    seconds = time.process_time() - start
    print(seconds, np.sqrt(np.mean((model.predict(x[rows:]) - y[rows:]) ** 2)))


def measure(case: str, tree: Path, data: Path) -> tuple[float, float, float]:
    """Return the CPU seconds, the peak megabytes, and the RMSE on rows that were held out."""
    if case in FITS:
        # Only this function comes from this tree. The package is that of the working directory.
        code = f"import time\nimport numpy as np\n{inspect.getsource(fit)}\nfit(*{FITS[case]})"
        done = run(tree, [], program=[sys.executable, "-c", code])
        seconds, error = map(float, done.output.split())
        return seconds, done.megabytes, error
    with tempfile.TemporaryDirectory() as scratch:
        (target, aux), out = TABLES[case], Path(scratch, "model")
        table = (data / "tables" / case).resolve()
        done = run(tree, ["train", table, "--target", target, "--aux", aux, "--out", out])
        report = json.loads((out / "report.json").read_text("utf-8"))
    return done.cpu_seconds, done.megabytes, report["scores"][report["best"]]["error"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds tables/")
    parser.add_argument("--release", type=Path, required=True, metavar="DIR")
    parser.add_argument("--cases", nargs="+", choices=[*FITS, *TABLES], default=[*FITS, *TABLES])
    args = parser.parse_args()
    os.environ.update(dict.fromkeys(THREADS, "1"))
    os.environ.pop("PYTHONPATH", None)
    trees = [args.release, Path(__file__).parents[2]]
    pairs = [f"{what}: {tree}" for what in ("CPU", "Peak", "RMSE") for tree in ("release", "now")]
    print(markdown_table(["Case", "Ratio", *pairs], []))
    for case in args.cases:
        with ThreadPoolExecutor(2) as pool:
            results = pool.map(measure, [case] * 2, trees, [args.data_dir] * 2)
            seconds, peaks, errors = zip(*results, strict=True)
        cells = [case, f"{seconds[1] / seconds[0]:.2f}", *(f"{s:.0f} s" for s in seconds)]
        cells += [*(f"{peak / 1000:.2f} GB" for peak in peaks), *(f"{e:.3f}" for e in errors)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
