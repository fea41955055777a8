"""Answers for rows that a model did not see, and the weights that they earn it."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls

from keras_fame.tabular._task import Task

_DRAWS = 10
_PULL_TO_EQUAL = 3.0
"""In rows: how much evidence it takes to move the weights from being equal."""


@dataclass(frozen=True)
class OutOfFold:
    """One model's answers beside the truth. Stacking, intervals and the verdict all read it.

    Attributes:
        rows: The rows' positions.
        answers: What the model said, `[rows, outputs]`.
        truth: What would have been right.
        weights: One for each row.
    """

    task: Task
    rows: np.ndarray
    answers: np.ndarray
    truth: np.ndarray
    weights: np.ndarray

    def losses(self) -> np.ndarray:
        return self.task.row_losses(self.answers, self.truth)

    def error(self) -> float:
        """The RMSE in the target's units, or the log loss."""
        return self.task.error(self.answers, self.truth, self.weights)

    def typical_miss(self) -> np.ndarray:
        """For each output, a size of error that neither a few large ones nor few rows upset."""
        return np.sqrt(np.abs(self.answers - self.truth)).mean(axis=0) ** 2

    def answering(self, answers: np.ndarray) -> Self:
        return dataclasses.replace(self, answers=answers)

    def take(self, index: np.ndarray) -> Self:
        parts = (values[index] for values in (self.rows, self.answers, self.truth, self.weights))
        return type(self)(self.task, *parts)


def stack(models: Sequence[OutOfFold], seed: int) -> np.ndarray:
    """Convex weights with the least squared error, averaged over random weightings of the rows."""
    errors = np.stack([model.answers - model.truth for model in models], axis=-1)
    products = np.einsum("rom,ron->rmn", errors, errors, dtype=float)
    random, count = np.random.default_rng(seed), len(models)
    found = []
    for _ in range(_DRAWS):
        gram = np.tensordot(models[0].weights * random.exponential(size=len(errors)), products, 1)
        gram = gram / (gram.diagonal().min() + 1e-9 * gram.diagonal().max() + 1e-30)
        gram += _PULL_TO_EQUAL / len(errors) * np.eye(count)
        # Minimizing w'Gw + (sum(w) - 1)² gives a multiple of the minimum among w that sum to 1.
        system = np.r_[np.linalg.cholesky(gram).T, np.ones((1, count))]
        weights = nnls(system, np.r_[np.zeros(count), 1])[0]
        found.append(weights / weights.sum())
    return np.mean(found, axis=0)


def share_of(newcomer: OutOfFold, others: OutOfFold, prior: float, trust: float) -> float:
    """The weight for a model that was validated on few rows: the posterior mean near `prior`.

    `trust` is how much one row counts, where rows err together.
    """
    weights = trust * newcomer.weights[:, None] / newcomer.weights.mean()
    gap, residual = newcomer.answers - others.answers, others.truth - others.answers
    size, pull = (weights * gap * gap).sum(), (weights * gap * residual).sum()
    if not np.isfinite(size):
        return 0.0
    left = residual - np.clip(pull / (size + 1e-30), 0, 1) * gap
    # A row's miss falls on about two classes, so it is one observation however many there are.
    observations = 1 if newcomer.task.is_coarse else newcomer.task.outputs
    noise = (weights * left**2).sum() / weights.sum() / observations + 1e-12
    precision = 0.2**-2
    return float(np.clip((pull / noise + precision * prior) / (size / noise + precision), 0, 1))
