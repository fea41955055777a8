"""The ends of a target's scale, such as 0 for a count, beyond which no prediction may lie."""

import numpy as np

_WHOLES = (1.0, 100.0)
"""The ends of a share and of a percentage."""
_NEAR_THE_WHOLE = 0.98
_LEAST_ROWS, _LEAST_SHARE = 5, 0.05


def limits_of(labels: np.ndarray) -> tuple[float, float]:
    """The floor and the ceiling that one target's labels show, or infinities."""
    return 0.0 - _ceiling(-labels), _ceiling(labels)  # Not -0.0, which would be printed.


def _ceiling(labels: np.ndarray) -> float:
    """A value at which they pile up, 0 if none is above it, or a whole that they crowd towards."""
    values, counts = np.unique(labels, return_counts=True)
    many = max(_LEAST_ROWS, _LEAST_SHARE * len(labels))
    if len(values) > 1 and counts[-1] >= max(many, 2 * counts[-2]):
        return float(values[-1])
    if values[-1] <= 0:
        return 0.0
    for whole in _WHOLES:
        is_within = values[0] >= 0 and values[-1] <= whole
        if is_within and (labels >= _NEAR_THE_WHOLE * whole).sum() >= many:
            return whole
    return np.inf
