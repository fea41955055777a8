"""The FaMe form of `keras.layers.EinsumDense`."""

import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_fame._types import Shape, Tensor
from keras_fame.layers._base import FaMeLayer


class KernelAxes(NamedTuple):
    """The positions of an einsum kernel's axes, by the part that they play.

    In this order they make a grouped kernel: a matrix from inputs to outputs for each group.

    Attributes:
        inputs: Those that are summed over.
        groups: Those that the input and the output both have.
        outputs: Those that only the output has.
    """

    inputs: list[int]
    groups: list[int]
    outputs: list[int]

    @classmethod
    def of(cls, equation: str) -> "KernelAxes":
        source, kernel, target = _terms(equation)
        return cls(
            [axis for axis, letter in enumerate(kernel) if letter not in target],
            [axis for axis, letter in enumerate(kernel) if letter in source and letter in target],
            [axis for axis, letter in enumerate(kernel) if letter not in source],
        )

    @property
    def order(self) -> list[int]:
        return [*self.inputs, *self.groups, *self.outputs]

    def sizes(self, kernel_shape: Sequence[int]) -> list[list[int]]:
        return [[kernel_shape[axis] for axis in axes] for axes in self]


@keras.saving.register_keras_serializable("keras_fame")
class FaMeEinsumDense(FaMeLayer):
    """An `EinsumDense` layer trained as two factors with noise between them.

    `factorize` makes these. The arguments are those of `keras.layers.EinsumDense`, and the FaMe
    settings of `FaMeDense`. Both factors are stored as matrices.
    """

    _min_default_factors = 64

    def __init__(
        self, equation: str, output_shape: Any, bias_axes: str | None = None, **kwargs: Any
    ) -> None:
        kwargs["use_bias"] = bias_axes is not None
        super().__init__(**kwargs)
        self.equation = equation
        self.partial_output_shape = tuple(output_shape)
        self.bias_axes = bias_axes

    def build(self, input_shape: Shape) -> None:
        stock = keras.layers.EinsumDense(
            self.equation,
            self.partial_output_shape,
            bias_axes=self.bias_axes,
            kernel_initializer="zeros",
            name=self.name,
        )
        stock.build(input_shape)
        self._kernel_shape = tuple(stock.kernel.shape)
        inputs, self.groups, outputs = map(math.prod, self._sizes())
        self._build_weights((inputs, self.groups * outputs), getattr(stock.bias, "shape", None))

    def _sizes(self) -> list[list[int]]:
        return KernelAxes.of(self.equation).sizes(self._kernel_shape)

    def _as_stock(self, product: Tensor) -> Tensor:
        order = KernelAxes.of(self.equation).order
        product = ops.reshape(product, [self._kernel_shape[axis] for axis in order])
        return ops.transpose(product, np.argsort(order).tolist())

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        source, kernel, target = _terms(self.equation)
        i, g, o = ("".join(kernel[axis] for axis in axes) for axes in KernelAxes.of(self.equation))
        f = next(letter for letter in string.ascii_letters if letter not in self.equation)
        hidden = "".join(letter for letter in target if letter not in o) + f
        summed, groups, created = self._sizes()
        u = ops.reshape(self.kernel_in, (*summed, *groups, -1))
        v = ops.reshape(self.kernel_out, (-1, *groups, *created))

        factors = ops.einsum(f"{source},{i}{g}{f}->{hidden}", inputs, u)
        factors = self._apply_noise(factors, training)
        outputs = ops.einsum(f"{hidden},{f}{g}{o}->{target}", factors, v)
        if self.bias is not None:
            outputs = ops.add(outputs, self.bias)
        return self._activate(outputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        source, kernel, target = _terms(self.equation)
        # A dot stands for all the axes of an ellipsis.
        first, _, last = source.partition("...")
        end = len(input_shape) - len(last)
        named = (*input_shape[: len(first)], *input_shape[end:], *self._kernel_shape)
        sizes = {letter: [size] for letter, size in zip(first + last + kernel, named, strict=True)}
        sizes["."] = list(input_shape[len(first) : end])
        return tuple(size for letter in target.replace("...", ".") for size in sizes[letter])

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "equation": self.equation,
            "output_shape": self.partial_output_shape,
            "bias_axes": self.bias_axes,
        }


def _terms(equation: str) -> list[str]:
    """Return the subscripts of the input, the kernel and the output."""
    return equation.replace("->", ",").split(",")
