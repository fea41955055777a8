"""The second step of the FaMe paper's image preprocessing."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fame._batches import input_batches
from keras_fame._types import Shape, Tensor
from keras_fame._validation import check_number

_MAX_ENTRIES = 8192


@keras.saving.register_keras_serializable("keras_fame")
class ZCAWhitening(keras.layers.Layer):
    """Decorrelates the entries of a row, such as an image's pixels, and keeps its shape.

    It computes `(x - mean) (covariance + epsilon I)^(-1/2)` with the statistics that `adapt`
    measured, and is the identity until then. A row may have at most 8,192 entries, since the matrix
    has their number squared. `keras_fame.collapse` turns it into a frozen `Dense` layer.

    Args:
        epsilon: Added to every eigenvalue, so that faint directions are not blown up. The default
            suits inputs of variance 1, such as the output of `ContrastNormalization`.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.

    Example:
        >>> images = np.random.default_rng(0).normal(5, 3, (500, 4, 4, 3))
        >>> layer = ZCAWhitening(epsilon=1e-6)
        >>> layer.adapt(images)
        >>> round(float(keras.ops.std(layer(images))), 2)
        1.0
    """

    def __init__(self, epsilon: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = check_number("epsilon", epsilon, positive=True)

    def build(self, input_shape: Shape) -> None:
        self._row_shape = tuple(n or 0 for n in input_shape[1:])
        size = math.prod(self._row_shape)
        if not (self._row_shape and 0 < size <= _MAX_ENTRIES):
            raise ValueError(
                f"Layer '{self.name}' needs rows of a known shape with at most {_MAX_ENTRIES:,} "
                f"entries. Resize larger images first. Received: input_shape={input_shape}"
            )
        self.input_spec = keras.InputSpec(shape=(None, *self._row_shape))
        self.kernel = self.add_weight(
            name="kernel", shape=(size, size), initializer="identity", trainable=False
        )
        self.bias = self.add_weight(
            name="bias", shape=(size,), initializer="zeros", trainable=False
        )

    def adapt(self, data: Any, batch_size: int = 1024) -> None:
        """Measure the mean and covariance in one pass.

        Args:
            data: An array, or a finite dataset or generator of `x` or `(x, y)` batches.
            batch_size: The number of an array's rows that are read at once.
        """
        origin: Any = None
        count, total, products = 0, 0.0, 0.0
        for batch in input_batches(data, batch_size):
            batch = ops.convert_to_numpy(batch)
            if not self.built:
                self.build((None, *batch.shape[1:]))
            if batch.shape[1:] != self._row_shape or not np.isfinite(batch).all():
                raise ValueError(
                    f"`adapt` needs batches of finite rows with shape {self._row_shape}. Received "
                    f"a batch with shape {batch.shape} and {np.sum(~np.isfinite(batch))} values "
                    "that are not finite."
                )
            rows = batch.reshape(len(batch), -1).astype("float64")
            origin = rows[0] if origin is None else origin  # Keeps a large mean from cancelling.
            rows = rows - origin
            count, total, products = (
                count + len(rows),
                total + rows.sum(0),
                products + rows.T @ rows,
            )
        if count < 2:
            raise ValueError(f"`adapt` needs at least 2 rows. Received {count}.")
        mean = total / count
        variances, axes = np.linalg.eigh(products / count - np.outer(mean, mean))
        kernel = (axes / np.sqrt(np.maximum(variances, 0) + self.epsilon)) @ axes.T
        self.kernel.assign(kernel)
        self.bias.assign(-(origin + mean) @ kernel)

    def call(self, inputs: Tensor) -> Tensor:
        rows = ops.reshape(ops.cast(inputs, self.compute_dtype), (-1, self.kernel.shape[0]))
        whitened = ops.add(ops.matmul(rows, self.kernel), self.bias)
        return ops.reshape(whitened, (-1, *self._row_shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def _stock_layers(self) -> list[keras.Layer]:
        """Return stock layers that compute the same, for `keras_fame.collapse`."""
        size, dtype = self.kernel.shape[0], self.dtype_policy.name
        dense = keras.layers.Dense(
            size, kernel_initializer="zeros", trainable=False, name=self.name, dtype=dtype
        )
        dense.build((None, size))
        dense.set_weights(self.get_weights())
        return [
            keras.layers.Reshape((size,), name=f"{self.name}_flat", dtype=dtype),
            dense,
            keras.layers.Reshape(self._row_shape, name=f"{self.name}_shaped", dtype=dtype),
        ]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon}
