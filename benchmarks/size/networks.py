"""The three tasks, and the networks that compete on them."""

import dataclasses
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from keras import layers

import keras_fame
from benchmarks._common import Results, read_mnist
from benchmarks.paper.runner import Rows, hold_out
from keras_fame.layers import FaMeConv2D, FaMeDense, MultiplicativeNoise

BATCH = 128
VALIDATION_ROWS = 10_000


class Setting(NamedTuple):
    """What is tuned. With `factors`, a share of each layer's width, `noise` is FaMe's deviation."""

    rate: float
    weight_decay: float
    input_dropout: float
    noise: float
    factors: float = 0
    distilled: bool = False


def distillation(targets: tf.Tensor, predicted: tf.Tensor) -> tf.Tensor:
    """Half the labels' cross-entropy, and half the teacher's at temperature 2."""
    labels, teacher = tf.split(targets, 2, axis=1)
    logits = tf.math.log(predicted + 1e-30)
    hard = tf.nn.softmax_cross_entropy_with_logits(labels, logits)
    soft = tf.nn.softmax(tf.math.log(teacher + 1e-30) / 2)
    return (hard + 4 * tf.nn.softmax_cross_entropy_with_logits(soft, logits / 2)) / 2


def in_litert(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """Return the file of a model with one input and one output as a function."""
    run = Interpreter(str(path)).get_signature_runner()
    [name] = run.get_input_details()
    return lambda x: next(iter(run(**{name: x}).values()))


class Trained(NamedTuple):
    model: keras.Model
    seconds: float


@dataclasses.dataclass
class Task:
    name: str
    data_dir: Path
    steps: int
    source: Setting
    folder: Path

    @property
    def is_convolutional(self) -> bool:
        return self.name == "cifar10"

    @functools.cached_property
    def rows(self) -> dict[str, Rows]:
        if self.is_convolutional:
            with np.load(self.data_dir / "cifar10.npz") as file:
                train, test = (
                    (file[f"x_{part}"] / np.float32(64) - 2, file[f"y_{part}"].ravel().astype(int))
                    for part in ("train", "test")
                )
        else:
            train, test = (read_mnist(self.data_dir / self.name, x) for x in ("train", "t10k"))
        train, validation = hold_out(train, VALIDATION_ROWS)
        return {"train": train, "validation": validation, "test": test}

    def widths(self, size: float) -> list[int]:
        """Return the least widths, in the full network's proportions, with that many weights."""
        full = np.array([32, 64, 64, 128] if self.is_convolutional else [256, 256])

        def weights(widths: list[int]) -> int:
            fan_in = [784, *widths]
            if self.is_convolutional:
                fan_in = [48, 9 * widths[0], 9 * widths[1], 16 * widths[2], widths[3]]
            return int(np.dot(np.add(fan_in, 1), [*widths, 10]))

        scaled = (np.rint(full * step / 256).astype(int).tolist() for step in range(8, 257))
        return next(widths for widths in scaled if weights(widths) >= size * weights(list(full)))

    def build(self, size: float, setting: Setting) -> keras.Model:
        def dropout(rate: float) -> list[keras.Layer]:
            """The same as `Dropout`, with cheaper random numbers."""
            stddev = (rate / (1 - rate)) ** 0.5
            return [MultiplicativeNoise(stddev, noise_distribution="bernoulli")] if rate else []

        def hidden(width: int, **window: object) -> list[keras.Layer]:
            if not setting.factors:
                stock = layers.Conv2D if window else layers.Dense
                rate = setting.noise / 2 if window else setting.noise
                return [stock(width, activation="relu", **window), *dropout(rate)]
            fame = {"factors": round(setting.factors * width), "noise_stddev": setting.noise}
            return [
                (FaMeConv2D if window else FaMeDense)(width, activation="relu", **window, **fame)
            ]

        widths = self.widths(size)
        if self.is_convolutional:
            stack = [
                keras.Input((32, 32, 3)),
                *dropout(setting.input_dropout),
                layers.Conv2D(widths[0], 4, 4, activation="relu"),
                *hidden(widths[1], kernel_size=3, strides=2, padding="same"),
                *hidden(widths[2], kernel_size=3, padding="same"),
                layers.Flatten(),
                *hidden(widths[3]),
            ]
        else:
            stack = [keras.Input((784,)), *dropout(setting.input_dropout)]
            stack += [layer for width in widths for layer in hidden(width)]
        return keras.Sequential([*stack, layers.Dense(10, "softmax")])

    def full(self, seed: int) -> Trained:
        return self.trained(1, self.source, self.steps, seed)

    def trained(self, size: float, setting: Setting, steps: int, seed: int) -> Trained:
        """Return a collapsed network, from the folder if it has been trained before."""
        name = "_".join(map(str, [self.name, steps, *self.widths(size), *setting, seed]))
        path, times = self.folder / f"{name}.keras", Results(self.folder / "training.jsonl")
        if not times.find(name=name):
            teacher = self.full(seed).model if setting.distilled else None
            x, y = self._examples(teacher)
            start = time.process_time()
            keras_fame.collapse(self._fit(x, y, size, setting, steps, seed)).save(path)
            times.add(name=name, seconds=time.process_time() - start)
        return Trained(keras.saving.load_model(path), times.find(name=name)[0]["seconds"])

    def images(self) -> np.ndarray:
        """Return the training images, for CIFAR-10 with their mirror images."""
        x = self.rows["train"][0]
        return np.concatenate([x, x[:, :, ::-1]]) if self.is_convolutional else x

    def _examples(self, teacher: keras.Model | None) -> Rows:
        x = self.images()
        y = np.resize(self.rows["train"][1], len(x))
        if teacher is None:
            return x, y
        return x, np.hstack([np.eye(10, dtype="f")[y], teacher.predict(x, 1000, verbose=0)])

    def _fit(
        self, x: np.ndarray, y: np.ndarray, size: float, setting: Setting, steps: int, seed: int
    ) -> keras.Model:
        keras.utils.set_random_seed(seed)
        model = self.build(size, setting)
        warmup = steps // 20
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, steps - warmup, warmup_target=setting.rate, warmup_steps=warmup
        )
        model.compile(
            keras.optimizers.AdamW(rate, setting.weight_decay),
            distillation if setting.distilled else "sparse_categorical_crossentropy",
            jit_compile=not self.is_convolutional,
            steps_per_execution=100,
        )
        x, y = tf.constant(x), tf.constant(y)
        random = np.random.default_rng(seed)
        epochs = [random.permutation(len(x)) for _ in range(steps * BATCH // len(x) + 1)]
        order = tf.data.Dataset.from_tensor_slices(np.resize(epochs, (steps, BATCH)))
        batches = order.map(lambda batch: (tf.gather(x, batch), tf.gather(y, batch)))
        model.fit(batches, shuffle=False, verbose=0)
        return model

    def error(self, model: Callable[[np.ndarray], np.ndarray], split: str) -> float:
        x, y = self.rows[split]
        scores = np.concatenate([model(part) for part in np.array_split(x, 10)])
        return float(100 * np.mean(scores.argmax(axis=1) != y))
