"""Plots of the phases and the gates."""

import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from keras_fame.comparison._wording import short
from keras_fame.percolation.internal import PHASES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LOSSES = {"loss": "training", "val_loss": "validation", "val_teacher_loss": "teacher's validation"}
_SHOWN_GATES = 30
_GREY = "#6b7480"


def new_axes(height: float) -> "Axes":
    """Axes that pyplot does not know of, so that no window opens and none stays open."""
    from matplotlib.figure import Figure  # It is slow to load.

    return Figure((7, height), layout="constrained").subplots()


def by_phase(
    axes: "Axes",
    curves: Mapping[str, Sequence[float]],
    phases: Sequence[float],
    names: Sequence[str],
) -> None:
    """Draw losses against epochs, with each phase's name above its stretch."""
    for name, values in curves.items():
        axes.plot(range(1, len(values) + 1), values, ".-", label=name, markersize=3)
    axes.set(xlabel="epoch", ylabel="loss", xlim=(0.5, len(phases) + 0.5))
    axes.locator_params(axis="x", integer=True)
    start, above = 0.5, axes.get_xaxis_transform()
    for phase, epochs in itertools.groupby(map(round, phases)):
        length = len(list(epochs))
        if start > 1:
            axes.axvline(start, color=_GREY, linewidth=0.8, linestyle="--")
        axes.text(start + length / 2, 1.02, names[phase], ha="center", transform=above)
        start += length


def phases(axes: "Axes", history: Mapping[str, Sequence[float]]) -> None:
    # Under `validation_freq`, the history does not say which epochs were validated.
    epochs = len(history["phase"])
    curves = {name: history[k] for k, name in _LOSSES.items() if len(history.get(k, ())) == epochs}
    by_phase(axes, curves, history["phase"], [name.replace("_", "-") for name in PHASES])
    for text in axes.texts[-len(set(history["phase"])) :]:
        text.set(fontsize="small")
    axes.legend(frameon=False)


def likeliest(gates: pd.DataFrame) -> pd.DataFrame:
    return gates.loc[gates.mean(axis=1).nlargest(_SHOWN_GATES).index]


def gates(axes: "Axes", probabilities: pd.DataFrame) -> None:
    shown = likeliest(probabilities)
    places = np.arange(len(shown))
    axes.barh(places, shown.mean(axis=1), color="#a9c7e4", label="mean")
    dots = shown.to_numpy().ravel(), places.repeat(shown.shape[1])
    axes.plot(*dots, "o", color="#2166ac", markersize=4, label="each run", clip_on=False)
    axes.axvline(0.5, color=_GREY, linewidth=0.8, linestyle="--")
    axes.set_yticks(places, [short(name) for name in shown.index], parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5), xlabel="probability that the gate is open")
    part = f"the {len(shown)} likeliest of {len(probabilities):,}"
    title = part if len(shown) < len(probabilities) else None
    axes.legend(title=title, frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
