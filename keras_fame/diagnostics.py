"""Looking inside a FaMe model: its noisy sub-networks, and its weight norms over time."""

import contextlib
import dataclasses
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fame._batches import input_batches
from keras_fame._graph.collapse import serving_path
from keras_fame._graph.layers import DEEP_FORMS, FAME_FORMS, descendants
from keras_fame._noise import force_noise
from keras_fame._types import Nest
from keras_fame._validation import check_count
from keras_fame.layers.internal import NoisyLayer

__all__ = ["MonteCarloPrediction", "WeightNormLogger", "monte_carlo_predict"]


@dataclasses.dataclass(frozen=True)
class MonteCarloPrediction:
    """Statistics over sampled sub-networks. Each has the structure of `model.predict`'s result.

    Attributes:
        mean: The arithmetic mean.
        geometric_mean: The geometric mean, which is NaN where a sample was negative. Divide class
            probabilities by their row's sum to make them a distribution again.
        stddev: The standard deviation of the samples.
    """

    mean: Nest
    geometric_mean: Nest
    stddev: Nest


def monte_carlo_predict(
    model: keras.Model, x: Any, samples: int = 100, *, batch_size: int = 256, dropout: bool = False
) -> MonteCarloPrediction:
    """Predict with the training noise on, many times, and summarize the predictions.

    Memory does not grow with `samples`. Batch normalization stays in inference mode, and no weight
    changes.

    Args:
        model: A built model. Of a `PercolativeModel` the main path is sampled.
        x: Arrays, or a finite dataset or generator of `x` or `(x, y)` batches.
        samples: The number of sub-networks drawn for each row.
        batch_size: The number of an array's rows that are predicted at once.
        dropout: Also run stock layers in training mode, batch normalization excepted. That turns
            on dropout, and any random augmentation in the model too.

    Example:
        >>> model = keras.Sequential([keras.Input((4,)), keras_fame.layers.FaMeDense(2)])
        >>> monte_carlo_predict(model, np.ones((3, 4)), samples=10).stddev.shape
        (3, 2)
    """
    check_count("samples", samples)
    network = serving_path(model)
    layers = descendants(network)
    if not (dropout or any(isinstance(x, NoisyLayer) and x.noise_stddev for x in layers)):
        raise ValueError(
            f"Model '{model.name}' has no FaMe noise to sample. Pass the model from before "
            "`collapse`, or `dropout=True` to sample its dropout layers."
        )
    sampler = _Sampler(network, dropout)
    with _frozen_batch_normalization(layers):
        parts = [_summarize(sampler, batch, samples) for batch in input_batches(x, batch_size)]
    if not parts:
        raise ValueError("`x` has no rows.")
    return MonteCarloPrediction(*keras.tree.map_structure(lambda *p: np.concatenate(p), *parts))


class _Sampler(keras.Model):
    """Lends Keras's compiled `predict_on_batch` to a noisy pass."""

    def __init__(self, network: keras.Model, dropout: bool) -> None:
        super().__init__(autocast=False, name="sampler")
        self.network, self.dropout, self.built = network, dropout, True
        self.jit_compile = network.jit_compile

    def call(self, inputs: Nest) -> Nest:
        with force_noise(True):
            return self.network(inputs, training=self.dropout)


@contextlib.contextmanager
def _frozen_batch_normalization(layers: list[keras.Layer]) -> Iterator[None]:
    """A frozen layer uses its moving statistics, whatever `training` says."""
    norms = [x for x in layers if isinstance(x, keras.layers.BatchNormalization) and x.trainable]
    try:
        for norm in norms:
            norm.trainable = False
        yield
    finally:
        for norm in norms:
            norm.trainable = True


def _summarize(sampler: _Sampler, batch: Nest, samples: int) -> list[Nest]:
    """Return one batch's mean, geometric mean and standard deviation, by Welford's updates."""
    running: dict[int, np.ndarray] = {}
    for count in range(1, samples + 1):
        outputs = sampler.predict_on_batch(batch)
        for i, output in enumerate(keras.tree.flatten(outputs)):
            y = output.astype("float64")
            mean, logs, squares = running.setdefault(i, np.zeros((3, *y.shape)))
            change = y - mean
            mean += change / count
            squares += change * (y - mean)
            # A probability that rounded to zero must not veto every other sample.
            logs += np.log(np.where(y < 0, np.nan, np.maximum(y, np.finfo("float32").tiny)))
    statistics = [
        np.array([mean, np.exp(logs / samples), np.sqrt(squares / samples)], "float32")
        for mean, logs, squares in running.values()
    ]
    return [keras.tree.pack_sequence_as(outputs, list(s)) for s in zip(*statistics, strict=True)]


class WeightNormLogger(keras.callbacks.Callback):
    """Logs each kernel's L2 norm, divided by its norm when training began, after every epoch.

    It covers `Dense` and convolution layers and their FaMe forms, whose kernel is the product
    `V U`. The key is `NAME_norm`, with a number added where nested layers share a name. A model
    that `fit` has to build is first measured after one update. List it before callbacks that
    record logs, such as `CSVLogger`.

    Example:
        >>> model = keras.Sequential([keras.Input((4,)), keras_fame.layers.FaMeDense(1, name="a")])
        >>> model.compile("sgd", "mse")
        >>> x = np.ones((8, 4))
        >>> sorted(model.fit(x, x[:, 0], callbacks=[WeightNormLogger()], verbose=0).history)
        ['a_norm', 'loss']
    """

    def __init__(self) -> None:
        super().__init__()
        self._starts: dict[keras.Layer, float] = {}

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        for layer in descendants(self.model):
            if layer.built and isinstance(layer, (*FAME_FORMS, *DEEP_FORMS.values())):
                self._starts.setdefault(layer, _norm(layer))

    def on_train_batch_end(self, batch: int, logs: dict[str, Any] | None = None) -> None:
        if not self._starts:
            self.on_train_begin()

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        names: Counter[str] = Counter()
        for layer in descendants(self.model):
            if (start := self._starts.get(layer)) is not None:
                names[layer.name] += 1
                number = f"_{names[layer.name]}" if names[layer.name] > 1 else ""
                logs[f"{layer.name}_norm{number}"] = _norm(layer) / start if start else math.nan


def _norm(layer: keras.Layer) -> float:
    return float(np.linalg.norm(ops.convert_to_numpy(layer.kernel)))
