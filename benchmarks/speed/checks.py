"""What bounds and flags cost in LiteRT: the latency of checked.tflite over that of model.tflite.

python -m benchmarks.speed.checks --data-dir DATA
"""

import argparse
import tempfile
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from ai_edge_litert.interpreter import Interpreter

from benchmarks._common import markdown_table
from keras_fame.export import to_tflite
from keras_fame.tabular import FaMeClassifier, FaMeRegressor
from keras_fame_runtime.internal import TableSpec

# The target, and the columns that are no input.
TABLES = {"gt_2011.csv": ("NOX", ["CO"]), "student-por.csv": ("G3", ["G1", "G2"])}
LABELS, STEPS = 200, 8
BATCHES = (1, 256)
ROUNDS, ROUND_SECONDS = 150, 0.001


def fitted(folder: Path, name: str, classify: bool) -> tuple[FaMeRegressor, np.ndarray]:
    """An estimator and its input. The number of steps does not change the graph."""
    target, others = TABLES[name]
    table = pd.read_csv(folder / name, sep=None, engine="python").sample(400, random_state=0)
    x, y = table.drop(columns=[target, *others]), table[target]
    estimator = (FaMeClassifier if classify else FaMeRegressor)(steps=STEPS, random_state=0)
    estimator.fit(x[:LABELS], (y > y.median() if classify else y)[:LABELS])
    spec = TableSpec(estimator.columns_)
    return estimator, spec.matrix(spec.read(x))


def converted(model: keras.Model, matrix: np.ndarray) -> tuple[bytes, int]:
    """The file, and its number of operators."""
    with tempfile.TemporaryDirectory() as folder:
        result = to_tflite(model, Path(folder) / "model.tflite", sample=matrix)
        return result.path.read_bytes(), sum(result.manifest["operators"].values())


def latencies(files: list[bytes], batch: np.ndarray) -> np.ndarray:
    """Each file's median seconds for one `invoke`, over short rounds in which they take turns."""
    interpreters = [Interpreter(model_content=file, num_threads=1) for file in files]
    for interpreter in interpreters:
        index = interpreter.get_input_details()[0]["index"]
        interpreter.resize_tensor_input(index, batch.shape)
        interpreter.allocate_tensors()
        interpreter.set_tensor(index, batch)

    def seconds(interpreter: Interpreter, calls: int) -> float:
        interpreter.invoke()
        start = time.thread_time()
        for _ in range(calls):
            interpreter.invoke()
        return (time.thread_time() - start) / calls

    calls = 1 + int(ROUND_SECONDS / seconds(interpreters[0], 20))
    return np.median([[seconds(each, calls) for each in interpreters] for _ in range(ROUNDS)], 0)


def measured(estimator: FaMeRegressor, matrix: np.ndarray) -> list[str]:
    models = estimator.model_, estimator.checked_model_
    files, operators = zip(*(converted(model, matrix) for model in models), strict=True)
    cells = [" / ".join(map(str, operators)), " / ".join(f"{len(f) / 1e3:.0f}" for f in files)]
    for size in BATCHES:
        plain, checked = 1e6 * latencies(list(files), matrix[:size])
        cells += [f"{plain:.1f} / {checked:.1f}", f"{checked / plain:.2f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds tables/")
    args = parser.parse_args()
    rows = [
        [name, task, *measured(*fitted(args.data_dir / "tables", name, task == "classes"))]
        for name in TABLES
        for task in ("numbers", "classes")
    ]
    times = [title for size in BATCHES for title in (f"Batch of {size}, µs", "Ratio")]
    print(markdown_table(["Table", "Target", "Operators", "Size, kB", *times], rows))


if __name__ == "__main__":
    main()
