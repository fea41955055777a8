"""From the matrix of raw columns to standardized features, in stock Keras operations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import keras
import numpy as np
from keras import ops

from keras_fame._types import Tensor
from keras_fame_runtime.internal import Column

_CLIP = 5.0
_ENOUGH_GAPS = 5
_DAY = 86_400
_PERIODS = (_DAY, 7 * _DAY, 365.25 * _DAY)
_BATCH_VALUES = 4_000_000


@dataclass
class _Block:
    """Features that one formula makes, each from the column at its entry of `sources`."""

    sources: np.ndarray
    formula: Callable[[Tensor], Tensor] | None  # None gives 1 where the column is missing.
    mean: np.ndarray | None = None
    scale: np.ndarray | None = None

    def raw(self, filled: Tensor, missing: Tensor) -> Tensor:
        if self.formula is None:
            return ops.take(missing, self.sources, axis=1)
        return self.formula(ops.take(filled, self.sources, axis=1))

    def __call__(self, filled: Tensor, missing: Tensor) -> Tensor:
        centred = ops.subtract(self.raw(filled, missing), self.mean)
        features = ops.clip(ops.multiply(centred, self.scale), -_CLIP, _CLIP)
        if self.formula is None:
            return features
        return ops.multiply(features, ops.subtract(1.0, ops.take(missing, self.sources, axis=1)))


class Encoder:
    """Standardizes numbers and one-hot categories, and puts the mean in place of a missing value.

    A date also gets the sine and cosine of its place in the day, week and year, for the periods
    that training covers twice. A column with several gaps in training also gets a feature that
    marks them. It is centred but not scaled up: the network would use a rare, large marker to
    memorize those rows, and then err on every row in which the column is missing.
    """

    def __init__(self, columns: Sequence[Column], matrix: np.ndarray) -> None:
        blocks = _blocks(columns, matrix)
        for block in blocks:
            if block.mean is None:
                _measure(block, matrix)
        # The TFLite converter turns a product with nothing but zeros into a broken file.
        self._blocks = [block for block in blocks if np.any(block.scale)]
        self._width = sum(len(block.sources) for block in self._blocks)
        if not self._blocks:
            raise ValueError(
                "Every main column is constant or an identifier. Add a column to predict from."
            )

    def __call__(self, matrix: Tensor) -> Tensor:
        # NaN goes first, because TFLite's arithmetic does not promise to preserve it.
        filled, missing = _fill(matrix)
        parts = [block(filled, missing) for block in self._blocks]
        return ops.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    def transform(self, matrix: np.ndarray) -> np.ndarray:
        return in_batches(self, matrix, self._width)


def _measure(block: _Block, matrix: np.ndarray) -> None:
    raw = in_batches(lambda batch: block.raw(*_fill(batch)), matrix, len(block.sources))
    block.mean, block.scale = np.zeros((2, len(block.sources)), "float32")
    for index, source in enumerate(block.sources):
        values = raw[~np.isnan(matrix[:, source]), index].astype("float64")
        # A feature that never varied keeps scale 0: training says nothing about its changes.
        if len(values) and values.std() > 1e-30 and np.ptp(values) > 0:
            block.mean[index], block.scale[index] = values.mean(), 1 / values.std()


def in_batches(function: Callable[[Tensor], Tensor], matrix: np.ndarray, width: int) -> np.ndarray:
    """Call a function eagerly, which spares small tables the cost of tracing it."""
    size = max(1, _BATCH_VALUES // max(width, 256))
    result = None
    for start in range(0, max(len(matrix), 1), size):
        part = ops.convert_to_numpy(function(ops.convert_to_tensor(matrix[start : start + size])))
        if result is None:
            result = np.empty((len(matrix), *part.shape[1:]), part.dtype)
        result[start : start + size] = part
    assert result is not None
    return result


def predict_matrix(model: keras.Model, matrix: np.ndarray, columns: Sequence[Column]) -> np.ndarray:
    return in_batches(model, matrix, sum(len(column.categories) + 1 for column in columns))


def _fill(matrix: Tensor) -> tuple[Tensor, Tensor]:
    missing = ops.isnan(matrix)
    return ops.where(missing, 0.0, matrix), ops.cast(missing, "float32")


def _blocks(columns: Sequence[Column], matrix: np.ndarray) -> list[_Block]:
    gaps = np.isnan(matrix)
    numbers = [index for index, column in enumerate(columns) if column.kind != "category"]
    levels = [
        (index, code)
        for index, column in enumerate(columns)
        for code in range(len(column.categories))
    ]
    waves = [
        (index, period, phase)
        for index, column in enumerate(columns)
        if column.kind == "date" and not gaps[:, index].all()
        for period in _PERIODS
        if _covers(matrix[~gaps[:, index], index], period)
        for phase in (0, np.pi / 2)
    ]
    marked = np.flatnonzero((gaps.sum(axis=0) >= _ENOUGH_GAPS) & ~gaps.all(axis=0))
    gap_shares = gaps.mean(axis=0)[marked].astype("float32")
    level_sources, codes = np.array(levels, "float32").reshape(-1, 2).T
    wave_sources, periods, phases = np.array(waves, "float32").reshape(-1, 3).T

    def wave(seconds: Tensor) -> Tensor:
        angle = ops.multiply(ops.mod(seconds, periods), 2 * np.pi / periods)
        return ops.sin(ops.add(angle, phases))

    blocks = [
        _Block(np.array(numbers, "int32"), lambda values: values),
        _Block(level_sources.astype("int32"), lambda x: ops.cast(ops.equal(x, codes), "float32")),
        _Block(wave_sources.astype("int32"), wave, 0 * periods, np.full_like(periods, 2**0.5)),
        _Block(marked.astype("int32"), None, gap_shares, np.ones_like(gap_shares)),
    ]
    return [block for block in blocks if len(block.sources)]


def _covers(seconds: np.ndarray, period: float) -> bool:
    """Whether the times span two periods and fall at different places in them."""
    return bool(np.ptp(seconds) >= 2 * period and np.ptp(seconds % period) > period / 10)
