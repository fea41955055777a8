"""Sharing a budget of weights among layers."""

import heapq
import math
from collections.abc import Sequence

import numpy as np


def choose_ranks(
    shapes: Sequence[tuple[int, int]], losses: Sequence[np.ndarray], spare: int
) -> list[int | None]:
    """Return a rank for each kernel, or `None` to leave it whole.

    All start at rank 1. The step that saves the most loss for each weight is then taken, until
    none that saves any is affordable.

    Args:
        shapes: Each kernel's inputs and outputs.
        losses: For each kernel, the loss from dropping each direction, largest first.
        spare: How many weights there are to spend.
    """
    costs, tails = [], []
    for shape, loss in zip(shapes, losses, strict=True):
        ranks = np.arange(1, (math.prod(shape) - 1) // sum(shape) + 1)
        costs.append(np.append(ranks * sum(shape), math.prod(shape)))
        tails.append(np.append(np.cumsum(loss[::-1])[::-1][ranks], 0))
    chosen = [0] * len(shapes)
    steps: list[tuple[float, int, int]] = []

    def offer(layer: int) -> None:
        now = chosen[layer]
        extra = costs[layer][now + 1 :] - costs[layer][now]
        gains = (tails[layer][now] - tails[layer][now + 1 :]) / extra * (extra <= spare)
        if gains.any():
            heapq.heappush(steps, (-gains.max(), layer, now + 1 + int(gains.argmax())))

    for layer in range(len(shapes)):
        offer(layer)
    while steps:
        _, layer, option = heapq.heappop(steps)
        if (extra := costs[layer][option] - costs[layer][chosen[layer]]) <= spare:
            spare, chosen[layer] = spare - extra, option
        offer(layer)
    return [None if at == len(cost) - 1 else at + 1 for at, cost in zip(chosen, costs, strict=True)]
