"""Checks of scalar arguments, with one form of message."""

import math
import numbers
from collections.abc import Sequence
from typing import Any


def check_number(name: str, value: Any, *, positive: bool = False) -> float:
    """Return `value` as a finite float that is not negative, or not zero either if `positive`."""
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_real and 0 <= value < math.inf) or (positive and value == 0):
        expected = "above 0" if positive else "of at least 0"
        raise ValueError(f"`{name}` must be a finite number {expected}. Received: {name}={value!r}")
    return float(value)


def check_count(name: str, value: Any) -> int:
    """Return `value` as a positive int."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 1:
        raise ValueError(f"`{name}` must be a positive integer. Received: {name}={value!r}")
    return int(value)


def check_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if value not in choices:
        raise ValueError(f"`{name}` must be one of {tuple(choices)}. Received: {name}={value!r}")
    return value
