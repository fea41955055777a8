"""What is refused or warned about in the columns and targets that a model is to be trained on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import Remedy, quoted, warn
from keras_fame_runtime._reading.cells import as_floats, kind_of
from keras_fame_runtime._schema import is_identifier

MAX_CLASSES = 1_000


def check_classes(classes: Sequence[object] | np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(f"The target has only one class, {quoted(*classes)}. It needs two.")
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target has {len(classes):,} classes, beyond the limit of {MAX_CLASSES:,}. "
            "Merge the rare ones, or treat it as regression."
        )


def check_columns(
    main: pd.DataFrame,
    aux: pd.DataFrame | None,
    targets: np.ndarray,
    has_label: np.ndarray,
    classes: np.ndarray | None,
    *,
    named: bool = True,
    time: np.ndarray | None = None,
) -> None:
    """Refuse what a model cannot learn from, and warn about what looks like a mistake.

    Args:
        main: The main columns, as `read_columns` returns them.
        aux: The auxiliary columns, likewise.
        targets: Positions in `classes`, or values.
        has_label: One boolean for each row.
        classes: The labels, or `None` for regression.
        named: Whether the columns came with names. An array's are taken to be prepared features.
        time: Values that sort the rows by time.
    """
    if not named:
        return
    for name, values in main.items():
        if values.isna().all():
            warn(f"Column {quoted(name)} is empty.")
        elif is_identifier(values):
            effect = "It is ignored." if kind_of(values) == "category" else "Consider dropping it."
            warn(f"Column {quoted(name)} looks like an identifier. {effect}")
        elif targets.ndim == 1 and _copies_target(values[has_label], targets[has_label], classes):
            warn(f"Column {quoted(name)} copies the target.", Remedy.NOT_MAIN)


def _copies_target(values: pd.Series, target: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether nearly every value is the target, rescaled or under another name."""
    present = values.notna().to_numpy()
    values, target = values[present], target[present]
    if len(values) < 20 or np.ptp(target) == 0:
        return False
    if classes is not None and values.nunique() == len(classes):
        counts = pd.crosstab(values.to_numpy(), target)
        return bool((counts.max() / counts.sum()).min() >= 0.99 and counts.idxmax().is_unique)
    if kind_of(values) == "category" or np.ptp(numbers := as_floats(values)) == 0:
        return False
    return abs(np.corrcoef(numbers, target)[0, 1]) > 0.999
