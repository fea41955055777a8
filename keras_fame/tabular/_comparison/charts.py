"""The report's charts, as SVG whose labels stay text."""

import contextlib
import io
import itertools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

MAX_GATES = 60
MAX_CLASSES = 25

_PHASES = ("pre-training", "selection", "percolation", "fine-tuning")
_BLUE = "#2166ac"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "keras-fame",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextlib.contextmanager
def style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text, in its own fonts.
        yield


def gate_chart(gates: Sequence[Mapping[str, Any]], phases: Sequence[float]) -> str:
    gates = sorted(gates, key=lambda gate: not gate["selected"])[:MAX_GATES]
    probabilities = np.array([gate["probabilities"] for gate in gates])
    axes = _axes(1.2 + 0.24 * max(len(gates), 3))
    extent = (0.5, probabilities.shape[1] + 0.5, len(gates) - 0.5, -0.5)
    image = axes.imshow(
        probabilities, "RdBu", vmin=0, vmax=1, aspect="auto", interpolation="none", extent=extent
    )
    axes.figure.colorbar(image, label="probability", ticks=[0, 0.5, 1], aspect=10 + len(gates))
    labels = [f"{_short(g['column'])} ({'kept' if g['selected'] else 'dropped'})" for g in gates]
    axes.set_yticks(range(len(gates)), labels)
    axes.hlines(np.arange(1, len(gates)) - 0.5, *extent[:2], color="white")
    _mark_phases(axes, phases)
    return _svg(axes)


def loss_chart(history: Mapping[str, Sequence[float]], phases: Sequence[float]) -> str:
    axes = _axes(3)
    for name, values in history.items():
        if name.endswith("loss") and any(values):
            axes.plot(range(1, len(values) + 1), values, ".-", label=name, markersize=3)
    axes.set(ylabel="loss", xlim=(0.5, len(history["loss"]) + 0.5))
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    _mark_phases(axes, phases)
    return _svg(axes)


def residual_chart(predicted: Sequence[float], residual: Sequence[float]) -> str:
    axes = _axes(3.4)
    axes.axhline(0, color="0.4", linewidth=0.8)
    axes.plot(predicted, residual, "o", color=_BLUE, markersize=3.5, alpha=0.45, markeredgewidth=0)
    axes.set(xlabel="predicted", ylabel="actual minus predicted")
    return _svg(axes)


def confusion_chart(labels: Sequence[str], counts: Sequence[Sequence[int]]) -> str:
    commonest = np.sort(np.argsort(-np.sum(counts, axis=1), kind="stable")[:MAX_CLASSES])
    shown = np.array(counts)[np.ix_(commonest, commonest)]
    shares = shown / np.maximum(shown.sum(axis=1, keepdims=True), 1)
    axes = _axes(2.2 + 0.24 * len(shown))
    axes.imshow(shares, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    for row, column in np.argwhere(shown):
        color = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, f"{shown[row, column]:,}", ha="center", va="center", color=color)
    names = [_short(labels[index]) for index in commonest]
    slant: Any = {"rotation": 45, "ha": "right"} if max(map(len, names)) * len(names) > 70 else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="predicted", ylabel="actual")
    return _svg(axes)


def _mark_phases(axes: Axes, phases: Sequence[float]) -> None:
    axes.set_xlabel("epoch")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    start = 0.5
    for phase, epochs in itertools.groupby(phases):
        length = len(list(epochs))
        if start > 1:
            axes.axvline(start, color="0.55", linewidth=0.8, linestyle="--")
        above = axes.get_xaxis_transform()
        axes.text(start + length / 2, 1.02, _PHASES[round(phase)], ha="center", transform=above)
        start += length


def _short(name: str) -> str:
    text = "".join(character if character.isprintable() else " " for character in name)
    return text if len(text) <= 28 else f"{text[:16]}…{text[-11:]}"


def _axes(height: float) -> Axes:
    return Figure((8, height), layout="constrained").subplots()


def _svg(axes: Axes) -> str:
    figure, buffer = axes.get_figure(root=True), io.StringIO()
    assert figure is not None
    figure.savefig(
        buffer, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
    )
    return buffer.getvalue()[buffer.getvalue().index("<svg") :]
