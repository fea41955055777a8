"""The linear path beside the network: percolation's teacher and student, in closed form.

Ridge regression beats any small network on a noisy, nearly linear table.
"""

import keras
import numpy as np
from sklearn.linear_model import RidgeCV

from keras_fame.layers import AuxGate
from keras_fame.tabular._rows import Rows

_PENALTIES = np.logspace(-2, 5, 15)
_MOST_VALUES = 2_000_000


def fit_linear(rows: Rows, selected: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the kernel and bias from features to targets, which for classes are one-hot.

    A teacher explains the targets by the selected auxiliary columns. Its answers are free of label
    noise and exist for every row, so that part of the weights is learnt from all rows. Only what
    the teacher leaves over is learnt from the labelled ones.
    """
    rows = rows.sample(max(2000, _MOST_VALUES // rows.features.shape[1]), seed)
    x, labelled = rows.features, rows.has_label
    y = rows.targets[labelled]
    y = y if rows.classes is None else np.eye(rows.classes)[y]
    if not selected.any():
        return _ridge(x[labelled], y)
    z = _standardized(rows, selected)
    kernel, bias = _ridge(z[labelled], y)
    answers = z @ kernel + bias
    taught, left_over = _ridge(x, answers), _ridge(x[labelled], y - answers[labelled])
    return taught[0] + left_over[0], taught[1] + left_over[1]


def _ridge(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a kernel and bias, with the penalty chosen by leaving one row out."""
    ridge = RidgeCV(_PENALTIES).fit(x.astype("float64"), y)
    return ridge.coef_.reshape(y.shape[1], -1).T, np.reshape(ridge.intercept_, -1)


def _standardized(rows: Rows, selected: np.ndarray) -> np.ndarray:
    gate = AuxGate(seed=0)
    gate.adapt(rows.aux)
    return np.hstack(keras.tree.flatten(gate(rows.aux, gates=selected[None].astype("float32"))))
