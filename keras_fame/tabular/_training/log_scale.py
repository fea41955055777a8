"""Lets a member learn a target with a long tail, such as a price or a concentration.

Effects on such a target often multiply, and its noise grows with its size. On the logarithm they
add, and a few large values no longer decide the fit.
"""

from dataclasses import replace

import numpy as np

from keras_fame.tabular._task import Answer
from keras_fame.tabular._training.members import Examples, Member

_LEAST_SKEW = 1.0
_OFFSET = 0.2
"""In standard deviations: how far beyond the short tail's end the logarithm has its zero."""


def long_tails(targets: np.ndarray) -> np.ndarray:
    """For each column: 1 if it has a long tail upwards, -1 if downwards, and otherwise 0."""
    centred = targets - targets.mean(axis=0, dtype=float)
    third = np.mean(centred**3, axis=0)
    return np.sign(third) * (np.abs(third) > _LEAST_SKEW * centred.std(axis=0) ** 3)


def on_log_scale(member: Member, tails: np.ndarray) -> Member:
    """The member on the logarithm of those targets that have a long tail."""
    has_tail, signs = tails != 0, tails[tails != 0]

    def fit(examples: Examples) -> Answer:
        values = examples.y[:, has_tail] * signs
        zero = values.min(axis=0) - _OFFSET * values.std(axis=0) - 1e-6
        logs, y = np.log(values - zero), examples.y.astype(float)
        y[:, has_tail] = logs
        fitted = member(replace(examples, y=y))

        def sizes(answers: np.ndarray) -> np.ndarray:
            # Beyond the largest label it follows its tangent, or a small error would be enormous.
            held = np.minimum(answers[:, has_tail], logs.max(axis=0))
            return np.exp(held) * (1 + answers[:, has_tail] - held)

        # The exponential of a mean is below the mean, so the answers are scaled to the right total.
        some = examples.sample(2_000)
        total = some.weights @ (some.y[:, has_tail] * signs - zero)
        scale = total / (some.weights @ sizes(fitted(some.x)))

        def answer(rows: np.ndarray) -> np.ndarray:
            answers = fitted(rows)
            answers[:, has_tail] = signs * (scale * sizes(answers) + zero)
            return answers

        return answer

    return fit
