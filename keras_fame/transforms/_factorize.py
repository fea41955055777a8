"""From a model of stock layers to one that trains with FaMe."""

import difflib
import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np

from keras_fame._graph.layers import (
    FAME_FORMS,
    check_model,
    descendants,
    describe,
    shared_settings,
)
from keras_fame._graph.walk import Chain, Walk, is_graph
from keras_fame._types import Nest
from keras_fame._validation import check_count

Selection = str | Iterable[str] | Callable[[keras.Layer], bool] | None


def factorize(
    model: keras.Model,
    layers: Selection = None,
    noise_stddev: float = 0.5,
    *,
    factors: int | float | None = None,
    noise_distribution: str = "gaussian",
    noise_per: str = "position",
    max_norm: float | None = None,
    seed: int | None = None,
) -> keras.Model:
    """Return a copy of `model` whose `Dense` and `Conv` layers are FaMe layers.

    The copy predicts what `model` predicts, so a trained model can be fine-tuned with noise. Names
    are kept, shared layers stay shared and frozen layers stay frozen. The result is uncompiled.

    Layers with no FaMe form are copied as they are: depthwise, transposed, recurrent, attention,
    LoRA, quantized and custom layers, and those with a `kernel_constraint`.

    Args:
        model: A built Sequential or Functional model.
        layers: Which layers to convert: names, where that of a nested model stands for its layers,
            or a function from a layer to a boolean. By default all but the output layers, where
            noise would shrink the predictions.
        noise_stddev: The standard deviation of the noise on the factors.
        factors: The inner size: an integer, or a float in (0, 1] as a share of each kernel's full
            rank. Below full rank, the layer starts as the best approximation of that rank and
            predictions change. By default nothing is lost.
        noise_distribution: `"gaussian"` or `"bernoulli"`.
        noise_per: For convolutions, `"position"` or `"channel"`.
        max_norm: A limit on each factor's incoming vectors, applied from the first training step.
        seed: An integer that makes the noise repeatable. Each layer gets a stream of its own.

    Raises:
        ValueError: If a named layer is missing or has no FaMe form, or no layer was converted.

    Example:
        >>> stack = [keras.layers.Dense(16, "relu"), keras.layers.Dense(1)]
        >>> model = keras.Sequential([keras.Input((8,)), *stack])
        >>> [type(layer).__name__ for layer in keras_fame.factorize(model).layers]
        ['FaMeDense', 'Dense']
    """
    check_model(model)
    if not is_graph(model):
        raise ValueError(
            f"{describe(model)} is not a built Sequential or Functional model. Start it with a "
            "`keras.Input`. In a subclassed model, factorize the models it holds or use FaMe "
            "layers directly."
        )
    if not isinstance(factors, float | None):
        check_count("factors", factors)
    elif factors is not None and not 0 < factors <= 1:
        raise ValueError(
            f"As a share of the rank, `factors` must be in (0, 1]. Received: factors={factors}"
        )
    chosen = _choose(model, layers)
    if not chosen:
        raise ValueError(
            f"{describe(model)} has no layer to convert among those selected. Only plain Dense, "
            "Conv1D, Conv2D and Conv3D layers outside custom blocks have a FaMe form."
        )
    options = {
        "noise_stddev": noise_stddev,
        "noise_distribution": noise_distribution,
        "noise_per": noise_per,
        "max_norm": max_norm,
    }
    _refuse_tied(model)
    walk = _Factorize(chosen, factors, options, seed)
    result = walk.run(model)
    if factors is None:
        walk.check_custom_copies(model, result)
    return result


class _Factorize(Walk):
    def __init__(
        self,
        chosen: list[keras.Layer],
        factors: int | float | None,
        options: dict[str, Any],
        seed: int | None,
    ) -> None:
        super().__init__()
        self.seeds = {layer: None if seed is None else seed + n for n, layer in enumerate(chosen)}
        self.factors = factors
        self.options = options

    def _call(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Nest:
        if kwargs.get("training") is False and self.seeds.keys() & set(_reachable(operation)):
            warnings.warn(
                f"{describe(operation)} is called with `training=False`, so its FaMe layers add no "
                "noise. Leave that argument out, and freeze its batch normalization instead.",
                stacklevel=1,
            )
        return super()._call(operation, *args, **kwargs)

    def replace(self, layer: keras.Layer, x: Nest) -> Chain | None:
        if layer not in self.seeds:
            return None
        kernel, groups = layer.kernel.numpy(), getattr(layer, "groups", 1)
        if not np.isfinite(kernel).all():
            raise ValueError(
                f"{describe(layer)} has NaN or infinite weights, so its training diverged. "
                "Factorize an earlier checkpoint."
            )
        factors = self.factors
        if isinstance(factors, float):
            rank = min(math.prod(kernel.shape[:-1]), kernel.shape[-1] // groups)
            factors = max(1, round(factors * rank)) * groups
        elif factors is not None:
            factors = math.ceil(factors / groups) * groups

        form = FAME_FORMS[type(layer)]
        extras = {**self.options, "factors": factors, "seed": self.seeds[layer]}
        fame = form(**shared_settings(self.settings(layer) | extras, form))
        fame.build(x.shape)
        variables = (fame.kernel_in, fame.kernel_out)
        for variable, value in zip(variables, _split(kernel, fame.factors, groups), strict=True):
            variable.assign(value.reshape(variable.shape).astype(variable.dtype))
            variable.trainable = layer.kernel.trainable
        if layer.use_bias:
            fame.bias.assign(layer.bias.numpy())
            fame.bias.trainable = layer.bias.trainable
        return [fame]


def _split(kernel: np.ndarray, factors: int, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `U` and `V` whose product is, in each group, the best approximation of its rank."""
    factors //= groups
    blocks = kernel.astype("float64").reshape(-1, groups, kernel.shape[-1] // groups)
    left, values, right = np.linalg.svd(blocks.swapaxes(0, 1), full_matrices=False)
    left, values, right = left[..., :factors], values[:, :factors], right[:, :factors]
    # The factors share each singular value, but one stays alive at zero: two zeros never train.
    share = np.sqrt(np.maximum(values, 0.01 * values.max() or 1))
    # Mixing keeps the noise on one factor from switching a whole singular direction on and off.
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (factors, values.shape[1]))
    mixing = np.linalg.qr(signs).Q
    kernel_in = (left * share[:, None, :]) @ mixing.T
    kernel_out = mixing @ (right * (values / share)[:, :, None])
    return kernel_in.swapaxes(0, 1), kernel_out.swapaxes(0, 1)


def _choose(model: keras.Model, selection: Selection) -> list[keras.Layer]:
    reachable = _reachable(model)
    candidates = list(filter(_has_fame_form, reachable))
    # A layer and a layer's class can be called too, but neither is a predicate.
    if callable(selection) and not isinstance(selection, keras.Layer | type):
        return list(filter(selection, candidates))
    if selection is None:
        outputs = _output_layers(model)
        hidden = [layer for layer in candidates if layer not in outputs]
        if candidates and not hidden:
            warnings.warn(
                f"{describe(model)} has only output layers to convert. Noise on them shrinks "
                "the predictions of a regression unless `factors` is well above their width.",
                stacklevel=3,
            )
        return hidden or candidates

    names: Any = selection if isinstance(selection, Iterable) else [selection]
    chosen = set()
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str):
            raise TypeError(
                "`layers` must be layer names, or a function from a layer to a boolean. "
                f"Received: layers={selection!r}"
            )
        named = [layer for layer in reachable if layer.name == name]
        if not named:
            close = difflib.get_close_matches(name, [layer.name for layer in reachable], 1)
            hint = f" Did you mean '{close[0]}'?" if close else ""
            raise ValueError(f"{describe(model)} has no layer named {name!r}.{hint}")
        inside = {part for layer in named for part in _reachable(layer) if _has_fame_form(part)}
        if not inside:
            raise ValueError(
                f"{describe(named[0])} has no FaMe form. Only Dense, Conv1D, Conv2D and Conv3D "
                "layers without LoRA, quantization or a `kernel_constraint` have one."
            )
        chosen |= inside
    return [layer for layer in candidates if layer in chosen]


def _refuse_tied(model: keras.Model) -> None:
    """A block is copied whole, which would give it its own weights for a shared layer."""
    reachable = _reachable(model)
    outside = set(reachable)
    for block in (layer for layer in reachable if len(_reachable(layer)) == 1):
        for part in descendants(block)[1:]:
            if part in outside and part.weights:
                raise ValueError(
                    f"{describe(block)} holds {describe(part)}, which the model also calls itself. "
                    "A copy would untie their weights. Build this model with FaMe layers directly."
                )


def _has_fame_form(layer: keras.Layer) -> bool:
    return type(layer) in FAME_FORMS and not (
        layer.lora_enabled or layer.quantization_mode or layer.kernel_constraint
    )


def _reachable(layer: keras.Layer) -> list[keras.Layer]:
    """Return the layer and those inside it that the walk enters."""
    children = layer.layers if is_graph(layer) else []
    if type(layer) is keras.layers.TimeDistributed:
        children = [layer.layer]
    return list(dict.fromkeys([layer, *(part for child in children for part in _reachable(child))]))


def _output_layers(layer: keras.Layer) -> set[keras.Layer]:
    """Return, for each output, the last layer with a weight matrix on the way to it."""
    if type(layer) is keras.layers.TimeDistributed:
        return _output_layers(layer.layer)
    if not is_graph(layer):
        return {layer}
    found = set()
    for output in layer.outputs:
        upstream = keras.Function(layer.inputs, output).operations
        for operation in reversed(upstream):
            if any(len(weight.shape) > 1 for weight in getattr(operation, "weights", ())):
                found |= _output_layers(operation)
                break
    return found
