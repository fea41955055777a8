"""Random numbers as a hash of (seed, position), which a compiler fuses into one short loop.

On a CPU this is several times faster than Philox or Threefry, but only when compiled. The rounds
use the constants of Chris Wellons's public-domain `triple32` hash. It is not cryptographic.
"""

import functools

import numpy as np
from keras import ops

from keras_fame._types import Tensor

# A least-squares fit of sqrt(2) erfinv(x) / x in w = -log(1 - x^2), highest power first. Its
# relative error is under 2e-5 for every sample of `uniform`, and it is cheaper than `erfinv`.
_NUMERATOR = (0.008076315, 0.07561684, 0.4216414, 1.253305)
_DENOMINATOR = (0.000423778, 0.02813503, 0.07449497, 1.0)


def _mix(x: Tensor, key: Tensor) -> Tensor:
    """Return a permutation of the 32-bit integers, chosen by `key`, applied to `x`."""

    def fold(x: Tensor, bits: int) -> Tensor:
        return x ^ ops.right_shift(x, bits)

    x = fold(x, 17) * np.uint32(0xED5AD4BB)
    x = fold(x ^ key, 11) * np.uint32(0xAC4C1B51)
    x = fold(x, 15) * np.uint32(0x31848BAB)
    return fold(x, 14)


def uniform(size: Tensor, seed: Tensor) -> Tensor:
    """Return `size` float32 samples, spread symmetrically over the open interval (0, 1)."""
    seed = ops.cast(seed, "uint32")
    offset = _mix(seed[0] + np.uint32(0x9E3779B9), seed[1])
    key = _mix(seed[1] + np.uint32(0x85EBCA6B), offset)
    bits = _mix(ops.cast(ops.arange(size, dtype="int32"), "uint32") + offset, key)
    # 23 bits and a half are exact in float32, so no sample rounds to 0 or 1.
    return (ops.cast(ops.cast(ops.right_shift(bits, 9), "int32"), "float32") + 0.5) * 2.0**-23


def normal(size: Tensor, seed: Tensor) -> Tensor:
    """Return `size` float32 samples of N(0, 1), which reach 5.3 standard deviations."""
    return normal_quantile(uniform(size, seed))


def normal_quantile(p: Tensor) -> Tensor:
    """Return the inverse of the normal distribution function."""
    x = 2 * p - 1
    w = -ops.log((1 - x) * (1 + x))

    def polynomial(coefficients: tuple[float, ...]) -> Tensor:
        return functools.reduce(lambda total, c: total * w + c, coefficients)

    return x * polynomial(_NUMERATOR) / polynomial(_DENOMINATOR)
