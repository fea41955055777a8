"""What `size` means, and the refusal of one that cannot be met."""

import math
from collections.abc import Collection
from typing import Any

import keras

from keras_fame._validation import check_number
from keras_fame.transforms._shrink.split import sides


class BudgetError(ValueError):
    """No choice of ranks is small enough."""


def check_size(size: Any) -> float:
    number = check_number("size", size, positive=True)
    if number > 1 and not number.is_integer():
        raise ValueError(
            f"`size` must be a share of at most 1, or a whole number of weights. Received: {size}"
        )
    return number


def spare_weights(size: float, total: int, layers: Collection[keras.Layer], cause: str) -> int:
    """Return what is left of the budget once these layers have rank 1."""
    budget = int(size) if size > 1 else math.floor(size * total + 1e-6)
    smallest = total - sum(math.prod(sides(layer)) - sum(sides(layer)) for layer in layers)
    if budget < smallest:
        share = math.ceil(1e4 * smallest / total) / 1e4
        raise BudgetError(
            f"With `size` {size:.10g}, {budget:,} of the model's {total:,} weights may stay. The "
            f"smallest that can be met is {share:g}, or {smallest} weights, because {cause}."
        )
    return budget - smallest
