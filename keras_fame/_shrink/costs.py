"""What a model costs, in weights or bytes, when only some of its gates are open."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import keras
import numpy as np
from scipy import sparse

from keras_fame._shrink.groups import Groups
from keras_fame._shrink.kinds import Channels, Weight
from keras_fame._shrink.split import Pair


class Prices(NamedTuple):
    """What things cost beyond one for each weight: an output channel, a layer, a gathered input."""

    channel: int
    layer: int
    gathered: int


WEIGHTS = Prices(channel=0, layer=0, gathered=1)
# In an int8 file, a channel has a 32-bit bias, and a scale and zero point for that and its kernel.
# These only steer the choice: the file's size is measured.
BYTES = Prices(channel=27, layer=400, gathered=4)


class Costs:
    """The cost of what can be cut, as a sum of terms `price * entries * entries`.

    A pair of factors costs the lesser of its two kernels and their product, and is cut that way.

    Attributes:
        axes: A row for each axis, with the number of its entries in each group.
    """

    def __init__(self, groups: Groups, pairs: Sequence[Pair], prices: Prices) -> None:
        self._groups = groups
        self._axes = [np.zeros(1, int)]
        self._terms: list[tuple[float, int, int, int, bool]] = []
        self._ranks = []
        firsts = {pair.first for pair in pairs}
        kernels = {id(groups.plans[pair.second].weights[0]) for pair in pairs}
        for layer, plan in groups.plans.items():
            if layer in firsts:
                continue
            for weight in (weight for weight in plan.weights if id(weight) not in kernels):
                self._add(_density(weight), *weight.axes.values())
            for channels, size in plan.constants:
                self._add(size / len(channels), channels)
            if any(weight.variable.ndim > 1 for weight in plan.weights):
                self._add(prices.channel * (type(layer) is not keras.layers.Embedding), plan.output)
        for number, pair in enumerate(pairs):
            first, second = (groups.plans[x].weights[0] for x in (pair.first, pair.second))
            inputs = [first.axes[-2]] if -2 in first.axes else []
            rank, outputs = first.axes[-1], second.axes[-1]
            self._add(_density(first), *inputs, outputs, pair=number, is_merged=True)
            self._add(_density(first), *inputs, rank, pair=number)
            self._add(1, rank, outputs, pair=number)
            self._add(prices.channel, rank, pair=number)
            self._add(prices.layer, pair=number)
            self._ranks.append(self._axis(rank))
        gathered = [*groups.inputs.values(), *groups.flattened.values()]
        self._gathers = np.array([self._axis(channels) for channels in gathered], int)
        self._full = np.array([len(channels) for channels in gathered])
        self._prices = prices
        self._optional = [] if groups.chooses_inputs else list(map(groups.of, gathered))

        rows = np.repeat(np.arange(len(self._axes)), list(map(len, self._axes)))
        entries = (np.ones(len(rows)), (rows, np.concatenate(self._axes)))
        self.axes = sparse.csc_array(entries, (len(self._axes), groups.count))
        table = np.array(self._terms or [(0, 0, 0, -1, False)], float).T
        self._price, self._is_merged = table[0], table[4].astype(bool)
        self._left, self._right, self._pair = table[1:4].astype(int)

    def settled(self, is_open: np.ndarray) -> np.ndarray:
        """Open again the inputs that save less than it costs to gather the rest."""
        for gates in self._optional:
            reopened = is_open.copy()
            reopened[gates] = 1
            is_open = reopened if self.total(reopened) <= self.total(is_open) else is_open
        return is_open

    def total(self, is_open: np.ndarray) -> float:
        counts = self.axes @ is_open
        values, applies = self._values(counts)
        gathered = counts[self._gathers][counts[self._gathers] < self._full]
        gathers = np.sum(self._prices.layer + self._prices.gathered * gathered)
        return float(values[applies].sum() + gathers)

    def savings(self, is_open: np.ndarray) -> np.ndarray:
        """Return what closing each gate would save."""
        counts = self.axes @ is_open
        values, applies = self._values(counts)
        slopes = np.zeros(len(counts))
        for axes in (self._left, self._right):
            np.add.at(slopes, axes, applies * values / counts[axes])
        slopes[self._gathers] += self._prices.gathered
        # Factors save nothing until few enough are left. Till then each counts for its share.
        merged = applies & self._is_merged
        ranks = np.array(self._ranks, int)[self._pair[merged]]
        slopes[ranks] += values[merged] / counts[ranks]
        return self.axes.T @ slopes

    def merged(self, is_open: np.ndarray) -> np.ndarray:
        """Return for each pair whether one layer is cheaper than its two."""
        _, applies = self._values(self.axes @ is_open)
        return applies[self._is_merged]

    def _values(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = self._price * counts[self._left] * counts[self._right]
        gain = np.bincount(self._pair + 1, np.where(self._is_merged, -values, values))
        return values, (self._pair < 0) | ((gain >= 0)[self._pair + 1] == self._is_merged)

    def _axis(self, channels: Channels) -> int:
        self._axes.append(self._groups.of(channels))
        return len(self._axes) - 1

    def _add(self, price: float, *axes: Channels, pair: int = -1, is_merged: bool = False) -> None:
        left, right = [*map(self._axis, axes), 0, 0][:2]
        self._terms.append((price, left, right, pair, is_merged))


def _density(weight: Weight) -> float:
    """Return how many numbers the weight has for each entry of the axes that can be cut."""
    return math.prod(weight.variable.shape) / math.prod(map(len, weight.axes.values()))
