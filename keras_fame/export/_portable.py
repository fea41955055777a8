"""Plainer forms of the layers that Keras builds from operations which other runtimes lack.

Each is put in a layer's place only while a graph is traced, since an export may share a custom
block, and the stock layers inside it, with the user's model.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers, ops

from keras_fame._graph.layers import descendants
from keras_fame._types import Tensor

MAX_UNROLLED_STEPS = 512

_CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.Conv3D)
_ATTENTION = (layers.MultiHeadAttention, layers.GroupQueryAttention)
# A masked position gets at most exp(-8) of any other's weight, a tenth of an 8-bit step.
_MASK_MARGIN = 8.0


def plain_operations(
    models: Sequence[keras.Model], keep_convolutions: bool, for_devices: bool
) -> contextlib.AbstractContextManager[None]:
    """Make these models compute the same values without cuDNN, XLA or bitwise operations.

    With `for_devices`, recurrent layers do without loops too, up to `MAX_UNROLLED_STEPS`.
    """
    return _overridden(models, lambda step: _plain_form(step, keep_convolutions, for_devices))


def mild_masks(models: Sequence[keras.Model]) -> contextlib.AbstractContextManager[None]:
    """Make attention mask without -1e9, beside which 8 bits cannot tell the other scores apart."""
    return _overridden(models, _mildly_masked_form)


@contextlib.contextmanager
def _overridden(
    models: Sequence[keras.Model], overrides: Callable[[keras.Operation], dict[str, Any]]
) -> Iterator[None]:
    found = [layer for model in models for layer in descendants(model)]
    found += [step for layer in found for step in getattr(layer, "operations", ())]
    with contextlib.ExitStack() as undo:
        for step in dict.fromkeys(found):
            attributes = vars(step)
            for name, value in overrides(step).items():
                if name in attributes:
                    undo.callback(attributes.__setitem__, name, attributes[name])
                else:
                    undo.callback(attributes.pop, name)
                attributes[name] = value
        yield


def _plain_form(
    step: keras.Operation, keep_convolutions: bool, for_devices: bool
) -> dict[str, Any]:
    kind = type(step)
    if isinstance(step, layers.RNN):
        unrolled = {"call": functools.partial(_unrolled, step), "unroll": step.unroll}
        return {"use_cudnn": False} | (unrolled if for_devices else {})
    if for_devices and kind is layers.Embedding and step.quantization_mode is None:
        return {"call": functools.partial(_look_up, step)}
    if kind in _CONVOLUTIONS and (step.groups > 1 or step.data_format == "channels_first"):
        return {} if keep_convolutions else {"call": functools.partial(_convolve, step)}
    if kind is layers.UpSampling2D and step.interpolation == "nearest":
        return {"call": functools.partial(_enlarge, step)}
    if kind.__module__.startswith("keras.") and kind.__name__ in ("Argmax", "Argmin"):
        return {"call": functools.partial(_extreme_position, step)}
    return {}


def _mildly_masked_form(step: keras.Operation) -> dict[str, Any]:
    if type(step) in _ATTENTION:
        return {"call": functools.partial(_attend, step)}
    return _softmax_form(step, zero_masked=True)


def _unrolled(layer: keras.Layer, sequences: Tensor, *args: Any, **kwargs: Any) -> Any:
    steps = keras.tree.flatten(sequences)[0].shape[1]
    vars(layer)["unroll"] |= steps is not None and steps <= MAX_UNROLLED_STEPS
    return type(layer).call(layer, sequences, *args, **kwargs)


def _look_up(layer: keras.Layer, inputs: Tensor) -> Tensor:
    """Count a negative index from the end without SELECT, which TFLite Micro lacks."""
    indices = tf.cast(inputs, tf.int32)
    indices += layer.input_dim * tf.cast(indices < 0, tf.int32)
    return tf.gather(ops.convert_to_tensor(layer.embeddings), indices)


def _attend(
    layer: keras.Layer, *args: Any, return_attention_scores: bool = False, **kwargs: Any
) -> Any:
    """Ask for the scores, which Keras then computes with the layer's own `Softmax`."""
    # Without scores or dropout Keras skips that layer, and a masked query attends to everything.
    zero_masked = bool(return_attention_scores or layer.dropout)
    with _overridden([layer], lambda step: _softmax_form(step, zero_masked)):
        both = type(layer).call(layer, *args, return_attention_scores=True, **kwargs)
    return both if return_attention_scores else both[0]


def _softmax_form(step: keras.Operation, zero_masked: bool) -> dict[str, Any]:
    def call(inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None:
            return layers.Softmax.call(step, inputs)
        kept = tf.cast(mask, inputs.dtype)
        low = tf.reduce_min(inputs, step.axis, keepdims=True) - _MASK_MARGIN
        weights = layers.Softmax.call(step, inputs * kept + low * (1 - kept))
        return weights * kept if zero_masked else weights

    return {"call": call} if type(step) is layers.Softmax else {}


def _convolve(layer: keras.Layer, inputs: Tensor) -> Tensor:
    """Convolve with channels last and one group at a time, for which Keras needs no XLA."""
    is_first, padding = layer.data_format == "channels_first", layer.padding
    x = ops.moveaxis(inputs, 1, -1) if is_first else inputs
    kernel = ops.convert_to_tensor(layer.kernel)
    if padding == "causal":
        reach = layer.dilation_rate[0] * (layer.kernel_size[0] - 1)
        x, padding = ops.pad(x, [(0, 0), (reach, 0), (0, 0)]), "valid"
    settings = (layer.strides, padding, "channels_last", layer.dilation_rate)
    if kernel.shape[-2] == 1 and layer.rank < 3 and len(set(layer.strides)) == 1:
        kernel = ops.reshape(kernel, (*layer.kernel_size, layer.groups, -1))
        y = ops.depthwise_conv(x, kernel, *settings)
    else:
        groups = zip(tf.split(x, layer.groups, -1), tf.split(kernel, layer.groups, -1), strict=True)
        y = tf.concat([ops.conv(part, weights, *settings) for part, weights in groups], -1)
    y = ops.add(y, layer.bias) if layer.use_bias else y
    return layer.activation(ops.moveaxis(y, -1, 1) if is_first else y)


def _enlarge(layer: keras.Layer, inputs: Tensor) -> Tensor:
    """Resize images of a free size, since repeating them hides their channels from a converter."""
    if None not in inputs.shape[1:]:
        return type(layer).call(layer, inputs)
    is_first = layer.data_format == "channels_first"
    x = ops.moveaxis(inputs, 1, -1) if is_first else inputs
    y = tf.image.resize(x, tf.shape(x)[1:3] * list(layer.size), "nearest")
    return ops.moveaxis(y, -1, 1) if is_first else y


def _extreme_position(operation: keras.Operation, x: Tensor) -> Tensor:
    """Find it without Keras's bitwise test for a negative zero."""
    find = tf.argmax if type(operation).__name__ == "Argmax" else tf.argmin
    if operation.axis is None:
        position = find(tf.reshape(x, [-1]), output_type=tf.int32)
        return tf.reshape(position, [1] * len(x.shape) if operation.keepdims else [])
    position = find(x, operation.axis, output_type=tf.int32)
    return tf.expand_dims(position, operation.axis) if operation.keepdims else position
