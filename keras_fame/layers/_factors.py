"""How a stock layer's kernel initializer, regularizer and constraint act on two factors."""

import math
from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from keras_fame._types import Tensor

Initializer = Callable[..., Tensor]


def multiply(kernel_in: Tensor, kernel_out: Tensor, groups: int) -> Tensor:
    """Return the paper's `W = V U` in the stock kernel's shape, group by group."""
    factors, width = kernel_out.shape[-2:]
    u = ops.reshape(kernel_in, (-1, groups, factors))
    v = ops.reshape(kernel_out, (factors, groups, width // groups))
    return ops.reshape(ops.einsum("igf,fgo->igo", u, v), (*kernel_in.shape[:-1], width))


def split_initializer(
    initializer: Initializer, kernel_shape: tuple[int, ...], factors: int, groups: int, signed: bool
) -> tuple[Initializer, Initializer]:
    """Return initializers for two factors whose product is what `initializer` gives.

    One factor is an orthogonal basis for the kernel's shorter side, and the other holds the
    kernel's coordinates in it. With too few factors for that, the product is a projection of the
    kernel, rescaled to the same variance. Unless `signed`, the basis has no negative entry.
    """
    inputs, outputs = math.prod(kernel_shape[:-1]), kernel_shape[-1] // groups
    side, factors = min(inputs, outputs), factors // groups
    seed = getattr(initializer, "seed", None)
    random = np.random.default_rng(abs(seed) if isinstance(seed, int) else 0)
    gain = max(side / factors, 1) ** 0.25
    # Signs spread a narrow layer's output evenly over the factors, which makes it the least noisy.
    signs = random.choice([-1.0, 1.0], (max(side, factors), min(side, factors)))
    if signed:
        basis = gain * np.linalg.qr(signs).Q
    else:
        disjoint = np.resize(np.eye(signs.shape[1]), signs.shape)
        basis = disjoint / np.linalg.norm(disjoint, axis=0)
    basis = basis if side >= factors else basis.T

    def kernel(dtype: str) -> Tensor:
        return ops.reshape(initializer(kernel_shape, dtype=dtype), (inputs, groups, outputs))

    def kernel_in(shape: tuple[int, ...], dtype: str) -> Tensor:
        q = ops.convert_to_tensor(basis, dtype)
        u = ops.tile(q, (1, groups)) if inputs < outputs else ops.matmul(kernel(dtype), q)
        return ops.reshape(u, shape)

    def kernel_out(shape: tuple[int, ...], dtype: str) -> Tensor:
        q = ops.convert_to_tensor(basis.T, dtype)
        v = ops.tensordot(q, kernel(dtype), 1) if inputs < outputs else ops.tile(q, (1, groups))
        return ops.reshape(v, shape)

    return kernel_in, kernel_out


class ProductRegularizer(keras.regularizers.Regularizer):
    """Attached to one factor, so that Keras counts the product's penalty as it would a kernel's."""

    def __init__(self, regularizer: Callable[[Tensor], Tensor], kernel_out: Tensor, groups: int):
        self.regularizer = regularizer
        self.kernel_out = kernel_out
        self.groups = groups

    def __call__(self, kernel_in: Tensor) -> Tensor:
        return self.regularizer(multiply(kernel_in, self.kernel_out, self.groups))


class FactorConstraint(keras.constraints.Constraint):
    """Keeps a factor non-negative, its incoming vectors within a norm, or both."""

    def __init__(self, non_negative: bool, max_norm: float | None) -> None:
        self.non_negative = non_negative
        self.max_norm = max_norm

    def __call__(self, factor: Tensor) -> Tensor:
        factor = ops.convert_to_tensor(factor)
        if self.non_negative:
            factor = ops.relu(factor)
        if self.max_norm is not None:
            factor = _limit_norms(factor, self.max_norm)
        return factor


def _limit_norms(factor: Tensor, max_norm: float) -> Tensor:
    norms = ops.sqrt(ops.sum(ops.square(factor), axis=tuple(range(len(factor.shape) - 1))))
    return factor * (max_norm / ops.maximum(norms, max_norm))
