"""Training and validation rows that share no group and respect time."""

import numpy as np
import pandas as pd


def split_rows(
    has_label: np.ndarray,
    *,
    folds: int = 5,
    strata: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    time: np.ndarray | None = None,
    seed: int = 0,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Divide labelled and unlabelled rows alike into pairs of training and validation indices.

    Args:
        has_label: One boolean for each row.
        folds: Each validation part holds about one in `folds` of the labelled rows.
        strata: Class indices to spread evenly over the folds. Ignored without a label.
        groups: Rows with one value stay on one side.
        time: Validate on the latest rows, or with `groups` on the latest groups.
        seed: Seeds the random order.

    Returns:
        Up to `folds` pairs with disjoint validation parts, or one pair with `time`. Both sides of
        each hold a labelled row; if no split can do that, the list is empty.
    """
    unit = np.arange(len(has_label)) if groups is None else pd.factorize(np.asarray(groups))[0]
    if time is None:
        fold = _dealt(unit, has_label, strata, folds, np.random.default_rng(seed))
        parts = [fold == index for index in range(folds)]
    else:
        parts = _latest(unit, has_label, time, folds, grouped=groups is not None)
    labelled = has_label.sum()
    parts = [part for part in parts if 0 < has_label[part].sum() < labelled]
    # Groups differ in size, so callers that can afford only one pair get the best-sized one.
    parts.sort(key=lambda part: abs(has_label[part].sum() - labelled / folds))
    return [(np.flatnonzero(~part), np.flatnonzero(part)) for part in parts]


def _dealt(
    unit: np.ndarray,
    has_label: np.ndarray,
    strata: np.ndarray | None,
    folds: int,
    random: np.random.Generator,
) -> np.ndarray:
    """Each row's fold, from dealing the shuffled units out like cards, a stratum at a time."""
    stratum = np.full(unit.max() + 1, -1)
    stratum[unit[has_label]] = 0 if strata is None else strata[has_label]
    order = np.lexsort((random.random(len(stratum)), stratum))
    fold = np.empty_like(order)
    fold[order] = np.arange(len(order)) % folds
    return fold[unit]


def _latest(
    unit: np.ndarray, has_label: np.ndarray, time: np.ndarray, folds: int, grouped: bool
) -> list[np.ndarray]:
    """The rows from the moment that leaves the share of labelled rows nearest to `1 / folds`."""
    moment = pd.factorize(np.asarray(time), sort=True)[0]
    if grouped:
        middle = np.bincount(unit, moment) / np.bincount(unit)
        moment = np.argsort(np.argsort(middle, kind="stable"))[unit]
    moments, counts = np.unique(moment[has_label], return_counts=True)
    if len(moments) < 2:
        return []
    later = counts.sum() - np.cumsum(counts)[:-1]
    return [moment >= moments[1:][np.argmin(np.abs(later - counts.sum() / folds))]]
