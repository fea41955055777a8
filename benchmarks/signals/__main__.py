"""Does percolation beat pseudo-labelling on the networks that people bring?

    python -m benchmarks.signals --data-dir DATA [--parts ...] [--sets ...] [--seeds ...]

DATA holds signals/, as docs/benchmarks/signals.md describes. Each finished run is kept in
--results, so the script resumes, and processes with different --sets can share that file.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from benchmarks._common import Results, markdown_table
from benchmarks.signals import methods
from benchmarks.signals.methods import Run
from benchmarks.signals.sets import SETS, Split, draw
from keras_fame.percolation import PaperModel

FEW_SETS = ("sports", "emg", "turbofan")


def on(rows: Callable[[Split, int], Split], run: Run) -> keras.Model:
    return methods.percolation(replace(run, split=rows(run.split, run.seed)))


METHODS = {
    "Plain": methods.plain,
    "Pseudo-labels": methods.pseudo_labels,
    "Percolation": methods.percolation,
    "No `aux`": partial(methods.percolation, aux=False),
    "Shuffled `aux`": partial(on, Split.shuffled),
    "20 channels of noise": partial(on, Split.with_noise),
    "No alignment": partial(methods.percolation, correlation_weight=0),
    "Paper's procedure": partial(methods.percolation, kind=PaperModel),
}


class Part(NamedTuple):
    """One table. Errors are divided by those of its first method."""

    methods: tuple[str, ...]
    sets: tuple[str, ...] = FEW_SETS
    seeds: int = 3
    network: str = "conv"
    augments: bool = False


PAIR = ("Pseudo-labels", "Percolation")
PARTS = {
    "suite": Part((*PAIR, "Plain"), SETS, 5),
    "gru": Part(PAIR, network="gru"),
    "augmented": Part(PAIR, augments=True),
    "shuffled": Part(("No `aux`", "Shuffled `aux`")),
    "ablation": Part(("Percolation", "20 channels of noise", "No alignment", "Paper's procedure")),
}


def measure(method: str, run: Run) -> dict[str, Any]:
    keras.backend.clear_session()
    keras.utils.set_random_seed(run.seed)
    start = time.process_time()
    model = METHODS[method](run)
    seconds = time.process_time() - start
    return {"error": run.split.error(np.asarray(model(run.split.x_test))), "seconds": seconds}


def table(records: list[dict[str, Any]], part: Part) -> str:
    runs = pd.DataFrame(records)
    errors, seconds = (
        runs.pivot_table(column, "set", "method", sort=False)[list(part.methods)]
        for column in ("error", "seconds")
    )
    paired = np.log(runs.pivot_table("error", ["set", "seed"], "method")[list(part.methods)])
    spread = paired.sub(paired[part.methods[0]], axis=0).groupby("seed").mean().sem()

    def over_first(values: pd.DataFrame) -> pd.Series:
        return np.exp(np.log(values.div(values[part.methods[0]], axis=0)).mean())

    rows = [[f"`{name}`", *row.map("{:.1f}".format)] for name, row in errors.iterrows()]
    ratios = [f"{ratio:.3f} ± {spread[name]:.3f}" for name, ratio in over_first(errors).items()]
    rows.append(["**Ratio**", "1", *ratios[1:]])
    rows.append(["CPU time", *over_first(seconds).map("{:.2f}".format)])
    return markdown_table(["Set", *part.methods], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sets", nargs="+", choices=SETS, help="default: as published")
    parser.add_argument("--seeds", nargs="+", type=int, help="default: as published")
    parser.add_argument("--results", type=Path, default=Path("results/signals.jsonl"))
    args = parser.parse_args()
    results = Results(args.results)
    for title in args.parts:
        part, records = PARTS[title], []
        setting = {"network": part.network, "augments": part.augments}
        for name, seed in itertools.product(
            args.sets or part.sets, args.seeds or range(part.seeds)
        ):
            run = Run(draw(name, seed, args.data_dir), seed, **setting)
            for method in part.methods:
                key = {"set": name, "seed": seed, "method": method, **setting}
                if not results.find(**key):
                    results.add(**key, **measure(method, run))
                records += results.find(**key)
        print(f"## {title}\n\n{table(records, part)}\n", flush=True)


if __name__ == "__main__":
    main()
