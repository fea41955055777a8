"""The numbers behind a comparison's report that numbers and classes have in common."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from keras_fame.comparison.internal import Losses
from keras_fame.tabular._data import Data
from keras_fame.tabular._training.committee import TAUGHT
from keras_fame.tabular._training.out_of_fold import OutOfFold
from keras_fame.tabular._training.trainer import Trained
from keras_fame_runtime.internal import Notation, read_column

_MOST_STRETCHES, _STRETCH_ROWS = 12, 15
_LEAST_SAY = 0.005
"""A smaller weight is shown as 0 %."""


def shipped(trained: Trained, data: Data) -> dict[str, Any]:
    """What the model that ships is, and how it was trained."""
    network, names = trained.network, [] if data.aux is None else data.aux.columns
    gates = zip(names, network.selected_aux, network.gate_history.T, strict=True)
    return {
        "settings": trained.choices.as_dict(),
        "weights": trained.served.model.count_params(),
        "committee": trained.committee.reset_index().to_dict("records"),
        "aux_used": _learnt_from_aux(trained),
        "history": network.history,
        "gates": [
            {"column": name, "selected": bool(kept), "probabilities": course.tolist()}
            for name, kept, course in gates
        ],
    }


def _learnt_from_aux(trained: Trained) -> bool:
    """A kept column reaches the student only through the network or a taught member."""
    weights = trained.committee["weight"]
    carriers = weights.index.str.endswith(TAUGHT) | (weights.index == "network")
    return bool(trained.network.selected_aux.any() and weights[carriers].sum() >= _LEAST_SAY)


def in_effect(unseen: Mapping[str, OutOfFold], losses: Losses, network: str) -> str | None:
    """`"average"` or `"linear"` if the network answers almost as that does, and no better."""
    own = unseen[network]

    def gap(other: np.ndarray) -> float:
        return float(np.average(np.square(own.answers - other).sum(axis=1), weights=own.weights))

    error, reach = gap(own.truth), gap(unseen["guess"].answers)
    if reach <= 0.02 * error and losses.standing(network, "guess") != "better":
        return "average"
    is_near = gap(unseen["linear"].answers) <= np.clip(0.1 * error, 1e-4 * reach, 0.05 * reach)
    return "linear" if is_near and losses.standing(network, "linear") != "better" else None


def over_time(mistakes: Losses, network: str, time: pd.Series) -> list[dict[str, Any]]:
    """The errors in stretches of equally many rows. `time` is as the caller gave it."""
    if not pd.api.types.is_any_real_numeric_dtype(time):
        time = read_column(time, Notation(), quiet=True)
    is_date = pd.api.types.is_datetime64_any_dtype(time)
    time = time.dt.tz_localize(None) if is_date else time.astype(float)
    count = int(np.clip(len(time) // _STRETCH_ROWS, 2, _MOST_STRETCHES))
    stretches = []
    for rows in equal_parts(time.to_numpy(), count):
        if (part := mistakes.take(rows)) is None:
            continue
        ends = time.iloc[rows].min(), time.iloc[rows].max()
        start, end = (each.isoformat() if is_date else float(each) for each in ends)
        errors = {"error": part.error(network), "guess": part.error("guess")}
        stretches.append({"start": start, "end": end, "rows": len(rows), **errors})
    return stretches


def equal_parts(values: np.ndarray, count: int) -> list[np.ndarray]:
    """The positions in up to `count` parts, from low values to high. Equal values stay together."""
    part = np.searchsorted(np.sort(values), values) * count // len(values)
    return [np.flatnonzero(part == number) for number in np.unique(part)]
