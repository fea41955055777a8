"""Running the sample through a model, to see what each layer puts out and how much that matters."""

import functools
from collections.abc import Callable, Mapping

import keras
import numpy as np
from keras import ops

from keras_fame._gradients import gradients_of
from keras_fame._graph import compare
from keras_fame._types import Nest, Tensor
from keras_fame.transforms._shrink.directions import Directions, Moments

_POWER = 0.25
_MOST_VALUES = 2**25
_SMALLEST_PROBABILITY = 1e-6


def outputs_of(model: keras.Model, batches: list[Nest]) -> list[list[np.ndarray]]:
    """Return each batch's flat outputs."""
    return [keras.tree.flatten(compare.predict(model, batch)) for batch in batches]


def joined(outputs: list[list[np.ndarray]]) -> list[np.ndarray]:
    """Return one matrix for each output. It has a row for each position if their number varies."""

    def join(parts: tuple[np.ndarray, ...]) -> np.ndarray:
        parts = tuple(part.reshape(-1, 1) if part.ndim < 2 else part for part in parts)
        if len({part.shape[1:] for part in parts}) > 1:
            parts = tuple(part.reshape(-1, part.shape[-1]) for part in parts)
        return np.concatenate(parts)

    return list(map(join, zip(*outputs, strict=True)))


def is_float(values: np.ndarray) -> bool:
    return "float" in values.dtype.name


def is_probability(values: np.ndarray) -> bool:
    return is_float(values) and bool(values.min() >= 0 and values.max() <= 1)


def is_distribution(values: np.ndarray) -> bool:
    """Whether the last axis holds the probabilities of classes that exclude each other."""
    sums_to_one = is_float(values) and np.allclose(values.astype("float64").sum(-1), 1, atol=0.02)
    return sums_to_one and values.shape[-1] > 1 and is_probability(values)


def directions_of(
    probe: keras.Model, layers: Mapping[keras.Layer, keras.Layer], batches: list[Nest]
) -> dict[keras.Layer, Directions]:
    """Return the directions of those layers that a gradient from the outputs reaches.

    Args:
        probe: A copy of the model, which is of no further use afterwards.
        layers: The layer in `probe` for each layer to measure.
        batches: The inputs.
    """
    moments = {layer: Moments(layer) for layer in layers}
    visit: Callable[[keras.Layer, Tensor], Tensor]

    def tapped(layer: keras.Layer, activation: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
        return activation(visit(layer, y))

    for layer, copy in layers.items():
        vars(copy)["activation"] = functools.partial(tapped, layer, copy.activation)

    # A layer may be shared, so each batch has a list of calls.
    calls: list[list[tuple[keras.Layer, tuple[int, ...]]]] = []

    def record(layer: keras.Layer, y: Tensor) -> Tensor:
        calls[-1].append((layer, tuple(y.shape)))
        with np.errstate(invalid="ignore"):
            moments[layer].add_outputs(ops.convert_to_numpy(y))
        return y

    visit, outputs = record, []
    for batch in batches:
        calls.append([])
        outputs += outputs_of(probe, [batch])
        # Keras would rewrite an error from inside a layer, so the check is out here.
        _check_finite([*filter(is_float, outputs[-1]), *(each.sum for each in moments.values())])
    slopes = {i: _slope(y) for i, y in enumerate(joined(outputs)) if is_float(y)}

    def projection(batch: Nest, weights: dict[int, np.ndarray], offsets: list[Tensor]) -> Tensor:
        nonlocal visit
        remaining = iter(offsets)
        visit = lambda layer, y: y + next(remaining)  # noqa: E731
        flat = keras.tree.flatten(probe(batch, training=False))
        terms = (ops.sum(ops.cast(flat[i], "float32") * w) for i, w in weights.items())
        return sum(terms, ops.zeros(()))

    # The gradient of a sum of the outputs with random signs has the second moment J'J.
    random = np.random.default_rng(0)
    for batch, called, values in zip(batches, calls, outputs, strict=True):
        weights = {
            i: (slope(values[i]) * random.choice([-1, 1], values[i].shape)).astype("float32")
            for i, slope in slopes.items()
        }
        tensors = keras.tree.map_structure(ops.convert_to_tensor, batch)
        offsets = [ops.zeros(shape, layers[layer].compute_dtype) for layer, shape in called]
        with compare.state_kept(probe):
            gradients = gradients_of(functools.partial(projection, tensors, weights), offsets)
        for (layer, _), gradient in zip(called, gradients, strict=True):
            gradient = ops.convert_to_numpy(gradient)  # A norm, for one, has none at 0.
            moments[layer].add_gradients(np.where(np.isfinite(gradient), gradient, 0))

    rows = sum(len(keras.tree.flatten(batch)[0]) for batch in batches)
    reached = [layer for layer in layers if moments[layer].gradient_squares.any()]
    return {layer: Directions(moments.pop(layer), rows) for layer in reached}


def _slope(values: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return the derivative of the scale on which an output's changes count.

    Probabilities are stretched near their ends. A model is sure of most rows that it was trained
    on, and those would otherwise say nothing. Each output then gets a variance of 1.
    """
    are_probabilities = is_probability(values)
    values = values[:: 1 + values.size // _MOST_VALUES].astype("float64")
    if not are_probabilities:
        spread = np.sqrt(values.var(axis=0).sum()) or 1
        return lambda y: np.full(y.shape, 1 / spread)
    # A sigmoid is sure near 1 too, where a softmax has the other classes near 0.
    upper = 0 if is_distribution(values) else 1
    stretched = values**_POWER - upper * (1 - values) ** _POWER
    spread = np.sqrt(stretched.var(axis=0).sum()) or 1

    def near_zero(p: np.ndarray) -> np.ndarray:
        return _POWER * (p.astype("float64") + _SMALLEST_PROBABILITY) ** (_POWER - 1)

    return lambda y: (near_zero(y) + upper * near_zero(1 - y)) / spread


def _check_finite(arrays: list[np.ndarray]) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(
            "The model computes NaN or infinite values on `sample`. Leave out the rows with "
            "missing values, and check that training did not diverge."
        )
