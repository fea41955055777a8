"""Time the files that `python -m benchmarks.size` wrote, and draw the plot.

python -m benchmarks.size.latency
"""

import argparse
import time
import timeit
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks._common import markdown_table
from benchmarks.size import report

LOADS, ROUNDS, CALLS = 4, 15, 30


def loaded(path: Path) -> Interpreter:
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    [entry] = interpreter.get_input_details()
    interpreter.set_tensor(entry["index"], np.random.default_rng(0).random(entry["shape"], "f"))
    return interpreter


def microseconds(paths: list[Path]) -> dict[str, float]:
    """Return each file's median CPU time. Files take turns, and each is loaded several times."""
    times: dict[str, list[float]] = {path.name: [] for path in paths}
    for _ in range(LOADS):
        interpreters = {path.name: loaded(path) for path in paths}
        for _ in range(ROUNDS):
            for name, interpreter in interpreters.items():
                interpreter.invoke()  # Brings the weights back into the cache.
                seconds = timeit.timeit(interpreter.invoke, timer=time.thread_time, number=CALLS)
                times[name].append(1e6 * seconds / CALLS)
    return {name: float(np.median(values)) for name, values in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--results", type=Path, default=Path("results/size"))
    parser.add_argument("--out", type=Path, default=Path("docs/benchmarks/size.png"))
    args = parser.parse_args()
    if not (records := report.load(args.results)):
        parser.error(f"{args.results} has no results. Run `python -m benchmarks.size` first.")

    times = microseconds([args.results / record["file"] for record in records if "file" in record])
    print(markdown_table(["File", "µs"], [(name, f"{each:.1f}") for name, each in times.items()]))
    report.plot(records, times, args.out)


if __name__ == "__main__":
    main()
