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
from keras import layers

import keras_fame
from benchmarks._common import read_mnist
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


@dataclasses.dataclass
class Task:
    name: str
    data_dir: Path
    steps: int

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

    def trained(self, size: float, setting: Setting, seed: int, folder: Path) -> keras.Model:
        """Return a collapsed network, from `folder` if it has been trained before."""
        parts = [self.name, self.steps, *self.widths(size), *setting, seed]
        path = folder / f"{'_'.join(map(str, parts))}.keras"
        if not path.exists():
            start = time.process_time()
            model = keras_fame.collapse(self._fit(size, setting, seed))
            folder.mkdir(parents=True, exist_ok=True)
            model.save(partial := path.with_suffix(".partial.keras"))
            partial.replace(path)
            print(f"{path.stem}: trained in {time.process_time() - start:.0f} s", flush=True)
        return keras.saving.load_model(path)

    def _fit(self, size: float, setting: Setting, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        model = self.build(size, setting)
        warmup = self.steps // 20
        rate = keras.optimizers.schedules.CosineDecay(
            0.0, self.steps - warmup, warmup_target=setting.rate, warmup_steps=warmup
        )
        model.compile(
            keras.optimizers.AdamW(rate, setting.weight_decay),
            "sparse_categorical_crossentropy",
            jit_compile=not self.is_convolutional,
            steps_per_execution=100,
        )
        x, y = self.rows["train"]
        if self.is_convolutional:
            x, y = np.concatenate([x, x[:, :, ::-1]]), np.concatenate([y, y])
        x, y = tf.constant(x), tf.constant(y)
        random = np.random.default_rng(seed)
        epochs = [random.permutation(len(x)) for _ in range(self.steps * BATCH // len(x) + 1)]
        order = tf.data.Dataset.from_tensor_slices(np.resize(epochs, (self.steps, BATCH)))
        batches = order.map(lambda batch: (tf.gather(x, batch), tf.gather(y, batch)))
        model.fit(batches, shuffle=False, verbose=0)
        return model

    def error(self, model: Callable[[np.ndarray], np.ndarray], split: str) -> float:
        x, y = self.rows[split]
        scores = np.concatenate([model(part) for part in np.array_split(x, 10)])
        return float(100 * np.mean(scores.argmax(axis=1) != y))
