"""The part of a FaMe layer that does not depend on the kind of linear map."""

import math
from typing import Any, ClassVar

import keras
from keras import activations, constraints, initializers, regularizers

from keras_fame._types import Tensor
from keras_fame._validation import check_count, check_number
from keras_fame.layers import _factors
from keras_fame.layers._noisy import NoisyLayer


class FaMeLayer(NoisyLayer):
    """A linear map stored as two factors, with noise between them during training.

    Attributes:
        kernel_in: The paper's `U`: the stock kernel's shape with `factors` as its last axis.
        kernel_out: The paper's `V`: a dense or 1x1 kernel from the factors to the outputs.
        bias: The bias, or `None`.
        factors: The inner size. A default is filled in when the layer is built.
    """

    _min_default_factors: ClassVar[int]
    groups = 1

    def __init__(
        self,
        *,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        factors: int | None = None,
        noise_stddev: float = 1.0,
        noise_distribution: str = "gaussian",
        max_norm: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        kwargs["activity_regularizer"] = regularizers.get(activity_regularizer)
        super().__init__(noise_stddev, noise_distribution, seed, **kwargs)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)
        self.factors = None if factors is None else check_count("factors", factors)
        self.max_norm = (
            None if max_norm is None else check_number("max_norm", max_norm, positive=True)
        )
        if not isinstance(self.kernel_constraint, constraints.NonNeg | None):
            raise ValueError(
                "`kernel_constraint` must be None or NonNeg, since no other constraint carries "
                "over from the two factors to their product. Use `max_norm` to limit each "
                f"factor's norms. Received: kernel_constraint={kernel_constraint!r}"
            )

    def _build_weights(
        self, kernel_shape: tuple[int, ...], bias_shape: tuple[int, ...] | None = None
    ) -> None:
        """Create the weights that stand for a stock kernel of this shape, and the bias."""
        *window, channels, width = kernel_shape
        if self.factors is None:
            full_rank = min(math.prod(window) * channels, width // self.groups)
            floor = math.ceil(self._min_default_factors / self.groups)
            self.factors = max(full_rank, floor) * self.groups
        signed = self.kernel_constraint is None
        initialize_in, initialize_out = _factors.split_initializer(
            self.kernel_initializer, kernel_shape, self.factors, self.groups, signed
        )
        constraint = None
        if self.kernel_constraint is not None or self.max_norm is not None:
            constraint = _factors.FactorConstraint(
                self.kernel_constraint is not None, self.max_norm
            )
        self.kernel_in = self.add_weight(
            name="kernel_in",
            shape=(*window, channels, self.factors),
            initializer=initialize_in,
            constraint=constraint,
        )
        self.kernel_out = self.add_weight(
            name="kernel_out",
            shape=(*[1] * len(window), self.factors // self.groups, width),
            initializer=initialize_out,
            constraint=constraint,
        )
        if self.kernel_regularizer is not None:
            self.kernel_in.regularizer = _factors.ProductRegularizer(
                lambda product: self.kernel_regularizer(self._as_stock(product)),
                self.kernel_out,
                self.groups,
            )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=bias_shape or (width,),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )

    def _input_channels(self, input_shape: tuple[int | None, ...], axis: int) -> int:
        """Return the size of the input's channel axis, and require it of later inputs."""
        channels = input_shape[axis]
        if channels is None or channels % self.groups:
            raise ValueError(
                f"Axis {axis} of the input to layer '{self.name}' must have a known size that "
                f"{self.groups} group(s) divide. Received: input_shape={input_shape}"
            )
        self.input_spec: keras.InputSpec = keras.InputSpec(
            min_ndim=self.input_spec.min_ndim, axes={axis: channels}
        )
        return channels

    def _as_stock(self, product: Tensor) -> Tensor:
        """Return the factors' product in the shape of the stock layer's kernel."""
        return product

    def _activate(self, x: Tensor) -> Tensor:
        if self.activation is activations.silu:
            # TensorFlow's SiLU registers a gradient that keeps every traced graph in memory.
            return x * activations.sigmoid(x)
        return self.activation(x)

    @property
    def kernel(self) -> Tensor:
        """The effective weight `W = V U`, in the shape of the stock layer's kernel."""
        if not self.built:
            raise AttributeError(f"Build layer '{self.name}' before reading its `kernel`.")
        return self._as_stock(_factors.multiply(self.kernel_in, self.kernel_out, self.groups))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "activation": activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "kernel_regularizer": regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "activity_regularizer": regularizers.serialize(self.activity_regularizer),
            "kernel_constraint": constraints.serialize(self.kernel_constraint),
            "bias_constraint": constraints.serialize(self.bias_constraint),
            "factors": self.factors,
            "max_norm": self.max_norm,
        }
