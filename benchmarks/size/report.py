"""The size benchmark's tables and plot."""

from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib import ticker

from benchmarks._common import Results, markdown_table

FULL, SHRUNK, NARROW = KINDS = "Full", "Shrunk", "Narrow"
RESULTS = "test.jsonl"
TITLES = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}

Record = dict[str, Any]


def load(folder: Path) -> list[Record]:
    return Results(folder / RESULTS).find()


def tables(records: list[Record]) -> str:
    frame, rows = pd.DataFrame(records), []
    for (task, divisor, kind), runs in frame.groupby(["task", "divisor", "kind"]):
        error = f"{runs.error.mean():.2f} ± {runs.error.std():.2f}".removesuffix(" ± nan")
        file = [f"{runs.bytes.mean() / 1000:.1f}", f"{runs.int8_error.mean():.2f}"]
        row = [TITLES[task], f"1/{divisor}", kind, len(runs), error, f"{runs.seconds.mean():.0f}"]
        rows.append(row + (file if kind in KINDS else ["", ""]))
    header = ["Task", "Weights", "Network", "Seeds", "Error", "Seconds", "int8 kB", "int8 error"]
    return markdown_table(header, rows)


def plot(records: list[Record], microseconds: dict[str, float], path: Path) -> None:
    frame = pd.DataFrame(records)
    frame["size"], frame["time"] = frame["bytes"] / 1000, frame["file"].map(microseconds)
    labels = {"size": "int8 TFLite file, kB", "time": "LiteRT latency for one image, µs"}
    tasks = frame.groupby("task", sort=False)
    figure, panels = plt.subplots(
        2,
        len(tasks),
        figsize=(4.5 * len(tasks), 6),
        sharey="col",
        squeeze=False,
        layout="constrained",
    )
    for column, (task, runs) in zip(panels.T, tasks, strict=True):
        column[0].set_title(TITLES[task])
        for axes, (measure, label) in zip(column, labels.items(), strict=True):
            for kind, marker in zip(KINDS, "so^", strict=True):
                points = runs[runs.kind == kind].groupby("divisor")
                x, error = points[measure].mean(), points.error
                axes.errorbar(x, error.mean(), error.std(), marker=marker, capsize=2, label=kind)
            axes.set(xlabel=label, ylabel="Test error %", xscale="log")
            axes.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 3, 5)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    panels[0, 0].legend()
    figure.savefig(path, dpi=90)
