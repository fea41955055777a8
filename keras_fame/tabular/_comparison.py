"""Whether auxiliary columns help, and whether a network is needed, on rows held out of training."""

import dataclasses
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_random_state

from keras_fame.tabular import _verdict
from keras_fame.tabular._baselines import baseline_predictions
from keras_fame.tabular._data import Data
from keras_fame.tabular._encoder import predict_matrix
from keras_fame.tabular._estimators import FaMeClassifier, FaMeEstimator, FaMeRegressor
from keras_fame.tabular._splits import split_rows
from keras_fame_runtime.internal import to_matrix

MIN_LABELLED = 10
_HELD_OUT_ONE_IN = 4
_TIME_BLOCKS = 20


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare` found.

    Attributes:
        verdict: The findings, in plain sentences.
        aux_effect: `"helped"`, `"hurt"` or `"unclear"`; `None` without auxiliary columns.
        metric: `"RMSE"` or `"error rate"`.
        scores: A row for each of `"percolated"`, `"no_aux"`, `"shuffled_aux"`, `"linear"` and
            `"boosting"`: its held-out `error`, its `difference` from the error of `"no_aux"`, and
            that difference's 95 % interval from `low` to `high`.
        best: The better network, `"percolated"` or `"no_aux"`.
        estimator: That network, trained again on all rows unless `refit` was false.
        held_out: The positions of the rows that no compared model saw.
    """

    verdict: str
    aux_effect: str | None
    metric: str
    scores: pd.DataFrame = field(repr=False)
    best: str
    estimator: FaMeClassifier | FaMeRegressor = field(repr=False)
    held_out: np.ndarray = field(repr=False)
    _figures: dict[str, Any] = field(repr=False)

    def write_report(self, folder: str | os.PathLike[str], title: str = "Comparison") -> None:
        """Write a self-contained `report.html`, and its figures as `report.json`, into a folder."""
        from keras_fame.tabular._report import write_report  # Only reports need Matplotlib.

        write_report({"title": title, **self._figures}, Path(folder))


def compare(
    estimator: FaMeClassifier | FaMeRegressor,
    X: Any,
    y: Any,
    aux: Any = None,
    has_label: Any = None,
    groups: Any = None,
    time: Any = None,
    *,
    refit: bool = True,
) -> Comparison:
    """Find out whether auxiliary columns help, and whether a simpler model would do.

    A quarter of the rows, labelled or not, is held out: at random, by group, or the latest by time.
    The rest train the estimator with the auxiliary columns, without them and with their rows
    shuffled, and a linear model and gradient boosting.

    Args:
        estimator: Its parameters apply to every network. It is left as it is.
        X: As in `fit`, like `y`, `aux`, `has_label`, `groups` and `time`.
        refit: Whether to train the better network again on all rows.

    Returns:
        The verdict, the figures behind it, and the better network.

    Example:
        ```py
        comparison = compare(FaMeRegressor(random_state=0), X, y, aux=lab_results)
        print(comparison.verdict)
        comparison.estimator.predict(X_new)
        ```
    """
    if not isinstance(estimator, FaMeEstimator):
        raise TypeError(f"Expected a FaMeClassifier or FaMeRegressor, not {type(estimator)}.")
    data = estimator._read(X, y, aux, has_label, groups, time)
    seed = int(check_random_state(estimator.random_state).randint(2**30))
    training_rows, held_out = _hold_out(data, seed)
    train, test = data.take(training_rows), data.take(held_out[data.has_label[held_out]])

    def announce(what: str) -> None:
        if estimator.verbose:
            print(f"Training {what}", file=sys.stderr, flush=True)

    def fit(rows: Data, chosen: dict[str, Any] | None = None) -> FaMeClassifier | FaMeRegressor:
        return clone(estimator).set_params(random_state=seed)._train(rows, chosen)

    networks, predictions = {}, {}
    for name, rows in _variants(train, seed).items():
        announce(_verdict.TITLES[name])
        networks[name] = fit(rows)
        predictions[name] = _predict(networks[name], test)
    announce("a linear model and gradient boosting")
    predictions |= baseline_predictions(train, test, seed)

    losses = _losses(predictions, test)
    best = min((name for name in ("no_aux", "percolated") if name in networks), key=losses.error)
    winner = networks[best]
    if refit:
        announce(f"{_verdict.TITLES[best]} again, on all rows")
        winner = fit(_variants(data, seed)[best], winner.settings_)

    sentences = [_verdict.simpler_sentence(losses, best)]
    effect = None
    if data.aux is not None:
        effect = _verdict.aux_effect(losses)
        sentences.insert(0, _verdict.aux_sentence(losses))
    scores = {name: _score(losses, name) for name in predictions}
    figures = {
        "verdict": sentences,
        "aux_effect": effect,
        "metric": losses.metric,
        "scores": scores,
        "best": best,
        "refit": refit,
        "settings": winner.settings_,
        "split": "group" if groups is not None else "time" if time is not None else "random",
        "rows": {
            "all": len(data.main),
            "labelled": int(data.has_label.sum()),
            "held_out": len(held_out),
            "held_out_labelled": len(test.main),
        },
        **_training_figures(networks.get("percolated", networks["no_aux"])),
        **_error_figures(predictions[best], test),
    }
    table = pd.DataFrame.from_dict(scores, orient="index", dtype=float)
    verdict = " ".join(sentences)
    return Comparison(verdict, effect, losses.metric, table, best, winner, held_out, figures)


def _hold_out(data: Data, seed: int) -> tuple[np.ndarray, np.ndarray]:
    if data.targets.ndim > 1:
        raise ValueError("A comparison takes one target column. Pass y with one dimension.")
    if (labelled := data.has_label.sum()) < MIN_LABELLED:
        raise ValueError(f"A comparison needs {MIN_LABELLED} rows with a target, not {labelled}.")
    splits = split_rows(
        data.has_label,
        folds=_HELD_OUT_ONE_IN,
        strata=None if data.classes is None else data.targets,
        groups=data.groups,
        time=data.time,
        seed=seed,
    )
    if not splits:
        raise ValueError("No rows can be held out: all with a target share one group or one time.")
    for training_rows, held_out in splits:
        if np.ptp(data.targets[training_rows][data.has_label[training_rows]]) > 0:
            return training_rows, held_out
    raise ValueError("The target has a single value in the rows left for training. It must vary.")


def _variants(data: Data, seed: int) -> dict[str, Data]:
    if data.aux is None:
        return {"no_aux": data}
    shuffled = data.aux.sample(frac=1, random_state=seed)
    return {
        "percolated": data,
        "no_aux": dataclasses.replace(data, aux=None),
        "shuffled_aux": dataclasses.replace(data, aux=shuffled),
    }


def _predict(network: FaMeEstimator, test: Data) -> np.ndarray:
    matrix = to_matrix(test.main, network.columns_)
    outputs = predict_matrix(network.model_, matrix, network.columns_)
    return outputs[:, 0] if test.classes is None else outputs.argmax(axis=1)


def _losses(predictions: dict[str, np.ndarray], test: Data) -> _verdict.Losses:
    squared = test.classes is None
    by_model = {
        name: (values - test.targets) ** 2 if squared else (values != test.targets).astype(float)
        for name, values in predictions.items()
    }
    clusters = np.arange(len(test.targets))
    if test.groups is not None:
        clusters = test.groups
    elif test.time is not None:
        # Neighbours in time err together, so each stretch of time counts once.
        clusters = np.searchsorted(np.sort(test.time), test.time) * _TIME_BLOCKS // len(clusters)
    return _verdict.Losses(by_model, clusters, squared)


def _score(losses: _verdict.Losses, model: str) -> dict[str, float | None]:
    value, low, high = dataclasses.astuple(losses.difference(model, "no_aux"))
    return {"error": losses.error(model), "difference": value, "low": low, "high": high}


def _training_figures(network: FaMeEstimator) -> dict[str, Any]:
    gates = zip(network.aux_names_, network.selected_aux_, network.gate_history_.T, strict=True)
    return {
        "history": network.history_,
        "gates": [
            {"column": name, "selected": bool(kept), "probabilities": course.tolist()}
            for name, kept, course in gates
        ],
    }


def _error_figures(predicted: np.ndarray, test: Data, points: int = 2_000) -> dict[str, Any]:
    if test.classes is None:
        rows = slice(None, None, -(-len(predicted) // points))
        residuals = test.targets - predicted
        pairs = {"predicted": predicted[rows].tolist(), "residual": residuals[rows].tolist()}
        return {"residuals": pairs}
    counts = np.zeros((len(test.classes),) * 2, int)
    np.add.at(counts, (test.targets, predicted), 1)
    return {"confusion": {"labels": [str(c) for c in test.classes], "counts": counts.tolist()}}
