"""Which layers can be cut, and the walk that puts two thin layers in place of each."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_fame._graph.layers import FAME_FORMS, descendants, shared_settings
from keras_fame._graph.walk import Chain, Walk
from keras_fame._types import Nest

_POINTWISE = {"kernel_size": 1, "strides": 1, "dilation_rate": 1, "padding": "valid"}


class Factors(NamedTuple):
    """Two matrices whose product stands for a kernel, and the bias that goes with them."""

    first: np.ndarray
    second: np.ndarray
    bias: np.ndarray | None


def sides(layer: keras.Layer) -> tuple[int, int]:
    """Return the shape of the layer's kernel as a matrix from inputs to outputs."""
    return math.prod(layer.kernel.shape[:-1]), layer.kernel.shape[-1]


def _can_be_cut(layer: keras.Layer) -> bool:
    if type(layer) not in FAME_FORMS or layer.lora_enabled or layer.quantization_mode:
        return False
    # Signed factors would break the promise that an output never falls as an input rises.
    is_monotonic = isinstance(layer.kernel_constraint, keras.constraints.NonNeg)
    is_dense_map = getattr(layer, "groups", 1) == 1
    return is_dense_map and not is_monotonic and sum(sides(layer)) < math.prod(sides(layer))


class Split(Walk):
    """Copies a collapsed model, with two layers for each that has an entry in `factors`.

    Attributes:
        whole: The copy of each further layer that could have been cut.
        constants: How many numbers the graph holds in arrays, such as a traced block's own weights.
    """

    def __init__(
        self, factors: Mapping[keras.Layer, Factors], dtypes: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(dtypes)
        self.whole: dict[keras.Layer, keras.Layer] = {}
        self.constants = 0
        self._factors = factors
        self._names: set[str] = set()

    def run(self, model: keras.Model) -> keras.Model:
        self._names = {layer.name for layer in descendants(model)}
        return super().run(model)

    def replace(self, layer: keras.Layer, x: Nest) -> Chain | None:
        if layer in self._factors:
            return self._pair(layer, x.shape)
        if not _can_be_cut(layer):
            return None
        self.whole[layer] = self.copy(layer)
        return [self.whole[layer]]

    def _frozen(self, value: Any) -> Any:
        value = super()._frozen(value)
        if isinstance(value, np.ndarray) and value.ndim:
            self.constants += value.size
        return value

    def _pair(self, layer: keras.Layer, shape: Nest) -> Chain:
        cls, factors = type(layer), self._factors[layer]
        is_dense = cls is keras.layers.Dense
        name = f"{layer.name}_factors"
        while name in self._names:
            name += "_2"
        self._names.add(name)
        # These were meant for the product, and mean something else for a factor.
        for_product = {"kernel_regularizer": None, "kernel_constraint": None}
        settings = shared_settings(self.settings(layer), cls) | for_product
        linear = {
            "name": name,
            "units" if is_dense else "filters": len(factors.second),
            "activation": None,
            "use_bias": False,
            "activity_regularizer": None,
        }
        pair = [cls(**settings | linear), cls(**settings | ({} if is_dense else _POINTWISE))]
        for part, kernel in zip(pair, (factors.first, factors.second), strict=True):
            part.build(shape)
            part.kernel.assign(kernel.reshape(part.kernel.shape))
            part.kernel.trainable = layer.kernel.trainable
            shape = part.compute_output_shape(shape)
        if factors.bias is not None:
            pair[1].bias.assign(factors.bias)
            pair[1].bias.trainable = layer.bias.trainable
        return pair
