"""Rows that are copies of each other, as after oversampling or a join."""

import numpy as np
import pandas as pd

from keras_fame_runtime.internal import kind_of, warn

_NOTICEABLE_SHARE = 0.05
_LEAST_DISTINCT = 20
_NEARLY_ALL = 0.9


def groups_of_copies(
    main: pd.DataFrame, targets: np.ndarray, has_label: np.ndarray
) -> np.ndarray | None:
    """A group for each distinct row, if copies would let a validation see its own answers.

    Where the columns take few values, rows repeat by nature, and new rows will repeat them too. So
    copies count only if some number tells the distinct rows apart, and their targets agree.
    """
    known = main[has_label]
    same = pd.util.hash_pandas_object(known, index=False).to_numpy()
    is_first = ~pd.Series(same).duplicated().to_numpy()
    if is_first.mean() > 1 - _NOTICEABLE_SHARE or is_first.sum() < _LEAST_DISTINCT:
        return None
    pairs = pd.DataFrame(targets[has_label]).assign(same=same).drop_duplicates()
    numbers = (v for _, v in known[is_first].items() if kind_of(v) in ("number", "date"))
    agree = len(known) - len(pairs) >= _NEARLY_ALL * (~is_first).sum()
    if not (agree and any(values.nunique() >= _NEARLY_ALL * len(values) for values in numbers)):
        return None
    warn(
        f"{(~is_first).sum():,} of {len(known):,} rows with a target repeat an earlier one, first "
        f"row {known.index[is_first.argmin()]}. Validation keeps such copies together."
    )
    groups = len(main) + np.arange(len(main))
    groups[has_label] = pd.factorize(same)[0]
    return groups
