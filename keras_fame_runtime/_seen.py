"""Which of a table's rows a model learnt from, told without keeping any of their values."""

import base64
import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_ONE_IN = 1_000
_MOST_REPEATS = 0.5
_CHANCE = 1e-3


@dataclass(frozen=True)
class SeenRows:
    """The labelled training rows, as hashes that only a table of many of them can confirm.

    Attributes:
        count: How many they were.
        checksum: One hash of all their inputs and targets together.
        hashes: A short one of each row's inputs, sorted and in Base64. One row in a thousand fits
            by chance, so trying out values recovers no row, and no target is in them. There are
            none if the inputs mostly repeat: those do not tell rows apart, and could be tried out.
    """

    count: int
    checksum: str
    hashes: str

    @classmethod
    def of(cls, matrix: np.ndarray, targets: np.ndarray) -> Self:
        """From the model's input and the targets as numbers, in the file's order."""
        short = np.sort(_hashes(matrix) % (_ONE_IN * len(matrix))).astype("<u4")
        stored = b"" if _repeats(short) > _MOST_REPEATS else short.tobytes()
        return cls(len(matrix), _checksum(matrix, targets), base64.b64encode(stored).decode())

    def among(self, matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Whether each of these labelled rows was one of them."""
        from scipy.special import bdtrc  # Predicting does not need SciPy.

        found = np.zeros(len(matrix), bool)
        for end in (slice(self.count), slice(-self.count, None)):  # A table that has grown.
            if len(matrix) >= self.count and _checksum(matrix[end], targets[end]) == self.checksum:
                found[end] = True
                return found
        stored = np.frombuffer(base64.b64decode(self.hashes), "<u4")
        short = pd.Series(_hashes(matrix) % (_ONE_IN * self.count))
        times = stored.searchsorted(short, "right") - stored.searchsorted(short, "left")
        fits = short.groupby(short).cumcount().to_numpy() < times
        if not fits.any() or fits.sum() == len(matrix) == self.count:  # Measured again.
            return found
        chance = _repeats(stored) + 1 / _ONE_IN + 1 / self.count
        return fits if bdtrc(fits.sum() - 1, len(fits), min(chance, 1)) < _CHANCE else found


def _hashes(matrix: np.ndarray) -> np.ndarray:
    # Zero and NaN each have several patterns of bits.
    rows = np.where(np.isnan(matrix), np.inf, matrix + 0.0).astype("<f4", order="C")
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
    return np.frombuffer(b"".join(digests), "<u8")


def _checksum(matrix: np.ndarray, targets: np.ndarray) -> str:
    hashes = np.sort(_hashes(np.column_stack([matrix, targets])))
    return hashlib.sha256(hashes.tobytes()).hexdigest()[:16]


def _repeats(hashes: np.ndarray) -> float:
    """The share that another row has too, which is about how often a new row would."""
    return float(pd.Series(hashes).duplicated(keep=False).mean())
