"""Decides how far a column with a long tail is followed.

Clipping keeps a few far values from bending a fit. But where the target keeps rising with the
column, as a bill does with an amount, it would give all large values one and the same answer.
"""

import numpy as np
from sklearn.linear_model import RidgeCV

from keras_fame.tabular._encoder import CLIP, Encoder
from keras_fame.tabular._training.rows import at_most

_MOST_VALUES, _LEAST_ROWS = 1_000_000, 500
_PENALTIES = np.logspace(-2, 5, 15)
_CLEAR_GAIN = 4
"""In mean squared errors of one row."""


def choose_tails(
    encoder: Encoder, matrix: np.ndarray, truth: np.ndarray, has_label: np.ndarray, seed: int
) -> None:
    """Follow a tail if its labels are clearly nearer to a line that goes on, or if it has none."""
    every = np.ones(len(encoder.sources), bool)
    if not encoder.follow_tails(matrix, every):
        return
    rows = at_most(max(_MOST_VALUES // len(every), _LEAST_ROWS), has_label, seed)
    whole, truth = encoder.transform(matrix[rows]).astype(float), truth[rows]
    clipped = whole.clip(-CLIP, CLIP)
    line = RidgeCV(_PENALTIES).fit(clipped, truth)
    slopes = line.coef_.reshape(truth.shape[1], -1).T
    misses = truth - line.predict(clipped).reshape(truth.shape)
    excess = whole - clipped
    # How far the squared error falls when one feature's excess counts with its slope.
    gains = 2 * (slopes * (excess.T @ misses)).sum(axis=1)
    gains -= np.square(excess).sum(axis=0) * np.square(slopes).sum(axis=1)
    is_clear = gains > _CLEAR_GAIN * np.square(misses).mean()
    encoder.follow_tails(matrix, is_clear | ~excess.any(axis=0))
