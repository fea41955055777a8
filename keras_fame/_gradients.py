"""Gradients and graphs of functions of plain tensors, which Keras does not offer."""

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


def compiled(function: Callable[..., Nest]) -> Callable[..., Nest]:
    """Return a function of tensors and arrays that runs as a graph."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    import tensorflow as tf

    return tf.function(function, autograph=False, reduce_retracing=True)
