"""What `compare` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from keras_fame.comparison import _plots
from keras_fame.percolation import PercolativeModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `keras_fame.compare` found.

    Attributes:
        verdict: The findings, in plain sentences.
        aux_effect: `"helped"`, `"hurt"` or `"unclear"`.
        metric: What `scores` calls the error: `"error rate"`, `"RMSE"`, the compiled `"loss"`, or
            for several outputs their `"relative loss"`.
        scores: A row for each of `"aux"`, `"no_aux"`, `"shuffled_aux"`, `"plain"` and
            `"pseudo_labels"`: its held-out `error`, its `difference` from the error of `"no_aux"`,
            and that difference's 95 % interval from `low` to `high`. Classes are judged by
            `calibrated_log_loss`, which has three such columns too. Each of several outputs has
            its own columns, which begin with its name.
        best: `"aux"`, unless `"no_aux"` did better beyond luck.
        model: That model, trained on all rows.
        gates: The probability that each gate ended open, with a column for each run with `"aux"`.
        folds: The fold in which each row was held out, or -1.
        scored: The positions of the labelled rows.
        predictions: For each row of `scores`, its predictions for those rows while they were held
            out. Any other metric can be computed from them.
    """

    verdict: str
    aux_effect: str
    metric: str
    scores: pd.DataFrame = field(repr=False)
    best: str
    model: PercolativeModel = field(repr=False)
    gates: pd.DataFrame = field(repr=False)
    folds: np.ndarray = field(repr=False)
    scored: np.ndarray = field(repr=False)
    predictions: Mapping[str, Any] = field(repr=False)
    _history: Mapping[str, Sequence[float]] = field(repr=False)

    def plot_phases(self, ax: "Axes | None" = None) -> Any:
        """Draw the losses of `model` in each phase, and return the Matplotlib figure."""
        _plots.phases(ax := ax or _plots.new_axes(3.5), self._history)
        return ax.figure

    def plot_gates(self, ax: "Axes | None" = None) -> Any:
        """Draw where each gate ended in each run, and return the Matplotlib figure."""
        ax = ax or _plots.new_axes(1.2 + 0.3 * len(_plots.likeliest(self.gates)))
        _plots.gates(ax, self.gates)
        return ax.figure
