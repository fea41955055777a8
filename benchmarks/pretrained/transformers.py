"""Take DistilBERT and DINOv2 through factorize, fit, save, load, collapse and export.

    python -m benchmarks.pretrained.transformers --images DATA/cifar10.npz

It needs KerasHub, downloads both models, and fails if a step changes the predictions.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import keras
import keras_hub
import numpy as np

import keras_fame
from benchmarks._common import markdown_table
from benchmarks.pretrained.embed import dinov2, prepare
from keras_fame import export

ROWS, STEPS, NOISE, TOLERANCE = 8, 10, 0.1, 1e-4
SENTENCES = [
    "A warm and clever film.",
    "I wanted my two hours back.",
    "The soup was perfect, and so was the bread.",
    "Cold food, slow service.",
    "It has run for years without a fault.",
    "The handle broke on the first day.",
    "Lovely.",
    "Nobody answered the phone, and nobody ever called back.",
]


def distilbert_task() -> tuple[keras.Model, dict[str, np.ndarray], np.ndarray]:
    preset = "hf://distilbert/distilbert-base-uncased"
    encode = keras_hub.models.TextClassifierPreprocessor.from_preset(preset, sequence_length=16)
    x = {name: np.asarray(value, "int32") for name, value in encode(SENTENCES).items()}
    return keras_hub.models.Backbone.from_preset(preset), x, np.arange(ROWS) % 2


def dinov2_task(images: Path) -> tuple[keras.Model, dict[str, np.ndarray], np.ndarray]:
    data, backbone = np.load(images), dinov2()
    # KerasHub resamples these on saving and again on loading, which loses what they learned.
    backbone.embeddings.interpolated_position_embeddings.trainable = False
    x = {"images": np.asarray(prepare(data["x_train"][:ROWS].astype("float32")))}
    return backbone, x, data["y_train"][:ROWS].ravel()


def difference(model: keras.Model, x: dict[str, np.ndarray], expected: np.ndarray) -> str:
    error = np.abs(np.asarray(model(x)) - expected).max() / np.abs(expected).max()
    if not error < TOLERANCE:
        raise ValueError(f"{model.name} predicts something else: it is off by {error:.1e}.")
    return f"{error:.0e}"


def train(name: str, images: Path, folder: Path) -> Iterator[tuple[str, str]]:
    backbone, x, y = distilbert_task() if name == "DistilBERT" else dinov2_task(images)
    features = np.asarray(backbone(x))
    trunk = keras_fame.factorize(backbone, noise_stddev=NOISE, include_outputs=True, seed=0)
    parts = [part for block in trunk.layers for part in getattr(block, "parts", ())]
    yield "Layers converted", str(len(parts))
    yield "Weights", f"{backbone.count_params():,}"
    yield "Weights in training", f"{trunk.count_params():,}"
    yield "Difference after `factorize`", difference(trunk, x, features)

    for stddev in (0.5, NOISE):
        for part in parts:
            part.noise_stddev = stddev
        pair = np.asarray(trunk(x, training=True))[:, 0], features[:, 0]
        cosine = -np.mean(keras.losses.cosine_similarity(*pair))
        yield f"Class token's cosine in training mode, noise {stddev}", f"{cosine:.2f}"

    inputs = {k: keras.Input(v.shape[1:], dtype=v.dtype.name, name=k) for k, v in x.items()}
    model = keras.Model(inputs, keras.layers.Dense(10)(trunk(inputs)[:, 0]))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(0.02, global_clipnorm=1), loss)
    before, kernels = float(loss(y, model(x))), [np.asarray(part.kernel) for part in parts]
    model.fit(x, y, epochs=STEPS, verbose=0)
    trained = np.asarray(model(x))
    after = float(loss(y, trained))
    if not after < before or any(map(np.array_equal, kernels, (part.kernel for part in parts))):
        raise ValueError(f"{name} does not train: the loss went from {before} to {after}.")
    yield f"Training loss, before and after {STEPS} steps", f"{before:.2f}, {after:.2f}"
    model.save(folder / "noisy.keras")
    np.savez(folder / "rows.npz", trained=trained, **x)


def loaded(folder: Path, file: str) -> tuple[keras.Model, dict[str, np.ndarray], np.ndarray]:
    x = dict(np.load(folder / "rows.npz"))
    return keras.saving.load_model(folder / file), x, x.pop("trained")


def collapse(folder: Path) -> Iterator[tuple[str, str]]:
    model, x, trained = loaded(folder, "noisy.keras")
    yield "Difference after saving and loading", difference(model, x, trained)
    plain = keras_fame.collapse(model)
    [trunk] = [layer for layer in plain.layers if isinstance(layer, keras.Model)]
    yield "Weights after `collapse`", f"{trunk.count_params():,}"
    plain.save(folder / "plain.keras")


def serve(folder: Path) -> Iterator[tuple[str, str]]:
    plain, x, trained = loaded(folder, "plain.keras")
    yield "Difference after `collapse`, saved and loaded", difference(plain, x, trained)
    served = export.to_saved_model(plain, folder / "served", sample=x)
    yield "Difference of the SavedModel", f"{served.error:.0e}"


def convert(folder: Path) -> Iterator[tuple[str, str]]:
    plain, x, _ = loaded(folder, "plain.keras")
    lite = export.to_tflite(plain, folder / "model.tflite", sample=x)
    yield "Difference of the TFLite file", f"{lite.error:.0e}"
    yield "Its size", f"{lite.path.stat().st_size / 1e6:.0f} MB"


def figures_of(stage: Callable[..., Iterator[tuple[str, str]]], *args: Any) -> dict[str, str]:
    keras.utils.set_random_seed(0)
    return dict(stage(*args))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=Path, required=True)
    args = parser.parse_args()
    columns: dict[str, dict[str, str]] = {"DINOv2": {}, "DistilBERT": {}}
    for name, column in columns.items():
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            later = [(stage, folder) for stage in (collapse, serve, convert)]
            for stage in [(train, name, args.images, folder), *later]:
                # A new process has only the saved files, and gives its memory back.
                with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
                    column |= (figures := pool.submit(figures_of, *stage).result())
                print(name, figures, flush=True)
    print(f"\nKeras {keras.__version__}, KerasHub {keras_hub.__version__}\n")
    table = [[step, *(each[step] for each in columns.values())] for step in column]
    print(markdown_table(["", *columns], table))


if __name__ == "__main__":
    main()
