"""What `shrink` did to a model."""

from dataclasses import dataclass

import numpy as np

from keras_fame._graph.compare import share_of_spread
from keras_fame.transforms._shrink.measure import is_distribution, is_float, is_probability


@dataclass(frozen=True)
class ShrinkReport:
    """What `shrink` did. The figures come from rows of the sample that did not guide the cuts.

    Attributes:
        weights: How many weights the result has, with any constant arrays in its graph.
        original_weights: How many the collapsed model has.
        ranks: The rank of each layer that was cut, by name. If nested models repeat a name, later
            ones get a number, as in `"dense (2)"`.
        error: The mean change of an output over its spread, which is its mean absolute deviation
            over the rows. Of several outputs, the largest.
        changed_classes: The share of predicted classes that changed, likewise. `None` unless an
            output lies between 0 and 1, as probabilities do.
        rows: How many rows were compared.
    """

    weights: int
    original_weights: int
    ranks: dict[str, int]
    error: float
    changed_classes: float | None
    rows: int

    def __str__(self) -> str:
        share = self.weights / self.original_weights if self.original_weights else 1
        text = (
            f"Kept {self.weights:,} of {self.original_weights:,} weights ({share:.1%}). On "
            f"{self.rows:,} held-out rows, the outputs moved by {self.error:.1%} of their spread"
        )
        if self.changed_classes is None:
            return f"{text}."
        return f"{text}, and {self.changed_classes:.1%} of the predicted classes changed."


def movement(actual: list[np.ndarray], expected: list[np.ndarray]) -> tuple[float, float | None]:
    """Return a report's `error` and `changed_classes`."""
    errors, changes = [], []
    for new, old in zip(actual, expected, strict=True):
        if not is_float(old):
            errors.append(float(np.mean(new != old)))
            continue
        new, old = new.astype("float64"), old.astype("float64")
        errors.append(share_of_spread(new, old))
        if is_distribution(old):
            changes.append(float(np.mean(new.argmax(axis=-1) != old.argmax(axis=-1))))
        elif is_probability(old):
            changes.append(float(np.mean((new > 0.5) != (old > 0.5))))
    return max(errors), max(changes, default=None)
