"""The auxiliary columns in the two forms that training needs."""

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from keras_fame.tabular._encoder import Encoder
from keras_fame.tabular._training.committee import View
from keras_fame.tabular._training.rows import Rows
from keras_fame_runtime.internal import describe, to_matrix

_LEAST_MEASURED = 5


def gated_input(aux: pd.DataFrame) -> np.ndarray | dict[str, np.ndarray]:
    """Raw values for the network, in a form that gives each column one gate."""
    columns = describe(aux)
    matrix = to_matrix(aux, columns)
    if not any(column.categories for column in columns):
        return matrix
    parts = {}
    for index, column in enumerate(columns):
        values = matrix[:, [index]]
        if column.categories:
            one_hot = values == np.arange(len(column.categories))
            values = np.where(np.isnan(values), values, one_hot)
        parts[f"aux_{index:06}"] = values  # Keras sorts a dict by its keys.
    return parts


def teachers_view(selected: pd.DataFrame, rows: Rows) -> tuple[View | None, np.ndarray]:
    """The selected columns as features, and the share of them that each row has.

    A gap gets the value that the main columns predict. With the mean in its place, a teacher that
    leans on the column would pull those rows' answers towards the average.
    """
    selected = selected.loc[:, selected[rows.has_label].count() >= _LEAST_MEASURED]
    columns = describe(selected)
    matrix = to_matrix(selected, columns)
    encoder = Encoder(columns, matrix)
    if not len(encoder.sources):
        return None, np.zeros(len(rows))
    z, gaps = encoder.transform(matrix), np.isnan(matrix)
    for column in np.flatnonzero(gaps.any(axis=0)):
        own = np.flatnonzero((encoder.sources == column) & ~encoder.marks_gaps)
        if len(own):
            seen, lacking = ~gaps[:, column], gaps[:, column]
            ridge = Ridge(rows.features.shape[1]).fit(rows.features[seen], z[seen][:, own])
            z[np.ix_(lacking, own)] = ridge.predict(rows.features[lacking]).reshape(-1, len(own))
    kept = ~encoder.marks_gaps
    view = View(z[:, kept], encoder.sources[kept], encoder.is_reading[kept], kept[kept])
    return view if kept.any() else None, 1 - gaps.mean(axis=1)
