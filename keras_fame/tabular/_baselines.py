"""The simpler models that a network has to beat."""

import warnings

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

from keras_fame.tabular._data import Data
from keras_fame.tabular._encoder import Encoder
from keras_fame.tabular._schema import describe, to_matrix
from keras_fame.tabular._splits import split_rows

_PENALTIES = np.logspace(-2, 4, 7)
_TREES = [
    {"max_leaf_nodes": [31], "learning_rate": [0.1]},
    {"max_leaf_nodes": [8], "learning_rate": [0.1], "min_samples_leaf": [5]},
    {"max_leaf_nodes": [4], "learning_rate": [0.05]},
]
_SMALL = 50_000
"""Up to this many values, cross-validation is cheap and threads cost more than they save."""


def baseline_predictions(train: Data, test: Data, seed: int) -> dict[str, np.ndarray]:
    """Fit a linear model and gradient boosting on the network's features, each tuned likewise."""
    columns = describe(train.main)
    matrix = to_matrix(train.main, columns)
    encoder = Encoder(columns, matrix)
    features = encoder.transform(matrix[train.has_label])
    test_features = encoder.transform(to_matrix(test.main, columns))
    labelled = train.take(np.flatnonzero(train.has_label))
    classify, targets = train.classes is not None, labelled.targets

    if classify:
        searches = {
            "linear": (LogisticRegression(max_iter=300), {"C": 1 / _PENALTIES}),
            "boosting": (HistGradientBoostingClassifier(random_state=seed), _TREES),
        }
    else:
        searches = {
            "linear": (Ridge(), {"alpha": _PENALTIES}),
            "boosting": (HistGradientBoostingRegressor(random_state=seed), _TREES),
        }
    small = features.size * (1 if train.classes is None else len(train.classes)) <= _SMALL
    splits = split_rows(
        labelled.has_label,
        strata=targets if classify else None,
        groups=labelled.groups,
        time=labelled.time,
        seed=seed,
    )
    splits = [split for split in splits if np.ptp(targets[split[0]]) > 0][: 3 if small else 1]
    scoring = "accuracy" if classify else "neg_mean_squared_error"
    # Boosting stops early on large tables, and its split for that needs two rows of each class.
    if classify and np.unique(targets, return_counts=True)[1].min() < 5:
        searches["boosting"][0].set_params(early_stopping=False)

    predictions = {}
    with threadpool_limits(1 if len(features) < 20_000 else None), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The weakest penalties may not.
        for name, (model, grid) in searches.items():
            search = GridSearchCV(model, grid, scoring=scoring, cv=splits) if splits else model
            predictions[name] = search.fit(features, targets).predict(test_features)
    return predictions
