"""An adversarial step that takes its size from the batch, so that it suits input of any scale."""

from collections.abc import Callable

import keras
from keras import ops

from keras_fame._types import Nest, Tensor
from keras_fame.adversarial import move_uphill
from keras_fame.percolation._masks import product


def move_towards_error(loss: Callable[[Nest], Tensor], x: Nest, share: float) -> Nest:
    """Move each row uphill on `loss` by `share` of the distance to its nearest neighbour.

    Both are measured with every column or channel divided by its spread in the batch. Rows that
    crowd a few dimensions therefore move little, and those in many dimensions further.
    """
    leaves = keras.tree.flatten(x)
    floats = {i: ops.cast(v, "float32") for i, v in enumerate(leaves) if "float" in ops.dtype(v)}
    if not share or not floats:
        return x
    spread, standardized = {}, []
    for i, v in floats.items():
        axes = tuple(range(max(len(v.shape) - 1, 1)))
        spread[i] = ops.std(v, axis=axes)
        z = ops.divide_no_nan(v - ops.mean(v, axis=axes), spread[i])
        standardized.append(ops.reshape(z, (ops.shape(z)[0], -1)))
    step = share * _nearest_neighbour_rms(ops.concatenate(standardized, axis=1))

    def moved(offsets: dict[int, Tensor], size: Tensor) -> Nest:
        def move(i: int, v: Tensor) -> Tensor:
            return v + ops.cast(product(offsets[i] * spread[i], size), v.dtype)

        values = [move(i, v) if i in offsets else v for i, v in enumerate(leaves)]
        return keras.tree.pack_sequence_as(x, values)

    origin = {i: ops.zeros_like(v) for i, v in floats.items()}
    direction = move_uphill(lambda offsets: loss(moved(offsets, ops.ones_like(step))), origin, 1.0)
    return moved(direction, step)


def _nearest_neighbour_rms(rows: Tensor) -> Tensor:
    """Return each row's root-mean-square difference from the nearest other, or 0 without one."""
    products = ops.matmul(rows, ops.transpose(rows)) / ops.cast(ops.shape(rows)[1], "float32")
    own = ops.mean(ops.square(rows), axis=1)
    squares = own[:, None] + own[None] - 2 * products
    nearest = ops.min(ops.where(squares > 1e-4, squares, float("inf")), axis=1)
    return ops.sqrt(ops.where(ops.isfinite(nearest), nearest, 0))
