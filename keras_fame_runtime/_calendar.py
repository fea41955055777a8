"""The hours of the week in which a log has no rows, such as weekends, and time without them."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from keras_fame_runtime._reading.clocks import DAY

WEEK = 7 * DAY

_LEAST_OPEN = 0.15  # Less than a stock exchange's hours makes bursts, which have no common past.
_RARE = 0.1
_CHANCE = 0.01

Closed: TypeAlias = Sequence[Sequence[float]]
"""The start and the end of each stretch, in ascending seconds since Monday at 00:00 UTC."""


def closed_hours(moments: np.ndarray, step: float) -> Closed:
    """The stretches that a log skips each week, or each day. Its seconds count from a Monday."""
    if not 1 <= step < 6 * DAY:
        return []
    sizes = np.flatnonzero(DAY % np.arange(1, DAY + 1) == 0) + 1
    size = int(sizes[np.abs(np.log(sizes / step)).argmin()])
    phase = np.exp(2j * np.pi * (moments % size) / size).mean()
    if abs(phase) < 0.5:  # The rows keep to no timetable.
        return []
    edge = round((np.angle(phase) / (2 * np.pi) - 0.5) * size, 1)
    slots = np.unique((moments - edge) // size).astype(int)
    for period in (WEEK, DAY):
        runs = _skipped(slots, period // size)
        if runs and sum(length for _, length in runs) * size <= (1 - _LEAST_OPEN) * period:
            stretches = [
                ((edge + shift + first * size) % WEEK, length * size)
                for shift in range(0, WEEK, period)
                for first, length in runs
            ]
            wrapped = [[0, start + length - WEEK] for start, length in stretches]
            closed = [[start, min(start + length, WEEK)] for start, length in stretches] + wrapped
            return sorted([float(start), float(end)] for start, end in closed if start < end)
    return []


def in_open_time(moments: np.ndarray, closed: Closed) -> np.ndarray:
    """The seconds on a clock that stops while the log is closed. A moment in there has none."""
    weeks, within = np.divmod(moments, WEEK)
    passed = np.searchsorted(np.ravel(closed), within, "right")
    lost = np.cumsum([0, *(end - start for start, end in closed)])
    return np.where(passed % 2, np.nan, moments - weeks * lost[-1] - lost[passed // 2])


def longest_span(length: float, closed: Closed) -> float:
    """The most time that can pass during so much open time."""
    if not (closed and length):
        return length
    starts, ends = np.transpose(closed)
    lost = ends - starts
    stops, open_week = ends - np.cumsum(lost), WEEK - lost.sum()
    weeks, rest = divmod(length, open_week)
    return float(
        length
        + weeks * lost.sum()
        + max(lost[(stops - x) % open_week <= rest].sum() for x in stops)
    )


def _skipped(slots: np.ndarray, count: int) -> list[tuple[int, int]]:
    """The first slot and the length of each run that a cycle of `count` slots leaves empty."""
    cycles = (slots[-1] - slots[0] + 1) / count
    if cycles <= 1:
        return []
    rows = np.bincount(slots % count, minlength=count)
    is_rare = rows <= _RARE * np.median(rows[slots % count])
    usual = slots[~is_rare[slots % count]]
    if not len(earlier := usual[usual + count <= usual[-1]]):
        return []
    lacking = 1 - np.isin(earlier + count, usual).mean()
    jumps = Counter(zip((usual[:-1] + 1) % count, np.diff(usual) - 1, strict=True))
    # An outage is skipped once, and a sparse log skips some slots by chance.
    return [
        (int(first), int(length))
        for (first, length), times in jumps.items()
        if length
        and times >= 2
        and is_rare.take(range(first, first + min(length, count)), mode="wrap").all()
        and count * lacking ** (length * max(times, cycles - 1)) < _CHANCE
    ]
