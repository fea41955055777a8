"""Which rows have a label, when each output may have its own."""

from collections.abc import Callable, Mapping, Sequence

import keras
import numpy as np

from keras_fame._types import Nest


def label_masks(has_label: Nest, y: Nest) -> list[np.ndarray]:
    """Return the rows with any label, for each entry of `y`. Without a `has_label`, that is all."""
    every = np.ones(len(keras.tree.flatten(y)[0]), bool)
    names = y if isinstance(y, Mapping) else [None]
    masks = [has_label.get(name) if isinstance(has_label, Mapping) else has_label for name in names]
    flags = [np.reshape(every if mask is None else mask, (len(every), -1)) for mask in masks]
    return [np.count_nonzero(steps, axis=1) > 0 for steps in flags]


def hold_out(
    masks: Sequence[np.ndarray],
    share: float,
    count: Callable[[int], int],
    choose: Callable[[np.ndarray, int], np.ndarray],
) -> np.ndarray:
    """Return a mask of validation rows that leaves each output some labels on both sides.

    Args:
        masks: Each output's labelled rows.
        share: The `validation_split` that was asked for.
        count: From an output's number of labels to how many of them that is.
        choose: Takes that many of the given row numbers.
    """
    held, decided = np.zeros((2, len(masks[0])), bool)
    # The rarest goes first, or the others' validation rows might take all of its labels, or none.
    for mask in sorted([mask for mask in masks if mask.any()] or masks, key=np.sum):
        labels, free = int(mask.sum()), np.flatnonzero(mask & ~decided)
        held[choose(free, np.clip(count(labels) - held[mask].sum(), 0, len(free)))] = True
        decided |= mask
        if not 0 < held[mask].sum() < labels:
            raise ValueError(
                f"`validation_split={share}` of {labels} labelled rows leaves none for training or "
                "none to validate. Pass another share between 0 and 1, or more rows."
            )
    return held
