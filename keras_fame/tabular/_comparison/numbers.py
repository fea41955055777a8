"""The comparison of models that predict a number."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge

from keras_fame.comparison.internal import amount, counted, short
from keras_fame.tabular._comparison import charts, markup
from keras_fame.tabular._comparison.kind import Report
from keras_fame.tabular._data import Data
from keras_fame.tabular._training.out_of_fold import OutOfFold
from keras_fame_runtime.internal import SERVED_COVERAGE

_STORED_POINTS, _DRAWN_POINTS = 2_000, 300
_NEARLY_AS_WIDE = 0.9
_TOLERATED_MISSES = 0.5, 1.5
"""As multiples of the share that the ranges should miss."""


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
        self,
        unseen: OutOfFold,
        outputs: Mapping[str, np.ndarray],
        train: Data,
        test: Data,
        guess: np.ndarray,
    ) -> dict[str, Any]:
        predicted, lower, upper = (
            outputs[name][:, 0].astype(float) for name in ("prediction", "lower", "upper")
        )
        actual, rows = test.targets, _at_most(_STORED_POINTS, len(predicted))
        tail = (1 - SERVED_COVERAGE) / 2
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
                "guess_width": float(
                    np.ptp(np.quantile(train.labelled().targets, [tail, 1 - tail]))
                ),
                "lower": lower[rows].tolist(),
                "upper": upper[rows].tolist(),
            },
        }

    def quality(self, report: Report, comparative: str) -> str:
        model, guess = (report["scores"][name]["error"] for name in (report["best"], "guess"))
        of = f" of {short(report['target'])}" if report["target"] else ""
        return (
            f"{comparative.capitalize()} than guessing. Its predictions{of} were typically off by "
            f"{amount(model)}. Always answering the average, {amount(report['guess'])}, was off by "
            f"{amount(guess)}. {_ranges(report['intervals'], report['rows']['held_out_labelled'])}"
        )

    def panels(self, report: Report) -> Iterator[str]:
        ranges, residuals = report["intervals"], report["residuals"]
        rows = _at_most(_DRAWN_POINTS, len(residuals["predicted"]))
        predicted, residual, lower, upper = (
            np.array(values, float)[rows]
            for values in (*residuals.values(), ranges["lower"], ranges["upper"])
        )
        note = (
            f"Dots on the diagonal are exactly right. The lines are the {ranges['promised']:.0%} "
            f"ranges, which were typically {amount(ranges['median_width'])} wide."
        )
        if len(predicted) < (scored := report["rows"]["held_out_labelled"]):
            note += f" The chart shows {len(predicted):,} of the {scored:,} rows."
        chart = charts.predicted_against_actual(predicted, predicted + residual, lower, upper)
        yield markup.chart("Predicted against actual", note, chart)


def _ranges(ranges: Mapping[str, float], rows: int) -> str:
    """Any range holds the true value if it is wide enough, so its width is judged first."""
    promised, coverage, width = ranges["promised"], ranges["coverage"], ranges["median_width"]
    text = f"Predictions have ranges that should hold the true value {promised:.0%} of the time."
    held, missed = round(coverage * rows), (1 - coverage) / (1 - promised)
    low, high = stats.binomtest(held, rows).proportion_ci()
    is_narrow = high < promised and missed > _TOLERATED_MISSES[1]
    record = f"They were typically {amount(width)} wide, and held it in {held:,} of "
    record += f"{counted(rows, 'row')}."
    if width >= _NEARLY_AS_WIDE * ranges["guess_width"] and not is_narrow:
        return (
            f"{text} These ranges are too wide to be of use: they were typically {amount(width)} "
            f"wide, and {promised:.0%} of all training values lie within a span of "
            f"{amount(ranges['guess_width'])}."
        )
    if is_narrow:
        return f"{text} These ranges are too narrow to rely on. {record}"
    if low > promised and missed < _TOLERATED_MISSES[0]:
        return f"{text} These ranges are wider than they need be. {record}"
    if 1 - low > 2 * (1 - promised):
        return f"{text} {record} That leaves open whether they hold as often as they should."
    return f"{text} {record}"


def _at_most(most: int, count: int) -> slice:
    return slice(None, None, -(-count // most))
