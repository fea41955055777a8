"""Mean-one noise on a layer's input."""

from typing import Any

import keras

from keras_fame._types import Shape, Tensor
from keras_fame.layers._noisy import NoisyLayer


@keras.saving.register_keras_serializable("keras_fame")
class MultiplicativeNoise(NoisyLayer):
    """Multiplies each entry by its own mean-one noise during training.

    It is the identity at inference, and `keras_fame.collapse` removes it. The FaMe paper applies
    it to the input. After a hidden layer it is Gaussian or Bernoulli dropout.

    Args:
        noise_stddev: The standard deviation of the noise.
        noise_distribution: `"gaussian"`, or `"bernoulli"`, which keeps an entry with probability
            `1 / (1 + noise_stddev**2)` and rescales it. A deviation of 1 drops half.
        seed: An integer that makes the noise repeatable.
        **kwargs: The arguments of every Keras layer, such as `name` and `dtype`.
    """

    def __init__(
        self,
        noise_stddev: float = 0.5,
        *,
        noise_distribution: str = "gaussian",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(noise_stddev, noise_distribution, seed, **kwargs)
        self.supports_masking = True

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return self._apply_noise(inputs, training)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
