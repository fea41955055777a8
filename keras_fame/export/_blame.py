"""Finding the part of a model that an operation of its graph comes from."""

import re

import keras

from keras_fame._graph.layers import descendants
from keras_fame.export._serving import Serving


def layer_at(operation: str, serving: Serving) -> keras.Layer:
    """Return the innermost layer in an operation's name, such as "model/dense/MatMul"."""
    layers = {layer.name: layer for part in serving.parts for layer in descendants(part)}
    culprit = serving.trained
    for scope in operation.split("/")[:-1]:
        # A later call of a layer has a number after its name.
        culprit = layers.get(scope, layers.get(re.sub(r"_\d+$", "", scope), culprit))
    return culprit


def remedy_for(operator: str) -> str:
    """Say how to do without a TensorFlow operator that a converter refuses."""
    if operator.startswith("TensorList"):
        return "Fix `batch_size` and the sequence length"
    if operator in ("Bitcast", "BitwiseAnd"):
        return (
            "Inside a layer, `keras.ops.argmax` and `argmin` bring it in. Call them between "
            "layers, use `tf.argmax` in their place"
        )
    return "Replace that operator"
