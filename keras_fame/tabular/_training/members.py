"""The committee's families of models. Each is a function from examples to a way to answer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import ThreadpoolController

from keras_fame.tabular._task import Answer, Task

MANY_LABELS = 500

_PENALTIES = np.logspace(-6, 5, 23)
_MOST_DIRECTIONS = 400
_TREES, _TREE_ROWS, _TREE_VALUES = 20, 10_000, 500_000
_MOST_BOOSTED_OUTPUTS = 12


class TooCostlyError(Exception):
    """A member would take too long on this table."""


@dataclass(frozen=True)
class Examples:
    """What a member learns from.

    Attributes:
        x: Features, `[rows, features]`.
        y: The answers to learn, which may be a teacher's.
        weights: One for each row.
        blocks: Rows with one value are held out together when a member tunes itself.
        sources: The column that each feature comes from, numbered from 0.
        is_reading: Whether each feature is a measured number or a date.
        is_aux: Whether each feature is auxiliary.
        labels: How many true labels stand behind `y`.
        targets: The labels as `Data` has them, for a member that learns from those alone.
    """

    task: Task
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    blocks: np.ndarray
    sources: np.ndarray
    is_reading: np.ndarray
    is_aux: np.ndarray
    labels: int
    seed: int
    targets: np.ndarray | None = None

    def sample(self, most: int) -> Self:
        """At most this many rows, in random order, in float64 and with weights of mean 1."""
        rows = np.random.default_rng(self.seed).permutation(len(self.x))[:most]
        x, y, weights = (values[rows].astype(float) for values in (self.x, self.y, self.weights))
        parts = {"x": x, "y": y, "weights": weights / weights.mean(), "blocks": self.blocks[rows]}
        return type(self)(**vars(self) | parts)

    def held_out(self) -> Iterator[np.ndarray]:
        blocks = self.blocks if np.ptp(self.blocks) else np.arange(len(self.x)) % 4
        return (blocks == block for block in np.unique(blocks))


Member = Callable[[Examples], Answer]


def _affordable_rows(values_per_row: int) -> int:
    return max(2_000, 2_000_000 // values_per_row)


def average(examples: Examples) -> Answer:
    """The same answer for every row. Its weight pulls the others back where they overfit."""
    mean = np.average(examples.y, axis=0, weights=examples.weights)
    return lambda rows: np.tile(mean, (len(rows), 1))


def linear(examples: Examples) -> Answer:
    """Ridge regression, with the penalty that best predicts held-out blocks."""
    examples = examples.sample(_affordable_rows(examples.x.shape[1]))
    x, y, weights = examples.x, examples.y, examples.weights
    directions = None
    if x.shape[1] > _MOST_DIRECTIONS:
        directions = randomized_svd(x, _MOST_DIRECTIONS, n_iter=1, random_state=examples.seed)[2]
        x = x @ directions.T

    def path(rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The kernel and bias for every penalty."""
        x_mean, y_mean = (np.average(v[rows], axis=0, weights=weights[rows]) for v in (x, y))
        centred = x[rows] - x_mean
        weighted = centred.T * weights[rows]
        variances, axes = np.linalg.eigh(weighted @ centred)
        shrinkage = 1 / (np.maximum(variances, 0) + _PENALTIES[:, None])
        kernels = axes @ (shrinkage[..., None] * (axes.T @ weighted @ (y[rows] - y_mean)))
        return kernels, y_mean - x_mean @ kernels

    unseen = np.empty((len(_PENALTIES), *y.shape), "float32")
    for block in examples.held_out():
        kernels, biases = path(~block)
        unseen[:, block] = x[block] @ kernels + biases[:, None]
    best = np.argmin(np.square(unseen - y).sum(axis=2) @ weights)
    kernel, bias = (values[best] for values in path(slice(None)))
    kernel = kernel if directions is None else directions.T @ kernel
    link = examples.task.link(unseen[best], y, weights)
    return lambda rows: link(rows @ kernel + bias)


def through_aux(examples: Examples) -> Answer:
    """A linear model of the auxiliary columns, given what the main columns predict for them.

    Where they carry the effect, each is a far cleaner lesson than a label (Karlsson et al. 2022).
    It reads only the main features, which come first.
    """
    main = int((~examples.is_aux).sum())
    aux = {name: getattr(examples, name)[..., main:] for name in ("x", "sources", "is_aux")}
    from_aux = linear(replace(examples, **aux))
    from_main = RidgeCV(_PENALTIES, alpha_per_target=True)
    some = examples.sample(_affordable_rows(main))
    from_main.fit(some.x[:, :main], some.x[:, main:], some.weights)
    return lambda rows: from_aux(from_main.predict(rows[:, :main]).reshape(len(rows), -1))


def extra_trees(examples: Examples) -> Answer:
    task = examples.task
    examples = examples.sample(min(_TREE_ROWS, _TREE_VALUES // task.outputs))
    forest = ExtraTreesRegressor(
        _TREES,
        min_samples_leaf=3 if task.is_coarse else 2,
        max_features=min(max(examples.x.shape[1] // 2, 1), 50),
        random_state=examples.seed,
    )
    forest.fit(examples.x, examples.y if task.outputs > 1 else examples.y[:, 0], examples.weights)
    return lambda rows: forest.predict(rows).reshape(len(rows), -1)


def boosting(examples: Examples) -> Answer:
    """Gradient boosting for each output, stopped early."""
    task = examples.task
    if task.outputs > _MOST_BOOSTED_OUTPUTS:
        raise TooCostlyError(f"it takes at most {_MOST_BOOSTED_OUTPUTS} classes or targets")
    examples = examples.sample(_affordable_rows(examples.x.shape[1] * task.free_outputs))
    threads = ThreadpoolController()  # They cost more than they save on so few values.

    def fitted(y: np.ndarray) -> HistGradientBoostingRegressor:
        return HistGradientBoostingRegressor(
            learning_rate=0.12,
            max_iter=300,
            max_leaf_nodes=int(np.clip(examples.labels**0.5 / (3 + 2 * task.is_coarse), 4, 48)),
            min_samples_leaf=10,
            max_features=0.5,
            max_bins=127,
            early_stopping=len(y) > 50,
            random_state=examples.seed,
        ).fit(examples.x, y, examples.weights if np.ptp(examples.weights) else None)

    with threads.limit(limits=1):
        models = [fitted(y) for y in examples.y.T[: task.free_outputs]]

    def answer(rows: np.ndarray) -> np.ndarray:
        with threads.limit(limits=1):
            return task.completed(np.column_stack([model.predict(rows) for model in models]))

    return answer


def seated(estimator: Any) -> Member:
    """A user's scikit-learn estimator, which learns from true labels only."""

    def fit(examples: Examples) -> Answer:
        task, x, y, weights = examples.task, examples.x, examples.targets, examples.weights
        assert y is not None
        if not np.ptp(weights):
            return task.fit_estimator(estimator, x, y)
        if has_fit_parameter(estimator, "sample_weight"):
            return task.fit_estimator(estimator, x, y, sample_weight=weights)
        # Systematic resampling: each row is repeated in proportion to its weight.
        totals = np.cumsum(weights, dtype=float)
        rows = totals.searchsorted((np.arange(len(x)) + 0.5) * totals[-1] / len(x))
        return task.fit_estimator(estimator, x[rows], y[rows])

    return fit
