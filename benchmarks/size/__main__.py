"""Error against size: shrunk FaMe networks, shrunk dropout networks and narrow ones.

    python -m benchmarks.size --data-dir DATA
    python -m benchmarks.size.latency

The first command trains, shrinks and converts. The second times the files and draws the plot.
"""

import argparse
import itertools
from pathlib import Path

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

import keras_fame
from benchmarks._common import Results
from benchmarks.size import report
from benchmarks.size.networks import Setting, Task
from benchmarks.size.report import DROPOUT, FAME, NARROW, TUNED_AT
from benchmarks.size.settings import CANDIDATES, STEPS

DIVISORS = [TUNED_AT, 12, 24]


class Benchmark:
    """One task's runs. A size is given as its divisor: 6 is a sixth of the weights."""

    def __init__(self, task: Task, folder: Path) -> None:
        self.task, self.folder = task, folder
        self.tuning = Results(folder / "validation.jsonl")
        self.results = Results(folder / "test.jsonl")

    def network(self, kind: str, divisor: int, setting: Setting, seed: int) -> keras.Model:
        size = 1 / divisor
        model = self.task.trained(size if kind == NARROW else 1, setting, seed, self.folder)
        if kind == NARROW or divisor == 1:
            return model
        return keras_fame.shrink(model, size, sample=self.task.rows["train"][0], verbose=False)

    def best_setting(self, kind: str) -> Setting:
        def validation_error(setting: Setting) -> float:
            key = self._key(kind, setting)
            if not self.tuning.find(**key):
                model = self.network(kind, TUNED_AT, setting, seed=0)
                self.tuning.add(**key, error=self.task.error(model, "validation"))
            return self.tuning.find(**key)[0]["error"]

        return min(CANDIDATES[self.task.name][kind], key=validation_error)

    def result(self, kind: str, divisor: int, seed: int) -> report.Record:
        setting = self.best_setting(kind)
        key = {**self._key(kind, setting), "divisor": divisor, "seed": seed}
        if not self.results.find(**key):
            model = self.network(kind, divisor, setting, seed)
            found = {"weights": model.count_params(), "error": self.task.error(model, "test")}
            if seed == 0:
                name = f"{self.task.name}_{kind.split(',')[0]}_{divisor}".lower()
                found |= self._files(model, name, with_int8=divisor == TUNED_AT)
            self.results.add(**key, **found)
        return self.results.find(**key)[0]

    def _files(self, model: keras.Model, name: str, with_int8: bool) -> report.Record:
        rows = self.task.rows["train"][0][:512]
        path = keras_fame.export.to_tflite(model, self.folder / f"{name}.tflite", sample=rows).path
        found = {"file": path.name, "bytes": path.stat().st_size}
        if with_int8:
            path = self.folder / f"{name}_int8.tflite"
            keras_fame.export.to_tflite(model, path, "int8", rows, tolerance=np.inf)
            run = Interpreter(str(path)).get_signature_runner()
            error = self.task.error(lambda x: run(inputs=x)["outputs"], "test")
            found |= {"int8_bytes": path.stat().st_size, "int8_error": error}
        return found

    def _key(self, kind: str, setting: Setting) -> report.Record:
        task = self.task
        return {"task": task.name, "steps": task.steps, "kind": kind, "setting": list(setting)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--results", type=Path, default=Path("results/size"))
    parser.add_argument("--tasks", nargs="+", choices=list(STEPS), default=list(STEPS))
    parser.add_argument("--divisors", nargs="+", type=int, default=[1, *DIVISORS])
    parser.add_argument("--narrow-divisors", nargs="+", type=int, default=DIVISORS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--length", type=float, default=1, help="multiplies the number of steps")
    args = parser.parse_args()

    divisors = {FAME: args.divisors, DROPOUT: args.divisors, NARROW: args.narrow_divisors}
    for name in args.tasks:
        steps = round(args.length * STEPS[name])
        benchmark = Benchmark(Task(name, args.data_dir, steps), args.results)
        records = [
            benchmark.result(kind, divisor, seed)
            for seed, kind in itertools.product(range(args.seeds), divisors)
            for divisor in divisors[kind]
        ]
        report.save(name, records, args.results)
    print(report.tables(report.load(args.results)))


if __name__ == "__main__":
    main()
