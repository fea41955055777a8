"""Draw the FaMe paper's Figures 2 to 4 from the longest runs in paper.py's results.

python -m benchmarks.paper.plots
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from benchmarks._common import Results
from benchmarks.paper.mnist import DROPOUT, FAME
from benchmarks.paper.runner import Record


def checked_at(record: Record) -> np.ndarray:
    return np.linspace(0, record["updates"], len(record["curve"]["epoch"]) + 1)


def losses(axes: Axes, record: Record) -> None:
    for key, label in (("train_loss", "Training rows"), ("held_out_loss", "Test rows")):
        axes.plot(checked_at(record)[1:], record["curve"][key], label=label)
    axes.set(xlabel="Updates", ylabel="Cross-entropy, noise off", yscale="log")


def sampling(axes: Axes, record: Record) -> None:
    points = [point for point in record["sampling"] if point["samples"] > 1]
    samples = [point["samples"] for point in points]
    for mean in ("arithmetic", "geometric"):
        axes.plot(samples, [p[mean] for p in points], "o-", label=f"{mean.title()} mean")
    axes.axhline(record["error"], c="black", ls="--", label="Mean network")
    axes.set(xlabel="Sampled sub-networks", ylabel="Test error %", xscale="log")


def norms(axes: Axes, record: Record) -> None:
    for n in (1, 2, 3):
        axes.plot(checked_at(record), [1, *record["curve"][f"layer_{n}_norm"]], label=f"Layer {n}")
    axes.set(xlabel="Updates", ylabel="Norm relative to the start")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--results", type=Path, default=Path("results/paper.jsonl"))
    parser.add_argument("--out", type=Path, default=Path("docs/benchmarks"))
    args = parser.parse_args()

    results = Results(args.results)
    runs = [results.find(split="test", network=name, seed=0) for name in (FAME, DROPOUT)]
    if not all(runs):
        parser.error(f"{args.results} lacks '{FAME}' or '{DROPOUT}'. Run paper.py first.")
    records = [max(found, key=lambda record: record["updates"]) for found in runs]
    for draw in (losses, sampling, norms):
        figure, panels = plt.subplots(1, 2, figsize=(9, 3.2), sharey=True, layout="constrained")
        for axes, record in zip(panels, records, strict=True):
            draw(axes, record)
            axes.set_title(record["network"])
            axes.label_outer()
        panels[0].legend()
        figure.savefig(args.out / f"paper-{draw.__name__}.png", dpi=100)


if __name__ == "__main__":
    main()
