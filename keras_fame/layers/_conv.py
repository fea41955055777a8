"""The FaMe forms of Keras's convolutions."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from keras_fame._types import Shape, Tensor
from keras_fame._validation import check_choice
from keras_fame.layers._base import FaMeLayer

_GEOMETRY = (
    "filters",
    "kernel_size",
    "strides",
    "padding",
    "data_format",
    "dilation_rate",
    "groups",
)


class FaMeConv(FaMeLayer):
    """A linear convolution to `factors` channels, noise, and a linear 1x1 convolution."""

    _stock_class: ClassVar[type[keras.layers.Layer]]
    _min_default_factors = 32

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: int | Sequence[int] = 1,
        groups: int = 1,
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
        noise_per: str = "position",
        max_norm: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            kernel_initializer=kernel_initializer,
            kernel_regularizer=kernel_regularizer,
            kernel_constraint=kernel_constraint,
            use_bias=use_bias,
            bias_initializer=bias_initializer,
            bias_regularizer=bias_regularizer,
            bias_constraint=bias_constraint,
            activation=activation,
            activity_regularizer=activity_regularizer,
            seed=seed,
            max_norm=max_norm,
            factors=factors,
            noise_stddev=noise_stddev,
            noise_distribution=noise_distribution,
            **kwargs,
        )
        # The stock layer checks and normalizes the geometry, so both accept the same values.
        stock = self._stock_class(
            filters,
            kernel_size,
            strides,
            padding,
            data_format,
            dilation_rate,
            groups,
            name=self.name,
        )
        for name in _GEOMETRY:
            setattr(self, name, getattr(stock, name))
        self.noise_per = check_choice("noise_per", noise_per, ("position", "channel"))
        self.input_spec = keras.InputSpec(min_ndim=len(self.kernel_size) + 2)
        if self.factors is not None and self.factors % groups:
            raise ValueError(
                "`factors` must be a multiple of `groups`, since each group has its own factors. "
                f"Received: factors={factors}, groups={groups}"
            )

    def build(self, input_shape: Shape) -> None:
        channels = self._input_channels(input_shape, 1 if self._channels_first else -1)
        self.compute_output_shape(input_shape)  # Refuses an input smaller than the kernel.
        self._build_weights((*self.kernel_size, channels // self.groups, self.filters))

    @property
    def _channels_first(self) -> bool:
        return self.data_format == "channels_first"

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        rank, padding = len(self.kernel_size), self.padding
        positions = range(2, rank + 2) if self._channels_first else range(1, rank + 1)
        if padding == "causal":
            past = self.dilation_rate[0] * (self.kernel_size[0] - 1)
            inputs = ops.pad(inputs, [(past * (axis in positions), 0) for axis in range(3)])
            padding = "valid"
        factors = ops.conv(
            inputs, self.kernel_in, self.strides, padding, self.data_format, self.dilation_rate
        )
        factors = self._apply_noise(
            factors, training, positions if self.noise_per == "channel" else ()
        )
        outputs = ops.conv(factors, self.kernel_out, data_format=self.data_format)
        if self.bias is not None:
            trailing = (1,) * rank if self._channels_first else ()
            outputs = ops.add(outputs, ops.reshape(self.bias, (self.filters, *trailing)))
        return self._activate(outputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        stock = self._stock_class(**self._geometry(), name=self.name)
        return stock.compute_output_shape(input_shape)

    def _geometry(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _GEOMETRY}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._geometry(), "noise_per": self.noise_per}


@keras.saving.register_keras_serializable("keras_fame")
class FaMeConv1D(FaMeConv):
    """The FaMe form of `keras.layers.Conv1D`, causal padding included. See `FaMeConv2D`."""

    _stock_class = keras.layers.Conv1D


@keras.saving.register_keras_serializable("keras_fame")
class FaMeConv2D(FaMeConv):
    """A `Conv2D` layer trained as two convolutions with noise between them.

    A linear convolution to `factors` channels is followed by mean-one noise and a linear 1x1
    convolution. Without the noise the two compose into one kernel, so `keras_fame.collapse` turns
    the layer into one `Conv2D`.

    The positional arguments are those of `keras.layers.Conv2D`. The kernel's initializer,
    regularizer and constraint behave as in `FaMeDense`.

    Args:
        factors: The number of inner channels, a multiple of `groups`. The default is the fewest
            that leave the kernel's rank unrestricted, but at least 32.
        noise_stddev: The standard deviation of the noise.
        noise_distribution: `"gaussian"` or `"bernoulli"`.
        noise_per: `"position"` draws noise for every position of every inner channel.
            `"channel"` shares one draw over a channel's positions, as `SpatialDropout2D` does.
        max_norm: If given, each filter of both convolutions is cut back to this norm after each
            update.
        seed: An integer that makes the noise repeatable.

    Example:
        >>> layer = FaMeConv2D(64, 3, padding="same", factors=16)
        >>> tuple(layer(keras.ops.ones((2, 8, 8, 3))).shape), tuple(layer.kernel.shape)
        ((2, 8, 8, 64), (3, 3, 3, 64))
    """

    _stock_class = keras.layers.Conv2D


@keras.saving.register_keras_serializable("keras_fame")
class FaMeConv3D(FaMeConv):
    """The FaMe form of `keras.layers.Conv3D`. See `FaMeConv2D`."""

    _stock_class = keras.layers.Conv3D
