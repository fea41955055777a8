"""The size benchmark's tables and plot."""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib import ticker

from benchmarks._common import markdown_table

FAME, DROPOUT, NARROW = KINDS = "FaMe, shrunk", "Dropout, shrunk", "Narrow"
TUNED_AT = 6
TITLES = {"mnist": "MNIST", "fashion-mnist": "Fashion-MNIST", "cifar10": "CIFAR-10"}

Record = dict[str, Any]


def save(task: str, records: list[Record], folder: Path) -> None:
    (folder / f"{task}.json").write_text(json.dumps(records))


def load(folder: Path) -> list[Record]:
    """Return the records of each task's latest run."""
    paths = (folder / f"{task}.json" for task in TITLES)
    return [record for path in paths if path.exists() for record in json.loads(path.read_text())]


def tables(records: list[Record]) -> str:
    frame = pd.DataFrame(records)
    errors, files = [], []
    for task, runs in frame.groupby("task", sort=False):
        for divisor, group in runs.groupby("divisor"):
            by_kind = group.groupby("kind").error
            cells = by_kind.agg(lambda error: f"{error.mean():.2f} ± {error.std():.2f}")
            share = "All" if divisor == 1 else f"1/{divisor}"
            errors.append([TITLES[task], share, *(cells.get(kind, "") for kind in KINDS)])
        for run in runs.query("seed == 0 and divisor == @TUNED_AT").itertuples():
            sizes = (f"{size / 1000:.0f}" for size in (run.bytes, run.int8_bytes))
            scores = (f"{error:.2f}" for error in (run.error, run.int8_error))
            files.append([TITLES[task], run.kind, *sizes, *scores])
    header = ["Task", "Network", "float32 kB", "int8 kB", "float32 error", "int8 error"]
    return "\n\n".join(
        [markdown_table(["Task", "Weights", *KINDS], errors), markdown_table(header, files)]
    )


def plot(records: list[Record], microseconds: dict[str, float], path: Path) -> None:
    frame = pd.DataFrame(records)
    frame["size"], frame["time"] = frame["bytes"] / 1000, frame["file"].map(microseconds)
    labels = {"size": "float32 TFLite file, kB", "time": "LiteRT latency for one image, µs"}
    tasks = frame.groupby("task", sort=False)
    figure, panels = plt.subplots(
        2, len(tasks), figsize=(11, 6), sharey="col", squeeze=False, layout="constrained"
    )
    for column, (task, runs) in zip(panels.T, tasks, strict=True):
        column[0].set_title(TITLES[task])
        for axes, (measure, label) in zip(column, labels.items(), strict=True):
            for kind, marker in zip(KINDS, "os^", strict=True):
                points = runs[runs.kind == kind].groupby("divisor")
                x, error = points[measure].mean(), points.error
                axes.errorbar(x, error.mean(), error.std(), marker=marker, capsize=2, label=kind)
            axes.set(xlabel=label, ylabel="Test error %", xscale="log", yscale="log")
            for axis, marks in ((axes.xaxis, (1, 2, 5)), (axes.yaxis, (1, 1.5, 2, 3, 5, 7))):
                axis.set_major_locator(ticker.LogLocator(subs=marks))
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(ticker.NullFormatter())
    panels[0, 0].legend()
    figure.savefig(path, dpi=90)
