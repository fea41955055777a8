"""Gradients with respect to plain tensors, for which Keras has no function."""

from collections.abc import Callable

import keras
from keras import ops

from keras_fame._types import Nest, Tensor


def gradients_of(function: Callable[[Nest], Tensor], inputs: Nest) -> Nest:
    """Return the gradient of the sum of `function(inputs)`, in the structure of `inputs`."""
    backend = keras.backend.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(inputs)
            output = function(inputs)
        return tape.gradient(output, inputs, unconnected_gradients="zero")
    if backend == "jax":
        import jax

        return jax.grad(lambda x: ops.sum(function(x)))(inputs)
    raise NotImplementedError(
        f"The adversarial step and `shrink` need TensorFlow or JAX. Received: backend={backend!r}"
    )
