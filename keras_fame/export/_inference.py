"""Collapsing for export, which also drops what only training uses and widens half precision."""

import keras
import tensorflow as tf
from keras import ops

from keras_fame._graph.collapse import Collapse
from keras_fame._graph.layers import descendants, is_ours
from keras_fame._graph.trace import is_symbolic
from keras_fame._graph.walk import Chain
from keras_fame._types import Nest, Tensor

_NOISE = ("Dropout", "GaussianNoise", "ActivityRegularization")
_AUGMENTATION = ("Rand", "AugMix", "CutMix", "MixUp", "Solarization")


class ForInference(Collapse):
    """The walk that makes the model to export."""

    def is_removed(self, layer: keras.Layer) -> bool:
        return super().is_removed(layer) or _is_noise(layer) or _is_augmentation(layer)

    def must_trace(self, block: keras.Layer) -> bool:
        # An export holds no Python, so a custom layer need not be one that Keras can rebuild.
        is_foreign = not isinstance(block, keras.Model) and not _holds_ours(block)
        return not (is_foreign or _is_pipeline(block)) and super().must_trace(block)

    def replace(self, layer: keras.Layer, x: Nest) -> Chain | None:
        if _is_pipeline(layer):
            chain: Chain = []
            for part in layer.layers:
                chain += self.chain(part, x)
                x = part.compute_output_spec(x)
            return chain
        if _is_augmentation(layer) and is_symbolic(x) and "float" not in x.dtype:
            # It also casts pixels, and a convolution after it would refuse integers.
            return [keras.layers.Rescaling(1.0, name=layer.name, dtype="float32")]
        if hasattr(layer, "get_vocabulary") or not _is_stock(layer):
            return super().replace(layer, x) or self._foreign(layer)
        return super().replace(layer, x)

    def _time_distributed(self, wrapper: keras.layers.TimeDistributed, x: Tensor) -> Chain:
        """Run all steps as one batch, where Keras would repeat the operators for each."""
        wrappers, steps = super()._time_distributed(wrapper, x), x.shape[1]
        inner = [new.layer for new in wrappers]
        if inner and all(type(layer) is keras.layers.Dense for layer in inner) and steps is None:
            # Like the wrapper, the last layer passes on no mask.
            return [*inner, keras.layers.Lambda(tf.identity, name=wrapper.name, autocast=False)]
        if not inner or None in x.shape[1:]:
            return wrappers
        fold = keras.layers.Lambda(lambda x: ops.reshape(x, (-1, *x.shape[2:])), autocast=False)
        unfold = keras.layers.Lambda(
            lambda y: ops.reshape(y, (-1, steps, *y.shape[1:])), name=wrapper.name, autocast=False
        )
        return [fold, *inner, unfold]

    def _foreign(self, layer: keras.Layer) -> Chain | None:
        """Share a layer that may not survive copying, unless its precision has to change."""
        if self.is_removed(layer):
            return []
        keeps_precision = not any(part.compute_dtype in self.dtypes for part in descendants(layer))
        return [layer] if keeps_precision and not isinstance(layer, keras.Model) else None


def _holds_ours(layer: keras.Layer) -> bool:
    return any(map(is_ours, descendants(layer)))


def _is_stock(layer: keras.Layer) -> bool:
    return type(layer).__module__.startswith("keras.")


def _is_pipeline(layer: keras.Layer) -> bool:
    return type(layer) is keras.layers.Pipeline


def _is_noise(layer: keras.Layer) -> bool:
    return _is_stock(layer) and any(word in type(layer).__name__ for word in _NOISE)


def _is_augmentation(layer: keras.Layer) -> bool:
    # What RandomCrop does at inference depends on the version of Keras, so it stays.
    kind = type(layer).__name__
    return _is_stock(layer) and kind.startswith(_AUGMENTATION) and kind != "RandomCrop"
