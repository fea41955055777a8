"""The comparison of models that predict a class."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from keras_fame.comparison.internal import FEW_OBSERVATIONS, counted, named, percent
from keras_fame.tabular._comparison import charts, markup
from keras_fame.tabular._comparison.figures import equal_parts
from keras_fame.tabular._comparison.kind import Report
from keras_fame.tabular._data import Data
from keras_fame.tabular._training.out_of_fold import OutOfFold
from keras_fame.tabular._training.splits import clusters

_MOST_BINS, _BIN_ROWS = 10, 30
_CHECKED = np.linspace(0, 1, 51)
_TOP = 0.1
_SHOWN_CLASSES = 20


class Classes:
    error_words: str = "error in the probabilities"
    terms: Mapping[str, str] = {
        "Log loss": "The error in the probabilities, by which the models are judged. A confident "
        "mistake counts most.",
        "Error rate": "The share of rows whose likeliest class was wrong.",
        "AUC": "How often a row of a class gets a higher probability of it than another row does. "
        "0.5 is chance and 1 is perfect.",
    }
    boosting: type = HistGradientBoostingClassifier

    def linear(self, penalty: float) -> LogisticRegression:
        return LogisticRegression(C=1 / penalty, max_iter=300)

    def further_scores(self, unseen: OutOfFold) -> dict[str, float | None]:
        """The AUC, as the mean over the held-out classes, each against the rest."""
        areas = [
            roc_auc_score(truth, answers, sample_weight=unseen.weights)
            for truth, answers in zip(unseen.truth.T, unseen.answers.T, strict=True)
            if np.ptp(truth[unseen.weights > 0])
        ]
        return {"auc": float(np.mean(areas)) if areas else None}

    def figures(
        self,
        unseen: OutOfFold,
        outputs: Mapping[str, np.ndarray],
        train: Data,
        test: Data,
        guess: np.ndarray,
    ) -> dict[str, Any]:
        labels = [str(label) for label in test.task.fitted_attributes()["classes_"]]
        answers, truth, likeliest = unseen.answers, unseen.truth, unseen.answers.argmax(axis=1)
        counts = np.zeros((len(labels),) * 2, int)
        np.add.at(counts, (test.targets, likeliest), 1)
        rows, found = counts.sum(axis=1), counts.diagonal()
        gains = [_gains(*each, test.weights) for each in zip(answers.T, truth.T, strict=True)]
        rarest = len(labels) - 1 - int(np.where(rows, rows, np.inf)[::-1].argmin())
        is_pair = len(labels) == 2
        stated = np.arange(len(answers)), rarest if is_pair else likeliest
        units = clusters(len(answers), test.groups, test.time)
        return {
            "guess": labels[int(guess.argmax())],
            "confusion": {"labels": labels, "counts": counts.tolist()},
            "classes": [
                {
                    "label": label,
                    "rows": int(rows[index]),
                    "found": int(found[index]),
                    "false_alarms": int(counts[:, index].sum() - found[index]),
                    "lift": float(np.interp(_TOP, _CHECKED, curve) / _TOP) if curve else None,
                }
                for index, (label, curve) in enumerate(zip(labels, gains, strict=True))
            ],
            "gains": {"label": labels[rarest], "found": gains[rarest]},
            "calibration": {
                "label": labels[rarest] if is_pair else None,
                "leans": bool(np.ptp(test.task.loss_weights(np.arange(len(labels))))),
                "bins": _calibration(answers[stated], truth[stated], test.weights, units),
            },
        }

    def quality(self, report: Report, comparative: str) -> str:
        model, guess = (1 - report["scores"][name]["error"] for name in (report["best"], "guess"))
        present = [each for each in report["classes"] if each["rows"]]
        weakest = min(present, key=lambda each: (each["found"] / each["rows"], -each["rows"]))
        text = (
            f"Its probabilities are {comparative} than guessing. Its first choice was right "
            f"{model:.1%} of the time. Always answering "
            f"{named(report['guess'])} was right {guess:.1%} of the time. "
            f"{'At its weakest, it' if len(present) > 2 else 'It'} finds {weakest['found']:,} of "
            f"{counted(weakest['rows'], 'row')} of {named(weakest['label'])}, with "
            f"{counted(weakest['false_alarms'], 'false alarm')}."
        )
        if rare := [each["label"] for each in present if each["rows"] < FEW_OBSERVATIONS]:
            text += f" Too few rows were held out to say how well it finds {named(*rare)}."
        if absent := [each["label"] for each in report["classes"] if not each["rows"]]:
            text += f" It is untested on {named(*absent)}, which no held-out row had."
        return text

    def panels(self, report: Report) -> Iterator[str]:
        calibration, gains = report["calibration"], report["gains"]
        of = "its first choice" if calibration["label"] is None else named(calibration["label"])
        note = (
            f"Rows are grouped by the probability that the model gave {of}. On the diagonal, that "
            "came true as often as it said. The lines show what luck allows."
        )
        if calibration["leans"]:
            note += " Class weights were set, which pull the probabilities off it on purpose."
        chart = charts.calibration(calibration["bins"])
        yield markup.chart("Can the probabilities be believed?", note, chart)

        note = (
            f"Checking the {_TOP:.0%} of rows that the model thinks likeliest to be "
            f"{named(gains['label'])} finds {percent(np.interp(_TOP, _CHECKED, gains['found']))} "
            f"of that class. Checking as many at random finds {_TOP:.0%}."
        )
        rows = next(each["rows"] for each in report["classes"] if each["label"] == gains["label"])
        if rows < FEW_OBSERVATIONS:
            note += f" That rests on only {counted(rows, 'row')} of the class, and may be luck."
        chart = charts.gains(_CHECKED, gains["found"])
        yield markup.chart("Lift: checking the likeliest rows first", note, chart)
        yield _class_table(report["classes"])


def _class_table(classes: list[Mapping[str, Any]]) -> str:
    commonest = sorted(classes, key=lambda each: -each["rows"])[:_SHOWN_CLASSES]
    rows = [
        [
            each["label"],
            f"{each['found']:,} of {each['rows']:,}" if each["rows"] else "untested",
            f"{each['false_alarms']:,}",
            f"{each['lift']:.1f}" if each["rows"] >= FEW_OBSERVATIONS else "too few rows",
        ]
        for each in commonest
    ]
    note = (
        "By the model's first choice. A false alarm is a row of another class that it gave this "
        f"one. Lift is how many times commoner the class is in its likeliest {_TOP:.0%} of rows."
    )
    note += markup.first_of(len(rows), len(classes), "commonest classes")
    table = markup.table(["Class", "Finds", "False alarms", "Lift"], rows)
    return markup.panel("What it finds", note, table)


def _gains(probabilities: np.ndarray, is_class: np.ndarray, weights: np.ndarray) -> list[float]:
    """The share of a class among each share of the likeliest rows. Tied rows have no order."""
    if not is_class.any():
        return []
    rank = np.unique(-probabilities, return_inverse=True)[1]
    checked, found = (
        np.r_[0, np.bincount(rank, values).cumsum() / values.sum()]
        for values in (weights, weights * is_class)
    )
    return list(np.interp(_CHECKED, checked, found))


def _calibration(
    stated: np.ndarray, came_true: np.ndarray, weights: np.ndarray, units: np.ndarray
) -> list[dict[str, float]]:
    """How often it came true in bins of equal size, with Wilson's 95 % interval.

    The rows of one unit count as one observation.
    """
    bins = []
    for rows in equal_parts(stated, int(np.clip(len(stated) // _BIN_ROWS, 1, _MOST_BINS))):
        said, actual = (np.average(v[rows], weights=weights[rows]) for v in (stated, came_true))
        sizes = np.bincount(np.unique(units[rows], return_inverse=True)[1], weights[rows])
        pull = 1.96**2 * np.square(sizes).sum() / sizes.sum() ** 2
        margin = np.sqrt(pull * max(actual * (1 - actual), 0) + pull**2 / 4)
        low, high = ((actual + pull / 2 + side) / (1 + pull) for side in (-margin, margin))
        bins.append({"rows": len(rows), "stated": said, "actual": actual, "low": low, "high": high})
    return bins
