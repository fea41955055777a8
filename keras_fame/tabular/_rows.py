"""The encoded rows that the estimators train on."""

import dataclasses
from typing import Self

import keras
import numpy as np


@dataclasses.dataclass(frozen=True)
class Rows:
    """Training rows, encoded.

    Attributes:
        features: Standardized, finite float32 main input, `[rows, features]`.
        targets: Class indices, or standardized values `[rows, outputs]`. Ignored without a label.
        has_label: One boolean for each row.
        classes: The number of classes, or `None` for regression.
        aux: Raw float32 auxiliary input with NaN for "not measured": `[rows, columns]` with one
            gate for each column, a dict of such arrays with one gate for each key, or `None`.
        groups: Rows with one value stay on one side of every inner split.
        time: Inner validation uses the latest rows.
    """

    features: np.ndarray
    targets: np.ndarray
    has_label: np.ndarray
    classes: int | None
    aux: np.ndarray | dict[str, np.ndarray] | None = None
    groups: np.ndarray | None = None
    time: np.ndarray | None = None

    @property
    def outputs(self) -> int:
        return self.classes or self.targets.shape[1]

    def take(self, index: np.ndarray) -> Self:
        arrays = {k: v for k, v in vars(self).items() if k != "classes" and v is not None}
        return dataclasses.replace(self, **keras.tree.map_structure(lambda a: a[index], arrays))

    def sample(self, most: int, seed: int) -> Self:
        """Return at most this many labelled rows, and at most as many others."""
        if len(self.has_label) <= most:
            return self
        random = np.random.default_rng(seed)
        pools = np.flatnonzero(self.has_label), np.flatnonzero(~self.has_label)
        return self.take(np.concatenate([random.permutation(pool)[:most] for pool in pools]))
