"""Real architectures: ResNet-8 at a share of its weights, and three others at half their bytes.

python -m benchmarks.size.architectures --data-dir DATA
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

import keras_fame
from benchmarks._common import Results, markdown_table, read_mnist
from benchmarks.size.networks import in_litert
from benchmarks.size.report import Record

WORDS, LENGTH, TOPICS = 2000, 32, 4


class Case(NamedTuple):
    """A trained model and its sample. Without labels, the model's own classes stand in."""

    model: keras.Model
    sample: np.ndarray
    x: np.ndarray
    y: np.ndarray | None


class TransformerBlock(keras.Layer):
    def __init__(self, width: int, **kwargs: object) -> None:
        super().__init__(**kwargs)
        self.width, self.supports_masking = width, True
        self.attention = layers.MultiHeadAttention(4, width // 4)
        self.wide, self.narrow = layers.Dense(4 * width, "relu"), layers.Dense(width)
        self.norms = [layers.LayerNormalization() for _ in range(2)]

    def build(self, shape: tuple[int, ...]) -> None:
        self.attention.build(shape, shape)
        self.narrow.build((*shape[:-1], 4 * self.width))
        for layer in (self.wide, *self.norms):
            layer.build(shape)

    def call(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        x = self.norms[0](inputs + self.attention(inputs, inputs))
        return self.norms[1](x + self.narrow(self.wide(x)))

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), "width": self.width}


def resnet(data: Path) -> Case:
    model = keras.saving.load_model(data / "models/resnet8.h5", compile=False)
    with np.load(data / "cifar10.npz") as file:
        return Case(model, file["x_train"], file["x_test"].astype("f"), file["y_test"].ravel())


def mobilenet(data: Path) -> Case:
    class Depthwise:
        """Reads Keras 2's config, which has arguments that did nothing and are now refused."""

        @staticmethod
        def from_config(config: dict[str, object]) -> keras.Layer:
            unused = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
            return layers.DepthwiseConv2D.from_config(
                {k: config[k] for k in config if k not in unused}
            )

    path = data / "models/mobilenet_vww.h5"
    model = keras.saving.load_model(path, {"DepthwiseConv2D": Depthwise}, compile=False)
    with np.load(data / "cifar10.npz") as file:
        parts = file["x_train"][:5000], file["x_test"][:2000]
    sample, x = (
        np.array(keras.ops.image.resize(part / np.float32(255), (96, 96))) for part in parts
    )
    return Case(model, sample, x, None)


def gru(data: Path) -> Case:
    (x, y), (x_test, y_test) = (read_mnist(data / "mnist", part) for part in ("train", "t10k"))
    x, x_test = x.reshape(-1, 14, 56), x_test.reshape(-1, 14, 56)
    head = [layers.Dense(128, "relu"), layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((14, 56)), layers.GRU(128), *head])
    return Case(trained(model, x, y), x, x_test, y_test)


def transformer(_: Path) -> Case:
    """Made-up documents: each topic tilts a Zipf distribution of words, and zeros pad them."""
    random = np.random.default_rng(0)
    odds = np.exp(0.6 * random.normal(size=(TOPICS, WORDS - 1))) / np.arange(1, WORDS)
    y = random.integers(TOPICS, size=40_000)
    x = np.zeros((len(y), LENGTH), "int32")
    for topic, each in enumerate(odds):
        x[y == topic] = 1 + random.choice(WORDS - 1, x[y == topic].shape, p=each / each.sum())
    x *= np.arange(LENGTH) < random.integers(8, LENGTH + 1, (len(y), 1))
    words = layers.Embedding(WORDS, 32, mask_zero=True)
    head = [layers.GlobalAveragePooling1D(), layers.Dense(TOPICS, "softmax")]
    entry = keras.Input((LENGTH,), dtype="int32")
    model = keras.Sequential([entry, words, TransformerBlock(32), *head])
    return Case(trained(model, x[:35_000], y[:35_000]), x[:35_000], x[35_000:], y[35_000:])


def trained(model: keras.Model, x: np.ndarray, y: np.ndarray) -> keras.Model:
    rate = keras.optimizers.schedules.CosineDecay(0.005, 2 * len(x) // 128)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(x, y, 128, epochs=2, verbose=0)
    return model


# The divisor of the weights, or `None` for half of the bytes.
RUNS: dict[str, tuple[Callable[[Path], Case], int | None]] = {
    "mobilenet": (mobilenet, None),
    "gru": (gru, None),
    "transformer": (transformer, None),
    "resnet-2": (resnet, 2),
    "resnet-4": (resnet, 4),
}


def measure(case: Case, divisor: int | None, steps: int | None, path: Path) -> Record:
    def error(model: Callable[[np.ndarray], np.ndarray]) -> float:
        return float(100 * np.mean(classes(model) != y))

    def classes(model: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        return np.concatenate([np.argmax(model(part), 1) for part in np.array_split(case.x, 50)])

    def export(model: keras.Model) -> keras_fame.export.ExportResult:
        rows = case.sample[:512].astype(case.x.dtype)
        return keras_fame.export.to_tflite(model, path, "int8", rows, tolerance=np.inf)

    y = classes(case.model) if case.y is None else case.y
    before = export(case.model).path.stat().st_size
    size, start = 1 / divisor if divisor else f"{before // 2}B", time.process_time()
    small = keras_fame.shrink(case.model, size, sample=case.sample, steps=steps, tolerance=None)
    seconds, made, exported = time.process_time() - start, small.shrink_report, export(small)
    return {
        "steps": made.steps,
        "seconds": seconds,
        "weights": [made.original_weights, made.weights],
        "bytes": [before, path.stat().st_size],
        "errors": [error(case.model), error(small), error(in_litert(path))],
        "change": made.change,
        "quantization_error": exported.quantization_error,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--results", type=Path, default=Path("results/size"))
    parser.add_argument("--runs", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--steps", type=int, help="of recovery (default: as `shrink` chooses)")
    args = parser.parse_args()

    results, rows = Results(args.results / "architectures.jsonl"), []
    for name in args.runs:
        key, (load, divisor) = {"run": name, "asked": args.steps}, RUNS[name]
        if not results.find(**key):
            keras.utils.set_random_seed(0)
            path = args.results / f"{name}.tflite"
            results.add(**key, **measure(load(args.data_dir), divisor, args.steps, path))
        [run] = results.find(**key)
        sizes = (" to ".join(f"{x:,}" for x in run[field]) for field in ("weights", "bytes"))
        shares = [*run["errors"], 100 * run["change"], 100 * run["quantization_error"]]
        rows.append(
            [name, run["steps"], round(run["seconds"]), *sizes, *(f"{x:.1f}" for x in shares)]
        )
    header = ["Run", "Steps", "Seconds", "Weights", "int8 bytes", "Source", "Shrunk", "In int8"]
    print(markdown_table([*header, "Change", "Quantization error"], rows))


if __name__ == "__main__":
    main()
