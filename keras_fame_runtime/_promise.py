"""What training measured on held-out rows, and whether new rows are worse beyond doubt."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

RMSE, LOG_LOSS, ERROR_RATE = "RMSE", "log loss", "error rate"

_CONFIDENCE = 0.95
_NORMAL_VARIATION, _MOST_VARIATION = 2**0.5, 3.0
"""A row's loss varies by the first multiple of its mean if errors are normal."""


@dataclass(frozen=True)
class Promise:
    """The held-out result of the model that was then trained again and shipped.

    Attributes:
        rows: How many rows were scored.
        errors: The model's, by metric. The first metric is the one to judge by.
        guess: The constant guess: the target's mean, or the share of each class.
        guess_errors: Those of that guess.
        period: The Unix seconds of the first and the last label, if training had dates.
    """

    rows: int
    errors: Mapping[str, float]
    guess: Sequence[float] = ()
    guess_errors: Mapping[str, float] = field(default_factory=dict)
    period: Sequence[float] = ()

    @classmethod
    def in_report(cls, folder: Path) -> Self | None:
        """The little that a folder of format 1 recorded, if it still has its report."""
        path = folder / "report.json"
        try:
            report = json.loads(path.read_bytes())
            errors = {report["metric"]: float(report["scores"][report["best"]]["error"])}
            return cls(int(report["rows"]["held_out_labelled"]), errors)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged. Restore or remove it.") from error

    @property
    def metric(self) -> str:
        return next(iter(self.errors))

    def limit(
        self, losses: np.ndarray, weights: np.ndarray, clusters: np.ndarray, tolerance: float
    ) -> float:
        """The largest error on new rows that the tolerance and the luck of both samples explain.

        Args:
            losses: Each row's loss in `metric`; for the RMSE, its squared error.
            weights: Each row's weight.
            clusters: Positions from 0. Rows that share one may err together.
            tolerance: The share by which the error may exceed the promised one.
        """
        from scipy.special import ndtri, stdtrit  # Predicting does not need SciPy.

        promised, power = self.errors[self.metric], 2 if self.metric == RMSE else 1
        if self.metric != RMSE:
            promised += 1 / self.rows  # A few rows without a mistake do not promise perfection.
        shares = weights / weights.sum()
        deviations = losses / (shares @ losses or 1) - 1
        # Wild errors among the new rows must not make the promise look vague.
        variation = np.clip(math.sqrt(shares @ deviations**2), _NORMAL_VARIATION, _MOST_VARIATION)
        count = clusters.max() + 1
        between = np.square(np.bincount(clusters, shares * deviations)).sum()
        variance = max(between * count / max(count - 1, 1), _NORMAL_VARIATION**2 * shares @ shares)
        luck = math.hypot(
            stdtrit(max(count - 1, 4), _CONFIDENCE) * math.sqrt(variance),
            ndtri(_CONFIDENCE) * variation / math.sqrt(self.rows),
        )
        return promised * (1 + tolerance) * math.exp(luck / power)
