"""Names for the values that Keras leaves untyped."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any
"""A tensor of the active backend, or a symbolic `keras.KerasTensor`."""

Nest: TypeAlias = Any
"""A tensor or array, or lists, tuples and dicts of them."""

Shape: TypeAlias = tuple[int | None, ...]
