"""Dividing rows so that no group is split and neighbours in time stay together."""

import numpy as np
import pandas as pd

from keras_fame.tabular._data import Data
from keras_fame.tabular._training.rows import FOLDS
from keras_fame_runtime.internal import warn

_TIME_STRETCHES = 20
_STRETCHES_PER_FOLD, _GAPS_PER_STRETCH = 4, 2
_MOST_FOLD_LABELS = 2_000
_LEAST_APART = 2


def assign_folds(
    has_label: np.ndarray,
    count: int,
    *,
    strata: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    time: np.ndarray | None = None,
    seed: int = 0,
) -> np.ndarray:
    """Each row's fold, labelled or not.

    Args:
        has_label: One boolean for each row.
        count: Each fold gets about one in `count` of the labelled rows.
        strata: Class indices to spread evenly over the folds. Ignored without a label.
        groups: Rows with one value share a fold.
        time: Folds are stretches of time, or with `groups` runs of groups, and fold 0 is the
            latest. Rows before the first label or after the last belong to none.
        seed: Seeds the random order.

    Returns:
        Numbers from 0 up, each with a labelled row, and -1 for rows in no fold. Without `time`,
        fold 0 is the one nearest to its share. There is a single fold only if the labelled rows
        share one group or one time.
    """
    unit = np.arange(len(has_label)) if groups is None else pd.factorize(groups)[0]
    if time is None:
        fold = _dealt(unit, has_label, strata, count, np.random.default_rng(seed))
    else:
        fold = _stretches(_moments(unit, time, groups is not None), has_label, count)
    numbers, sizes = np.unique(fold[has_label], return_counts=True)
    if time is None:
        numbers = numbers[np.argsort(np.abs(sizes - sizes.sum() / count), kind="stable")]
    return pd.Index(numbers).get_indexer(fold)


def training_folds(data: Data, seed: int) -> tuple[np.ndarray, bool]:
    """A fold for every row, and whether the folds follow groups or time."""
    labelled, strata = data.has_label, data.task.strata(data.targets)
    count = max(FOLDS, int(labelled.sum()) // _MOST_FOLD_LABELS) if data.groups is None else FOLDS
    if data.time is None:
        folds = assign_folds(labelled, count, strata=strata, groups=data.groups, seed=seed)
    else:
        folds = _interleaved(data, data.time, count)
    is_ordered = data.groups is not None or data.time is not None
    if is_ordered and not folds.max():
        warn(
            "All rows with a target share one group or one time, so validation draws them at "
            "random. Errors on other groups or times may be larger than it shows."
        )
        folds, is_ordered = assign_folds(labelled, count, strata=strata, seed=seed), False
    # Rows beyond the labels are held out too, in runs, when pupils are weighed against the teacher.
    outside = np.flatnonzero(folds < 0)
    if data.time is not None:
        outside = outside[np.argsort(data.time[outside], kind="stable")]
    folds[outside] = np.arange(len(outside)) * (folds.max() + 1) // max(len(outside), 1)
    return folds, is_ordered


def _interleaved(data: Data, time: np.ndarray, count: int) -> np.ndarray:
    """Folds of several stretches each, spread over the log. All share the latest stretch.

    If a setting or a season lay within one fold, only models that never saw it would be scored on
    it, and the members that can learn it would lose their weight to the mean.
    """

    def stretches(has_label: np.ndarray, number: int) -> np.ndarray:
        return assign_folds(has_label, number, groups=data.groups, time=time)

    # Each stretch costs the training rows within a gap of both its ends.
    room = np.ptp(time[data.has_label]) / (_GAPS_PER_STRETCH * data.gap) if data.gap else np.inf
    each = int(np.clip(room / count, 1, _STRETCHES_PER_FOLD))
    stretch = stretches(data.has_label, count * each)
    if each == 1:
        return stretch
    latest = stretches(data.has_label & (stretch == 0), count).clip(0)
    folds = np.where(stretch == 0, latest, stretch + latest.max()) % count
    return np.where(stretch < 0, -1, folds)


def check_room(trained_on: np.ndarray, data: Data) -> None:
    """Refuse a gap that swallows the labels which are not held out."""
    if data.gap and (trained_on & data.has_label).sum() < _LEAST_APART:
        raise ValueError(
            "The gap between training and validation rows leaves too few labels to train on. They "
            "must span about five times the gap: use shorter lags or a shorter horizon, or label "
            "a longer time."
        )


def clusters(rows: int, groups: np.ndarray | None, time: np.ndarray | None) -> np.ndarray:
    """Rows with one value may err together, and so count as one observation."""
    if groups is not None:
        return groups
    if time is not None:
        return np.searchsorted(np.sort(time), time) * _TIME_STRETCHES // rows
    return np.arange(rows)


def _dealt(
    unit: np.ndarray,
    has_label: np.ndarray,
    strata: np.ndarray | None,
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Each row's fold, from dealing the shuffled units out like cards, a stratum at a time."""
    stratum = np.full(unit.max() + 1, -1)
    stratum[unit[has_label]] = 0 if strata is None else strata[has_label]
    order = np.lexsort((random.random(len(stratum)), stratum))
    fold = np.empty_like(order)
    fold[order] = np.arange(len(order)) % count
    return fold[unit]


def _moments(unit: np.ndarray, time: np.ndarray, grouped: bool) -> np.ndarray:
    moment = pd.factorize(time, sort=True)[0]
    if not grouped:
        return moment
    middle = np.bincount(unit, moment) / np.bincount(unit)
    return np.argsort(np.argsort(middle, kind="stable"))[unit]


def _stretches(moment: np.ndarray, has_label: np.ndarray, count: int) -> np.ndarray:
    """Cut at the moments that leave shares of the labelled rows nearest to multiples of a fold."""
    moments, sizes = np.unique(moment[has_label], return_counts=True)
    later = sizes.sum() - np.cumsum(sizes)[:-1]
    wanted = sizes.sum() * np.arange(1, count) / count
    halfway = (later[:-1] + later[1:]) / 2
    cuts = moments[1:][np.searchsorted(-halfway, -wanted)] if len(later) else []
    fold = len(cuts) - np.searchsorted(np.sort(cuts), moment, side="right")
    return np.where((moment < moments[0]) | (moment > moments[-1]), -1, fold)
