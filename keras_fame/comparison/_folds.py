"""Dividing labelled rows, or whole groups, among folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from keras_fame.comparison._outputs import Output, by_row
from keras_fame.percolation.internal import Rows

_LEAST_LABELS = 10


def units_of(groups: Any, count: int) -> np.ndarray:
    """A number for each row, which it shares with the rows of its group."""
    if groups is None:
        return np.arange(count)
    values = np.asarray(groups, object)
    if values.shape not in ((count,), (count, 1)):
        raise ValueError(
            f"`groups` must hold one value for each of the {count} rows, such as its subject. "
            f"Received shape: {values.shape}"
        )
    units = pd.factorize(values.ravel())[0]
    if (units < 0).any():
        raise ValueError(
            f"`groups` is missing for {(units < 0).sum()} rows, which might belong to a held-out "
            "group. Name their groups, or leave those rows out."
        )
    return units


def assign_folds(
    rows: Rows, outputs: Sequence[Output], units: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """Each row's fold, or -1 if its unit has no label and so trains in all of them."""
    masks = {output: output.labelled_rows(rows) for output in outputs}
    for output, mask in masks.items():
        _check_enough(output, mask, units, count)
    labelled = np.any(list(masks.values()), axis=0)
    table = pd.DataFrame({"unit": units, "stratum": _strata(rows, masks)})[labelled]
    by_unit = table.groupby("unit")["stratum"].agg(["size", "first"])
    shuffled = by_unit.sample(frac=1, random_state=seed)
    fold_of = np.full(units.max() + 1, -1)
    sizes = np.zeros((table["stratum"].max() + 1, count), int)
    # The largest unit goes first, to the fold with the fewest labels of its kind, and then of all.
    for unit, size, stratum in shuffled.sort_values(
        "size", ascending=False, kind="stable"
    ).itertuples():
        fold_of[unit] = np.lexsort((sizes.sum(axis=0), sizes[stratum]))[0]
        sizes[stratum, fold_of[unit]] += size
    for output, mask in masks.items():
        if np.ptp(fold_of[units[mask]]) == 0:
            raise ValueError(
                f"All labels{_of(output)} fell into one fold, which leaves none to train on. Pass "
                "another `seed`, or label more groups."
            )
    return fold_of[units]


def _strata(rows: Rows, masks: dict[Output, np.ndarray]) -> np.ndarray:
    """Rows with one value have labels for the same outputs, and the same class in the first."""
    columns, first = list(masks.values()), next(iter(masks))
    y = by_row(first.targets(rows))
    if first.divergence.is_entropy and first.targets(rows).ndim <= 2:
        is_one_hot = y.shape[1] > 1 and (y.sum(axis=1)[columns[0]] == 1).all()
        columns += [y.argmax(axis=1)] if is_one_hot else [y[:, 0].round()] * (y.shape[1] == 1)
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _check_enough(output: Output, labelled: np.ndarray, units: np.ndarray, count: int) -> None:
    if (labels := labelled.sum()) < (least := max(_LEAST_LABELS, count)):
        remedy = "" if output.name is None else ", or give that output 0 in `loss_weights`"
        raise ValueError(
            f"A comparison needs at least {least} labelled rows{_of(output)}, since it scores "
            f"those that it holds out. Label more rows{remedy}. Received: {labels}"
        )
    if (groups := len(np.unique(units[labelled]))) < count:
        remedy = f", or pass `folds={groups}`" if groups > 1 else ""
        raise ValueError(
            f"{count} folds need labels{_of(output)} in at least {count} groups. Label rows of "
            f"more groups{remedy}. Received: labels in {groups}"
        )


def _of(output: Output) -> str:
    return "" if output.name is None else f" of the output {output.name!r}"
