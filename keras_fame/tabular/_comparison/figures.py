"""The numbers behind a comparison's report."""

import dataclasses
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from keras_fame.tabular._comparison.verdict import Losses
from keras_fame.tabular._data import Data
from keras_fame.tabular._task import Classification
from keras_fame.tabular._training.out_of_fold import OutOfFold
from keras_fame.tabular._training.trainer import Trained

_POINTS = 2_000


def scores(name: str, unseen: OutOfFold, losses: Losses, mistakes: Losses) -> dict[str, Any]:
    def entries(of: Losses, first: str, prefix: str) -> dict[str, float | None]:
        value, low, high = dataclasses.astuple(of.difference(name, "no_aux"))
        ends = {"difference": value, "low": low, "high": high}
        return {first: of.error(name)} | {prefix + key: end for key, end in ends.items()}

    if losses.metric == mistakes.metric:
        return entries(mistakes, "error", "")
    judged = entries(losses, "log_loss", "log_loss_")
    return entries(mistakes, "error", "") | judged | {"auc": _auc(unseen)}


def _auc(unseen: OutOfFold) -> float | None:
    """The mean over the held-out classes, each against the rest."""
    areas = [
        roc_auc_score(truth, answers, sample_weight=unseen.weights)
        for truth, answers in zip(unseen.truth.T, unseen.answers.T, strict=True)
        if np.ptp(truth[unseen.weights > 0])
    ]
    return float(np.mean(areas)) if areas else None


def shipped(trained: Trained, data: Data) -> dict[str, Any]:
    """What the model that ships is, and how it was trained."""
    network, names = trained.network, [] if data.aux is None else data.aux.columns
    gates = zip(names, network.selected_aux, network.gate_history.T, strict=True)
    return {
        "settings": trained.choices.as_dict(),
        "weights": trained.served.model.count_params(),
        "committee": trained.committee.reset_index().to_dict("records"),
        "history": network.history,
        "gates": [
            {"column": name, "selected": bool(kept), "probabilities": course.tolist()}
            for name, kept, course in gates
        ],
    }


def shipped_sentence(figures: dict[str, Any], best: str) -> str:
    members = [each for each in figures["committee"] if each["weight"] >= 0.1][:3]
    voices = "; ".join(f"{each['member']} {each['weight']:.0%}" for each in members)
    trained = "with" if best == "percolated" else "without"
    return (
        f"What ships is one network of {figures['weights']:,} weights, trained {trained} auxiliary "
        f"columns to copy a committee{f' ({voices})' if voices else ''}."
    )


def errors(unseen: OutOfFold) -> dict[str, Any]:
    task = unseen.task
    if isinstance(task, Classification):
        counts = np.zeros((task.outputs,) * 2, int)
        np.add.at(counts, (unseen.truth.argmax(axis=1), unseen.answers.argmax(axis=1)), 1)
        return {"confusion": {"labels": list(map(str, task.classes)), "counts": counts.tolist()}}
    rows = slice(None, None, -(-len(unseen.rows) // _POINTS))
    predicted, actual = (task.to_output(v[rows])[:, 0] for v in (unseen.answers, unseen.truth))
    return {
        "residuals": {"predicted": predicted.tolist(), "residual": (actual - predicted).tolist()}
    }
