"""A standard deviation that may be changed while a model trains."""

import keras

from keras_fame._types import Tensor

_BACKEND = keras.backend.backend()
if _BACKEND == "tensorflow":
    import tensorflow as tf


def level_variable(stddev: float) -> Tensor:
    """Return a variable that traced steps read but that is no weight, or `None` without one."""
    if _BACKEND != "tensorflow":
        return None
    with tf.init_scope():
        return tf.Variable(stddev, trainable=False, dtype="float32", name="noise_stddev")


def is_traced(x: Tensor) -> bool:
    """Return whether `x` belongs to a function being compiled, which fixes Python values."""
    if _BACKEND == "jax":
        import jax

        return isinstance(x, jax.core.Tracer)
    return _BACKEND == "tensorflow" and bool(tf.is_symbolic_tensor(x))
