"""The networks, and the ways of training them that the suite compares."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import keras_fame
from benchmarks.signals.sets import Split

BATCH, EPOCH, RATE = 64, 50, 0.006
SHIFT, GAIN = 4, 0.1


@dataclass(frozen=True)
class Run:
    """One seed's rows, and the setting that every method gets."""

    split: Split
    seed: int
    network: str = "conv"
    augments: bool = False

    def trunk(self, like: np.ndarray) -> keras.Model:
        per_step, inputs = self.split.per_step, keras.Input(like.shape[1:])
        if self.network == "gru":
            return keras.Sequential([inputs, layers.GRU(48, return_sequences=per_step)])
        h = inputs
        for filters, dilation in ((24, 1), (32, 4)):
            spacing = {"dilation_rate": dilation} if per_step else {"strides": 2}
            h = layers.Conv1D(filters, 5, padding="same", **spacing)(h)
            h = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(h))
        h = layers.Conv1D(48, 3, padding="same", activation="relu")(h)
        return keras.Model(inputs, h if per_step else layers.GlobalAveragePooling1D()(h))

    def head(self) -> keras.Model:
        classes = self.split.classes
        output = layers.Dense(classes, "softmax") if classes else layers.Dense(1)
        return keras.Sequential([layers.Dropout(0.3), output])

    def fit(self, model: keras.Model, loss: str, steps: int, *data: Any) -> keras.Model:
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(RATE, steps))
        model.compile(optimizer, loss if self.split.classes else "mse")
        options = {"batch_size": BATCH} if len(data) == 2 else {"shuffle": False}
        model.fit(*data, epochs=steps // EPOCH, steps_per_epoch=EPOCH, verbose=0, **options)
        return model

    def batches(self, x: Any, y: np.ndarray) -> tf.data.Dataset:
        """Return endless batches. To augment, rows are shifted in time and rescaled by channel."""
        rows = tf.nest.map_structure(tf.constant, (x, y))

        def batch(index: tf.Tensor) -> Any:
            x, y = tf.nest.map_structure(lambda part: tf.gather(part, index), rows)
            if not self.augments:
                return x, y
            shift = tf.random.uniform((BATCH, 1), -SHIFT, SHIFT + 1, "int32")

            def shifted(part: tf.Tensor) -> tf.Tensor:
                steps = tf.clip_by_value(tf.range(part.shape[1]) + shift, 0, part.shape[1] - 1)
                return tf.gather(part, steps, batch_dims=1)

            def augmented(part: tf.Tensor) -> tf.Tensor:
                if len(part.shape) < 3:
                    return part
                return shifted(part) * tf.random.normal((BATCH, 1, part.shape[2]), 1, GAIN)

            return tf.nest.map_structure(augmented, x), shifted(y) if self.split.per_step else y

        order = tf.data.Dataset.range(len(y)).shuffle(len(y), self.seed).repeat()
        options = tf.data.Options()
        options.autotune.enabled = False
        return order.batch(BATCH, drop_remainder=True).map(batch).with_options(options)

    def supervised(self, x: np.ndarray, targets: np.ndarray, steps: int) -> keras.Model:
        model = keras.Sequential([self.trunk(x), self.head()])
        return self.fit(model, "categorical_crossentropy", steps, self.batches(x, targets))

    @property
    def targets(self) -> np.ndarray:
        split = self.split
        return np.eye(split.classes, dtype="float32")[split.y] if split.classes else split.y


def plain(run: Run) -> keras.Model:
    return run.supervised(run.split.x[run.split.has_label], run.targets[run.split.has_label], 600)


def pseudo_labels(run: Run) -> keras.Model:
    has_label, both = run.split.has_label, np.concatenate([run.split.x, run.split.z], axis=-1)
    teacher = run.supervised(both[has_label], run.targets[has_label], 600)
    answers = teacher.predict(both, batch_size=512, verbose=0)
    answers[has_label] = run.targets[has_label]
    return run.supervised(run.split.x, answers, 1200)


def percolation(
    run: Run, aux: bool = True, kind: type = keras_fame.PercolativeModel, **settings: Any
) -> keras.Model:
    split = run.split
    networks = run.trunk(split.x), run.head(), run.trunk(split.z) if aux else None
    model = kind(*networks, seed=run.seed, **settings)
    x = {"main": split.x, "has_label": split.has_label} | ({"aux": split.z} if aux else {})
    y = np.where(split.has_label, split.y.T, 0).T
    data = (run.batches(x, y),) if run.augments else (x, y)
    return run.fit(model, "sparse_categorical_crossentropy", 1800, *data)
