"""The comparison of models that predict a number."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from keras_fame.tabular._comparison import charts, markup
from keras_fame.tabular._comparison.kind import Report
from keras_fame.tabular._comparison.wording import amount, percent, short
from keras_fame.tabular._data import Data
from keras_fame.tabular._training.out_of_fold import OutOfFold
from keras_fame_runtime.internal import SERVED_COVERAGE

_STORED_POINTS, _DRAWN_POINTS = 2_000, 300


class Numbers:
    error_words: str = "typical error"
    terms: Mapping[str, str] = {
        "RMSE": "The typical error: the root of the mean squared error, in the target's units. "
        "Large misses count more than small ones."
    }
    boosting: type = HistGradientBoostingRegressor

    def linear(self, penalty: float) -> Ridge:
        return Ridge(penalty)

    def further_scores(self, unseen: OutOfFold) -> dict[str, float | None]:
        return {}

    def figures(
        self, unseen: OutOfFold, outputs: Mapping[str, np.ndarray], test: Data, guess: np.ndarray
    ) -> dict[str, Any]:
        predicted, lower, upper = (
            outputs[name][:, 0].astype(float) for name in ("prediction", "lower", "upper")
        )
        actual, rows = test.targets, _at_most(_STORED_POINTS, len(predicted))
        return {
            "guess": float(test.task.to_output(guess)[0]),
            "residuals": {
                "predicted": predicted[rows].tolist(),
                "residual": (actual - predicted)[rows].tolist(),
            },
            "intervals": {
                "promised": SERVED_COVERAGE,
                "coverage": float(np.mean((lower <= actual) & (actual <= upper))),
                "median_width": float(np.median(upper - lower)),
                "lower": lower[rows].tolist(),
                "upper": upper[rows].tolist(),
            },
        }

    def quality(self, report: Report, standing: str) -> str:
        model, guess = (report["scores"][name]["error"] for name in (report["best"], "guess"))
        of = f" of {short(report['target'])}" if report["target"] else ""
        opening = {
            "better": "Clearly better than guessing.",
            "unclear": "Not clearly better than guessing.",
            "worse": "Worse than guessing.",
        }[standing]
        ranges = report["intervals"]
        return (
            f"{opening} Its predictions{of} were typically off by {amount(model)}. Always "
            f"answering the average, {amount(report['guess'])}, was off by {amount(guess)}. "
            f"Each prediction comes with a range that should hold the true value "
            f"{ranges['promised']:.0%} of the time, and it did {percent(ranges['coverage'])} of "
            "the time."
        )

    def panels(self, report: Report) -> Iterator[str]:
        ranges, residuals = report["intervals"], report["residuals"]
        rows = _at_most(_DRAWN_POINTS, len(residuals["predicted"]))
        predicted, residual, lower, upper = (
            np.array(values, float)[rows]
            for values in (*residuals.values(), ranges["lower"], ranges["upper"])
        )
        note = (
            f"Dots on the diagonal are exactly right. The {ranges['promised']:.0%} ranges were "
            f"typically {amount(ranges['median_width'])} wide, and held "
            f"{percent(ranges['coverage'])} of the true values."
        )
        if len(predicted) < (scored := report["rows"]["held_out_labelled"]):
            note += f" The chart shows {len(predicted):,} of the {scored:,} rows."
        chart = charts.predicted_against_actual(predicted, predicted + residual, lower, upper)
        yield markup.chart("Predicted against actual", note, chart)


def _at_most(most: int, count: int) -> slice:
    return slice(None, None, -(-count // most))
