"""The estimators' network, and one run of its training."""

import collections
import contextlib
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_fame._types import Nest
from keras_fame.layers import FaMeDense
from keras_fame.percolation import PercolativeModel
from keras_fame.tabular._rows import Rows
from keras_fame.transforms import collapse

_UNITS, _FACTORS = 128, 64
_STEPS_PER_CALL = 10
_EPOCHS, _LEAST_STEPS = (4, 12, 24), 25
_TRACED_MODELS_KEPT = 4

_traced: collections.OrderedDict[str, PercolativeModel] = collections.OrderedDict()


class Run(NamedTuple):
    """A plain network from features to logits or values, and how its training went."""

    network: keras.Model
    history: dict[str, list[float]]
    gate_history: np.ndarray


def fit_network(
    rows: Rows,
    seed: int,
    progress: Callable[[float], None],
    *,
    steps: int,
    batch_size: int,
    learning_rate: float,
    **settings: Any,
) -> Run:
    """Train a network through the phases.

    Without auxiliary input the teacher sees the main input alone, and is still worth having: it
    learns from unlabelled rows, and its answers keep the student from memorizing labels.
    """
    x = {"main": rows.features, "aux": rows.aux, "has_label": rows.has_label}
    if rows.aux is None:
        x["aux"] = np.full((len(rows.features), 1), np.nan, "float32")
        settings |= {"selection": None, "phase_fractions": (5, 0, 0, 7)}
    epochs = max(count for count in _EPOCHS if count == _EPOCHS[0] or steps >= count * _LEAST_STEPS)
    per_epoch = math.ceil(steps / epochs)
    if per_epoch > _STEPS_PER_CALL:
        per_epoch = round(per_epoch / _STEPS_PER_CALL) * _STEPS_PER_CALL
    with _new_model(rows, x["aux"], seed, settings) as model:
        course = _Course(learning_rate, model.get_config()["phase_fractions"], progress)
        history = model.fit(
            x,
            rows.targets,
            batch_size=batch_size,
            epochs=epochs,
            steps_per_epoch=per_epoch,
            callbacks=[course],
            verbose=0,
        )
        gates = np.array(course.gates)
        return Run(collapse(model), history.history, gates[:, :0] if rows.aux is None else gates)


class _Course(keras.callbacks.Callback):
    """Sets the learning rate, reports progress and records the gates.

    The rate falls along a cosine once for the teacher, and again for the student.
    """

    def __init__(
        self, rate: float, phase_fractions: Sequence[float], progress: Callable[[float], None]
    ) -> None:
        super().__init__()
        self.rate, self.progress = rate, progress
        self.teacher_share = sum(phase_fractions[:2]) / sum(phase_fractions)
        self.gates: list[np.ndarray] = []

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        done = (len(self.gates) + batch / self.params["steps"]) / self.params["epochs"]
        if done < self.teacher_share:
            share = done / self.teacher_share
        else:
            share = (done - self.teacher_share) / (1 - self.teacher_share)
        self.model.optimizer.learning_rate = self.rate * (1 + math.cos(math.pi * share)) / 2
        self.progress(done)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.gates.append(self.model.gate_probabilities)


@contextlib.contextmanager
def _new_model(
    rows: Rows, aux: Nest, seed: int, settings: Mapping[str, Any]
) -> Iterator[PercolativeModel]:
    """Lend an untrained model.

    Tracing the phases takes longer than training on a small table, so a model of the same shape
    that has been traced is given the new one's variables instead.
    """
    inputs = {"main": rows.features, "aux": aux}
    shapes = keras.tree.map_structure(lambda array: (None, *array.shape[1:]), inputs)
    new = _untrained(rows, seed, **settings)
    new.build(shapes)
    key = repr((shapes, rows.classes, rows.outputs, sorted(settings.items())))
    model = _traced.pop(key, new)
    if model is not new:
        model.seed = seed
        for variable, value in zip(model.variables, new.variables, strict=True):
            variable.assign(value)
        for variable in model.optimizer.variables:
            variable.assign(keras.ops.zeros_like(variable))
    with _without_retracing_advice():
        yield model
    _traced[key] = model
    if len(_traced) > _TRACED_MODELS_KEPT:
        _traced.popitem(last=False)


@contextlib.contextmanager
def _without_retracing_advice() -> Iterator[None]:
    """TensorFlow takes the phases of successive short runs for one function traced too often."""

    def is_news(record: logging.LogRecord) -> bool:
        return "triggered tf.function retracing" not in record.getMessage()

    logger = logging.getLogger("tensorflow")
    logger.addFilter(is_news)
    try:
        yield
    finally:
        logger.removeFilter(is_news)


def _untrained(
    rows: Rows, seed: int, noise_stddev: float, weight_decay: float, **settings: Any
) -> PercolativeModel:
    def initializer(offset: int, scale: float = 1.0) -> keras.Initializer:
        return keras.initializers.VarianceScaling(scale, seed=seed + offset)

    def hidden(name: str, offset: int, scale: float) -> keras.Layer:
        options = {"kernel_initializer": initializer(offset, scale), "name": name}
        if not noise_stddev:
            return keras.layers.Dense(_UNITS, "silu", **options)
        return FaMeDense(
            _UNITS,
            "silu",
            factors=_FACTORS,
            noise_stddev=noise_stddev,
            seed=seed + offset,
            **options,
        )

    model = PercolativeModel(
        hidden("hidden_1", 1, 0.1),
        keras.layers.Dense(rows.outputs, kernel_initializer=initializer(3), name="head"),
        percolative_network=hidden("hidden_2", 2, 1.0),
        seed=seed,
        name="network",
        **settings,
    )
    entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(
        keras.optimizers.AdamW(weight_decay=weight_decay),
        "mse" if rows.classes is None else entropy,
        steps_per_execution=_STEPS_PER_CALL,
        jit_compile=False,  # Compiling takes longer than a whole fit.
    )
    return model
