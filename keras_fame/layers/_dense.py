"""The FaMe form of `keras.layers.Dense`."""

from typing import Any

import keras
from keras import ops

from keras_fame._types import Shape, Tensor
from keras_fame._validation import check_count
from keras_fame.layers._base import FaMeLayer


@keras.saving.register_keras_serializable("keras_fame")
class FaMeDense(FaMeLayer):
    """A `Dense` layer trained as two factors with noise between them.

    Training computes `activation(V (U x * r) + b)`, with mean-one noise `r` drawn afresh for
    every row and factor. Inference uses `r = 1`, so the layer is a `Dense` layer with the kernel
    `V U`, and `keras_fame.collapse` turns it into one. See Rudy, Ding, Im and Taylor, "Neural
    Network Regularization via Robust Weight Factorization", 2014.

    Noise shrinks a regression's predictions, to about `1 / (1 + noise_stddev**2 * units /
    factors)` of the target. That is 1.5 % for `FaMeDense(1)` but half for a wide output layer, so
    keep output layers plain or quiet.

    The positional arguments are those of `keras.layers.Dense`. `kernel_initializer` and
    `kernel_regularizer` describe the product `V U`. The only `kernel_constraint` that carries
    over to a product is `NonNeg`; others are refused.

    Args:
        factors: The inner size. The default is the smaller of the input size and `units`, which
            leaves the rank unrestricted, but at least 64.
        noise_stddev: The standard deviation of `r`. The paper's 1.0 suits very long runs; try
            0.5 for short ones.
        noise_distribution: `"gaussian"`, or `"bernoulli"`, which keeps a factor with probability
            `1 / (1 + noise_stddev**2)` and rescales it.
        max_norm: If given, the incoming vectors of `U` and `V` are cut back to this norm after
            each update.
        seed: An integer that makes the noise repeatable.

    Example:
        >>> layer = FaMeDense(256, "relu", factors=32)
        >>> tuple(layer(keras.ops.ones((8, 100))).shape), tuple(layer.kernel.shape)
        ((8, 256), (100, 256))
    """

    _min_default_factors = 64

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        *,
        factors: int | None = None,
        noise_stddev: float = 1.0,
        noise_distribution: str = "gaussian",
        max_norm: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            activation=activation,
            use_bias=use_bias,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            kernel_regularizer=kernel_regularizer,
            bias_regularizer=bias_regularizer,
            activity_regularizer=activity_regularizer,
            kernel_constraint=kernel_constraint,
            bias_constraint=bias_constraint,
            factors=factors,
            noise_stddev=noise_stddev,
            noise_distribution=noise_distribution,
            max_norm=max_norm,
            seed=seed,
            **kwargs,
        )
        self.units = check_count("units", units)
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self._build_weights((self._input_channels(input_shape, -1), self.units))

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        factors = self._apply_noise(ops.matmul(inputs, self.kernel_in), training)
        outputs = ops.matmul(factors, self.kernel_out)
        if self.bias is not None:
            outputs = ops.add(outputs, self.bias)
        return self._activate(outputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}
