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
from keras_fame.tabular._splits import split_rows
from keras_fame_runtime.internal import describe, to_matrix

_PENALTIES = np.logspace(-2, 4, 7)
# From the most flexible to the least. Few rows try all but the first, and many all but the last.
_TREES = [
    {"max_leaf_nodes": [31], "learning_rate": [0.1], "max_iter": [400]},
    {"max_leaf_nodes": [31], "learning_rate": [0.1]},
    {"max_leaf_nodes": [8], "learning_rate": [0.1], "min_samples_leaf": [5]},
    {"max_leaf_nodes": [4], "learning_rate": [0.05]},
    {"max_leaf_nodes": [4], "learning_rate": [0.05], "max_iter": [25]},
]
_MANY_ROWS = 2_000
_SMALL = 50_000
"""Up to this many values, cross-validation is cheap and threads cost more than they save."""
_TUNING_ROWS = 50_000


def baseline_predictions(train: Data, test: Data, seed: int) -> dict[str, np.ndarray]:
    """Fit a linear model and gradient boosting on the network's features, each tuned likewise."""
    features, test_features = _features(train, test)
    targets = train.targets[train.has_label]
    trees = _TREES[:-1] if len(targets) >= _MANY_ROWS else _TREES[1:]
    if train.classes is None:
        scoring = "neg_mean_squared_error"
        candidates = {
            "linear": (Ridge(), {"alpha": _PENALTIES}),
            "boosting": (HistGradientBoostingRegressor(random_state=seed), trees),
        }
    else:
        scoring = "accuracy"
        # Boosting stops early on large tables, and its split for that needs rows of each class.
        stopping = "auto" if np.unique(targets, return_counts=True)[1].min() >= 20 else False
        boosting = HistGradientBoostingClassifier(early_stopping=stopping, random_state=seed)
        candidates = {
            "linear": (LogisticRegression(max_iter=300), {"C": 1 / _PENALTIES}),
            "boosting": (boosting, trees),
        }
    small = features.size * (1 if train.classes is None else len(train.classes)) <= _SMALL
    splits = _tuning_splits(train, seed)[: 3 if small else 1]

    predictions = {}
    with threadpool_limits(1 if len(features) < 20_000 else None), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The weakest penalties may not.
        for name, (model, grid) in candidates.items():
            search = GridSearchCV(model, grid, scoring=scoring, cv=splits) if splits else model
            predictions[name] = search.fit(features, targets).predict(test_features)
    return predictions


def _features(train: Data, test: Data) -> tuple[np.ndarray, np.ndarray]:
    columns = describe(train.main)
    matrix = to_matrix(train.main, columns)
    encode = Encoder(columns, matrix).transform
    return encode(matrix[train.has_label]), encode(to_matrix(test.main, columns))


def _tuning_splits(train: Data, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of positions among the labelled rows, with a sample to fit in a large table."""
    targets = train.targets[train.has_label]
    splits = split_rows(
        np.ones(len(targets), bool),
        strata=None if train.classes is None else targets,
        groups=None if train.groups is None else train.groups[train.has_label],
        time=None if train.time is None else train.time[train.has_label],
        seed=seed,
    )
    random = np.random.default_rng(seed)
    splits = [(np.sort(random.permutation(fit)[:_TUNING_ROWS]), scored) for fit, scored in splits]
    return [split for split in splits if np.ptp(targets[split[0]]) > 0]
