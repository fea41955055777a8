"""Which of a table's rows a model learnt from, told without keeping anything of a single row.

A hash of one row would give away its values to whoever tries them out.
"""

import base64
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_RUN_ROWS, _MOST_RUNS = 50, 200
_MULTIPLIER = 0x9E3779B97F4A7C15
_LEAST_SKETCHED, _ROWS_PER_BIT = 100, 3
_MOST_REPEATS = 0.1
_STANDARD_ERRORS = 3


@dataclass(frozen=True)
class SeenRows:
    """The training table, in summaries that only a long stretch of it can confirm.

    Attributes:
        has_label: Whether each row had one, as packed bits in Base64.
        rows: How many those are.
        runs: Checksums of the inputs in some runs of consecutive rows.
        labelled_runs: The same for the labelled rows alone.
        sketch: For some bits of a hash of the inputs, the value that most labelled rows have. It is
            empty if they are few, or repeat, as new rows then would too.
        mean: That of the targets.
    """

    has_label: str
    rows: int
    runs: Sequence[int]
    labelled_runs: Sequence[int]
    sketch: str
    mean: float

    @classmethod
    def of(cls, matrix: np.ndarray, has_label: np.ndarray, targets: np.ndarray) -> Self:
        """From the model's input in the file's order, and the labelled rows' targets as numbers."""
        hashes = _hashes(matrix)
        known = hashes[has_label]
        repeats = pd.Series(_keys(known)).duplicated(keep=False).mean()
        is_telling = len(known) >= _LEAST_SKETCHED and repeats <= _MOST_REPEATS
        votes = _votes(known)[: is_telling * len(known) // _ROWS_PER_BIT]
        return cls(
            base64.b64encode(np.packbits(has_label).tobytes()).decode(),
            len(matrix),
            _stored_runs(hashes),
            _stored_runs(known),
            "".join(str(int(vote > 0)) for vote in votes),
            float(targets.mean()),
        )

    def among(self, matrix: np.ndarray, has_label: np.ndarray) -> np.ndarray:
        """Whether each row is a labelled one of training's, in their order or its reverse."""
        hashes, had_label = _hashes(matrix), self._had_label()
        found = _found(self.runs, had_label, hashes) & has_label
        found[has_label] |= _found(self.labelled_runs, had_label[had_label], hashes[has_label])
        return found

    def were_measured_again(self, targets: np.ndarray) -> bool:
        """Whether these targets, which are all of such rows, replace those of training."""
        is_same = math.isclose(targets.mean(), self.mean, abs_tol=1e-12)
        return len(targets) == self._had_label().sum() and not is_same

    def are_mixed_into(self, matrix: np.ndarray) -> bool:
        """Whether a large share of these rows are training's, in whatever order."""
        if not (self.sketch and len(matrix)):
            return False
        hashes, bits = _hashes(matrix), len(self.sketch)
        signs = np.where(np.array(list(self.sketch)) == "1", 1, -1)
        rows, agreement = len(np.unique(_keys(hashes))), _votes(hashes)[:bits] @ signs
        of_a_seen_row = bits * math.sqrt(2 / math.pi / self._had_label().sum())
        luck = _STANDARD_ERRORS * math.sqrt(rows * bits)
        return bool(agreement > _MOST_REPEATS * rows * of_a_seen_row + luck)

    def _had_label(self) -> np.ndarray:
        packed = np.frombuffer(base64.b64decode(self.has_label), "u1")
        return np.unpackbits(packed, count=self.rows).astype(bool)


def _hashes(matrix: np.ndarray) -> np.ndarray:
    """32 bytes for each row."""
    # Zero and NaN each have several patterns of bits.
    rows = np.where(np.isnan(matrix), np.inf, matrix + 0.0).astype("<f4", order="C")
    digests = b"".join(hashlib.sha256(row.tobytes()).digest() for row in rows)
    return np.frombuffer(digests, "u1").reshape(len(rows), 32)


def _keys(hashes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(hashes[:, :8]).view("<u8")[:, 0]


def _votes(hashes: np.ndarray) -> np.ndarray:
    """For each bit, how many more of the distinct rows have a 1 than a 0."""
    distinct = hashes[np.unique(_keys(hashes), return_index=True)[1]]
    ones = np.concatenate([np.unpackbits(x[:, None], axis=1).sum(0, int) for x in distinct.T])
    return 2 * ones - len(distinct)


def _starts(rows: int) -> tuple[np.ndarray, int]:
    """Where the runs of a table begin, from its first row to its last, and their length."""
    length, count = min(rows, _RUN_ROWS), min(math.ceil(rows / _RUN_ROWS), _MOST_RUNS)
    return np.linspace(0, rows - length, count).round().astype(int), length


def _checksums(hashes: np.ndarray, length: int) -> np.ndarray:
    """Those of 32 bits for the run that begins at each row."""
    keys = _keys(hashes)
    sums = np.zeros(max(len(keys) - length + 1, 0), "u8")
    for shift in range(length):
        sums = (sums ^ (sums >> 32) ^ keys[shift : shift + len(sums)]) * np.uint64(_MULTIPLIER)
    return sums >> 32


def _stored_runs(hashes: np.ndarray) -> list[int]:
    starts, length = _starts(len(hashes))
    return _checksums(hashes, length)[starts].tolist()


def _found(runs: Sequence[int], marked: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """Which rows stand where a `marked` one of the table with these runs would."""
    starts, length = _starts(len(marked))
    # A run vouches for its neighbours, which an edit or a cut may have broken.
    firsts, ends = np.r_[0, starts[:-1]], np.r_[starts[1:] + length, len(marked)]
    found = np.zeros(len(hashes), bool)
    for order in (slice(None), slice(None, None, -1)):
        checksums = _checksums(hashes[order], length)
        for run, start, first, end in zip(runs, starts, firsts, ends, strict=True):
            for position in np.flatnonzero(checksums == run)[:1]:
                rows = position - start + first + np.flatnonzero(marked[first:end])
                found[order][rows[(rows >= 0) & (rows < len(found))]] = True
    return found
