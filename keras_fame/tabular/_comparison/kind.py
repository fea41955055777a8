"""What a comparison does differently for numbers and for classes."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from keras_fame.tabular._data import Data
from keras_fame.tabular._training.out_of_fold import OutOfFold

Report = Mapping[str, Any]
"""The contents of `report.json`."""


class Kind(Protocol):
    """`Numbers` or `Classes`. `Task` has the differences that training needs too.

    Attributes:
        error_words: What a reader without the jargon calls the error that models are judged by.
        terms: The scores, each with its meaning.
        boosting: scikit-learn's class for gradient boosting.
    """

    error_words: str
    terms: Mapping[str, str]
    boosting: type

    def linear(self, penalty: float) -> Any:
        """An unfitted linear model."""

    def further_scores(self, unseen: OutOfFold) -> dict[str, float | None]:
        """Scores of one model that are no mean over rows."""

    def figures(
        self,
        unseen: OutOfFold,
        outputs: Mapping[str, np.ndarray],
        train: Data,
        test: Data,
        guess: np.ndarray,
    ) -> dict[str, Any]:
        """Figures from the checked model's outputs on the scored rows, and the guess's answer."""

    def quality(self, report: Report, comparative: str) -> str:
        """How good the model is, given words such as "clearly better" than guessing."""

    def panels(self, report: Report) -> Iterator[str]:
        """Those figures as HTML."""
