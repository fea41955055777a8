"""The first step of the FaMe paper's image preprocessing."""

from typing import Any

import keras
from keras import ops

from keras_fame._types import Shape, Tensor
from keras_fame._validation import check_choice, check_number


@keras.saving.register_keras_serializable("keras_fame")
class ContrastNormalization(keras.layers.Layer):
    """Gives each channel of each image mean 0 and standard deviation 1.

    It computes `(x - mean) / sqrt(variance + epsilon)` over a channel's positions, so it has
    nothing to adapt. `keras_fame.collapse` turns it into a `LayerNormalization` layer.

    Args:
        epsilon: Added to the variance, so that a channel of one shade becomes zero. The default
            suits pixels in [0, 1].
        data_format: `"channels_last"` or `"channels_first"`. The default is Keras's setting.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.
    """

    def __init__(
        self, epsilon: float = 1e-5, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.epsilon = check_number("epsilon", epsilon, positive=True)
        self.data_format = check_choice(
            "data_format",
            data_format or keras.config.image_data_format(),
            ("channels_last", "channels_first"),
        )
        self.input_spec = keras.InputSpec(min_ndim=3)

    def build(self, input_shape: Shape) -> None:
        first = 2 if self.data_format == "channels_first" else 1
        self._positions = tuple(range(first, first + len(input_shape) - 2))

    def call(self, inputs: Tensor) -> Tensor:
        x = ops.cast(inputs, self.variable_dtype)  # Squared pixels overflow float16.
        x = x - ops.mean(x, self._positions, keepdims=True)
        variance = ops.mean(ops.square(x), self._positions, keepdims=True)
        return ops.cast(x * ops.rsqrt(variance + self.epsilon), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def _stock_layers(self) -> list[keras.Layer]:
        """Return stock layers that compute the same, for `keras_fame.collapse`."""
        dtype = self.dtype_policy.name
        return [
            keras.layers.Rescaling(1.0, name=f"{self.name}_cast", dtype=dtype),
            keras.layers.LayerNormalization(
                self._positions, self.epsilon, False, False, name=self.name, dtype=dtype
            ),
        ]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "epsilon": self.epsilon, "data_format": self.data_format}
