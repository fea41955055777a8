"""Changes that keep the predictions and leave more to cut: open blocks, and fold normalization."""

import collections
import contextlib
from collections.abc import Collection
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_fame._graph.collapse import Collapse
from keras_fame._graph.layers import descendants
from keras_fame._graph.walk import Chain, is_graph
from keras_fame._shrink.graph import Rebuild, graph_of
from keras_fame._shrink.kinds import CONVOLUTIONS, DEPTHWISE, SEPARABLE, channel_axis, is_plain
from keras_fame._types import Nest

_FOLDS_INTO = (layers.Dense, *CONVOLUTIONS, *DEPTHWISE, *SEPARABLE)


def prepared(model: keras.Model) -> keras.Model:
    """Return a copy of a collapsed model, with the same predictions."""
    for kind in dict.fromkeys(type(x) for x in descendants(model) if _is_custom_block(x)):
        with contextlib.suppress(ValueError):  # It stays whole, and the report names it.
            model = _Open([kind]).convert(model)
    return _Fold(model).run(model)


def _is_custom_block(layer: keras.Layer) -> bool:
    is_custom = not type(layer).__module__.startswith("keras.") and not is_graph(layer)
    return is_custom and any(part.weights for part in descendants(layer)[1:])


class _Open(Collapse):
    """Traces custom blocks of these classes into nested models of the layers that they hold."""

    def __init__(self, kinds: Collection[type]) -> None:
        super().__init__()
        self._kinds = kinds

    def must_trace(self, block: keras.Layer) -> bool:
        return type(block) in self._kinds


class _Fold(Rebuild):
    """Folds each batch normalization into the linear layer that only it reads."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__()
        graphs = {x: graph_of(x) for x in descendants(model) if is_graph(x)}
        calls = [call for graph in graphs.values() for call in graph.calls]
        times = collections.Counter(call.operation for call in calls)
        times.update(x.layer for x in times.copy() if type(x) is layers.TimeDistributed)
        readers = collections.Counter(id(x) for call in calls for x in call.inputs)
        readers.update(id(x) for graph in graphs.values() for x in graph.outputs)
        makers = {id(call.outputs[0]): call.operation for call in calls}
        # An exported output is named after its layer.
        outputs = set(map(id, graphs[model].outputs))
        self._norms: dict[keras.Layer, keras.Layer] = {}
        for call in calls:
            norm = call.operation
            if type(norm) is not layers.BatchNormalization or id(call.outputs[0]) in outputs:
                continue
            x = call.inputs[0]
            layer: Any = makers.get(id(x))
            is_linear = type(layer) in _FOLDS_INTO and layer.activation is keras.activations.linear
            is_alone = times[layer] == times[norm] == readers[id(x)] == 1
            is_per_channel = norm.axis % x.ndim == channel_axis(layer) % x.ndim
            if is_linear and is_plain(layer) and is_alone and is_per_channel:
                self._norms[layer] = norm

    def replace(self, layer: keras.Layer, x: Nest) -> Chain | None:
        if layer in self._norms.values():
            return []
        if layer not in self._norms:
            return None
        norm = self._norms[layer]
        scale = 1 / np.sqrt(norm.moving_variance.numpy().astype("float64") + norm.epsilon)
        scale = scale * (norm.gamma.numpy() if norm.scale else 1)
        bias = ((layer.bias.numpy() if layer.use_bias else 0) - norm.moving_mean.numpy()) * scale
        bias = bias + (norm.beta.numpy() if norm.center else 0)
        *before, kernel = (weight for weight in layer.weights if weight is not layer.bias)
        fillings = [
            *((weight.numpy(), weight) for weight in before),
            (kernel.numpy().reshape(-1, len(scale)) * scale, kernel),
            (bias, layer.bias if layer.use_bias else kernel),
        ]
        return [self.remade(layer, {"use_bias": True}, fillings)]
