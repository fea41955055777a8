"""The encoded rows that training works on."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np

from keras_fame.tabular._task import Task

FOLDS = 5

_CROSS_VALIDATED_LABELS, _PLENTY_OF_LABELS = 2_500, 12_500


@dataclass(frozen=True)
class Rows:
    """Training rows, encoded.

    Attributes:
        task: What is predicted.
        features: Standardized, finite float32 main input, `[rows, features]`.
        truth: The targets as the task's answers; 0 in a row without a label.
        has_label: One boolean for each row.
        weights: Positive, with mean 1 over the labelled rows.
        folds: Each row's fold, from 0.
        aux: Raw float32 auxiliary input with NaN for "not measured": `[rows, columns]` with one
            gate for each column, a dict of such arrays with one gate for each key, or `None`.
        is_ordered: Whether the folds are blocks of time or whole groups, whose rows err together.
        is_grouped: Whether they are whole groups, of which one fold may hold too few.
        time: Each row's time, if it is known.
        gap: Rows within this much time of each other give away each other's answers.
        targets: The labels as `Data` has them, for the user's estimators.
    """

    task: Task
    features: np.ndarray
    truth: np.ndarray
    has_label: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    aux: np.ndarray | dict[str, np.ndarray] | None
    is_ordered: bool
    is_grouped: bool
    time: np.ndarray | None = None
    gap: float = 0
    targets: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.features)

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def has_plenty(self) -> bool:
        """Whether there are more labels than most members can take in."""
        return bool(self.has_label.sum() >= _PLENTY_OF_LABELS)

    @property
    def can_spare_a_fold(self) -> bool:
        """Whether a model that was validated on one fold would gain nothing from seeing it."""
        return self.has_plenty and not self.is_ordered

    def validation_parts(self) -> list[np.ndarray]:
        """Masks of the rows to hold out in turn: each fold, or with many labels just the first."""
        is_few = self.has_label.sum() <= _CROSS_VALIDATED_LABELS and self.fold_count <= FOLDS
        return [
            self.folds == fold
            for fold in range(self.fold_count if is_few or self.is_grouped else 1)
        ]

    def apart_from(self, held_out: np.ndarray) -> np.ndarray:
        """A mask of the rows to train on while these are held out."""
        return apart(held_out, self.time, self.gap)

    def take(self, index: np.ndarray) -> Self:
        arrays = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray | dict)}
        return dataclasses.replace(self, **keras.tree.map_structure(lambda a: a[index], arrays))


def apart(held_out: np.ndarray, time: np.ndarray | None, gap: float) -> np.ndarray:
    """A mask of the other rows, without those within `gap` before or after a held-out one."""
    if time is None or not gap:
        return ~held_out
    moments = np.sort(time[held_out])
    return moments.searchsorted(time - gap, "left") == moments.searchsorted(time + gap, "right")


def at_most(count: int, chosen: np.ndarray, seed: int) -> np.ndarray:
    """The sorted positions at which `chosen` is true, or a random `count` of them."""
    positions = np.flatnonzero(chosen)
    if len(positions) <= count:
        return positions
    return np.sort(np.random.default_rng(seed).choice(positions, count, replace=False))
