"""Teach a small network CIFAR-10 from 250 labels and a large model's embedding of more images.

    python -m benchmarks.pretrained.cifar --images DATA/cifar10.npz --embeddings results/dinov2.npy

The embeddings are those of the first training images. A run that was stopped resumes.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keras_fame
from benchmarks._common import Results, markdown_table

CLASSES, LABELS_PER_CLASS = 10, 25
BATCH, EPOCHS, SHIFT = 64, 100, 2
FEATURE_SCALE = 0.2
RATES = {0: 0, 5: 0.01, EPOCHS: 0}
"""The learning rate at these epochs. It is linear between them."""


class Rows(NamedTuple):
    images: np.ndarray
    embeddings: np.ndarray
    labels: np.ndarray
    has_label: np.ndarray


def draw_labels(images: np.ndarray, embeddings: np.ndarray, y: np.ndarray, seed: int) -> Rows:
    """Keep the labels of a few images of each class, and blank the others."""
    random, has_label = np.random.default_rng(seed), np.zeros(len(y), bool)
    for label in range(CLASSES):
        has_label[random.choice(np.flatnonzero(y == label), LABELS_PER_CLASS, False)] = True
    return Rows(images, embeddings, np.where(has_label, y, 0).astype("int32"), has_label)


def trunk() -> keras.Model:
    model = keras.Sequential([keras.Input((32, 32, 3), name="image")])
    model.add(layers.Rescaling(1 / 64, -2))
    for width, size, stride in ((32, 4, 2), (64, 3, 1), (128, 3, 1)):
        model.add(layers.Conv2D(width, size, stride, "same", use_bias=False))
        model.add(layers.MaxPooling2D())
        model.add(layers.BatchNormalization(momentum=0.9))
        model.add(layers.ReLU())
    model.add(layers.Flatten())
    model.add(layers.Dense(48, kernel_initializer="zeros"))
    model.add(layers.Rescaling(FEATURE_SCALE))
    return model


def endless(pool: np.ndarray, seed: int) -> Any:
    """Return the numbers of the rows in `pool`, in a new order for each pass."""
    numbers = tf.data.Dataset.from_tensor_slices(np.flatnonzero(pool))
    return numbers.shuffle(len(pool), seed).repeat()


def batches(x: dict[str, Any], y: np.ndarray, order: Any, seed: int) -> Any:
    """Return batches of the rows in this order, mirrored and shifted at random."""
    margins = [(0, 0), (SHIFT, SHIFT), (SHIFT, SHIFT), (0, 0)]
    rows = tf.nest.map_structure(tf.constant, (x | {"main": np.pad(x["main"], margins, "edge")}, y))

    def batch(index: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        x, y = tf.nest.map_structure(lambda part: tf.gather(part, index), rows)
        images = tf.image.random_crop(x["main"], (BATCH, 32, 32, 3), seed)
        return x | {"main": tf.cast(tf.image.random_flip_left_right(images, seed), "float32")}, y

    return order.batch(BATCH, drop_remainder=True).map(batch)


def fitted(model: keras.Model, loss: type, data: Any, steps: int) -> keras.Model:
    def rate(epoch: int, _: float) -> float:
        return float(np.interp(epoch + 0.5, list(RATES), list(RATES.values())))

    model.compile(keras.optimizers.AdamW(weight_decay=0.05), loss(from_logits=True))
    model.fit(
        data,
        epochs=EPOCHS,
        steps_per_epoch=steps // EPOCHS,
        callbacks=[keras.callbacks.LearningRateScheduler(rate)],
        shuffle=False,
        verbose=0,
    )
    return model


def supervised(
    images: np.ndarray, targets: np.ndarray, pool: np.ndarray, steps: int, seed: int
) -> keras.Model:
    data = batches({"main": images}, targets.astype("float32"), endless(pool, seed), seed)
    model = keras.Sequential([trunk(), layers.Dense(CLASSES)])
    loss = keras.losses.CategoricalCrossentropy
    return fitted(model, loss, data.map(lambda x, y: (x["main"], y)), steps)


def alone(rows: Rows, steps: int, seed: int) -> keras.Model:
    return supervised(rows.images, np.eye(CLASSES)[rows.labels], rows.has_label, steps, seed)


def teacher_answers(rows: Rows) -> np.ndarray:
    """Return the probabilities of a cross-validated logistic regression on the embeddings."""
    teacher = make_pipeline(
        StandardScaler(), LogisticRegressionCV(scoring="neg_log_loss", max_iter=1000)
    )
    teacher.fit(rows.embeddings[rows.has_label], rows.labels[rows.has_label])
    return teacher.predict_proba(rows.embeddings)


def teacher_labelling(rows: Rows, steps: int, seed: int) -> keras.Model:
    answers = teacher_answers(rows)
    targets = np.where(rows.has_label[:, None], np.eye(CLASSES)[rows.labels], answers)
    return supervised(rows.images, targets, np.ones(len(targets), bool), steps, seed)


def auxiliary(rows: Rows, steps: int, seed: int) -> keras.Model:
    x = {"main": rows.images, "aux": rows.embeddings, "has_label": rows.has_label}
    model = keras_fame.PercolativeModel(trunk(), layers.Dense(CLASSES), selection=None, seed=seed)
    labelled, every = endless(rows.has_label, seed), endless(np.ones_like(rows.has_label), seed)
    mixed = tf.data.Dataset.sample_from_datasets([labelled, every], [0.4, 0.6], seed)
    data = batches(
        x,
        rows.labels,
        mixed.take(steps // 3 * BATCH).concatenate(every),
        seed,
    )
    return fitted(model, keras.losses.SparseCategoricalCrossentropy, data, steps)


def shuffled(rows: Rows, steps: int, seed: int) -> keras.Model:
    embeddings = np.random.default_rng(seed).permutation(rows.embeddings)
    return auxiliary(rows._replace(embeddings=embeddings), steps, seed)


METHODS = {
    "The small network alone": alone,
    "Teacher labelling": teacher_labelling,
    'Embeddings as `"aux"`': auxiliary,
    'Shuffled embeddings as `"aux"`': shuffled,
}


def served(model: keras.Model, images: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Return the error in % of the model's TFLite file, and that file's size."""
    with tempfile.TemporaryDirectory() as folder:
        content = keras_fame.export.to_tflite(model, Path(folder, "model.tflite")).path.read_bytes()
    run = Interpreter(model_content=content).get_signature_runner()
    [name] = run.get_input_details()
    parts = np.array_split(images.astype("float32"), 50)
    scores = np.concatenate([output for part in parts for output in run(**{name: part}).values()])
    return {"error": 100 * float(np.mean(scores.argmax(axis=1) != y)), "bytes": len(content)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--embeddings", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=2_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=Path("results/pretrained_cifar.jsonl"))
    args = parser.parse_args()
    results, embeddings = Results(args.results), np.load(args.embeddings)
    with np.load(args.images) as file:
        images, y = (file[key][: len(embeddings)] for key in ("x_train", "y_train"))
        test = file["x_test"], file["y_test"].ravel()

    errors: dict[str, list[float]] = {name: [] for name in METHODS}
    sizes = {}
    for seed in range(args.seeds):
        rows = draw_labels(images, embeddings, y.ravel(), seed)
        for name, method in METHODS.items():
            run = {"method": name, "seed": seed, "steps": args.steps, "rows": len(embeddings)}
            if not results.find(**run):
                keras.utils.set_random_seed(seed)
                results.add(**run, **served(method(rows, args.steps, seed), *test))
            [record] = results.find(**run)
            errors[name].append(record["error"])
            sizes[name] = record["bytes"]
    lone = np.mean(next(iter(errors.values())))
    table = [
        [
            name,
            f"{np.mean(values):.1f}",
            ", ".join(f"{value:.1f}" for value in values),
            f"{np.mean(values) / lone:.2f}",
            f"{sizes[name] / 1000:.0f} kB",
        ]
        for name, values in errors.items()
    ]
    print(markdown_table(["Method", "Test error %", "Each seed", "Ratio", "TFLite file"], table))


if __name__ == "__main__":
    main()
