"""Do the estimators beat the usual models on real tables, and do their intervals hold?

    python -m benchmarks.tables --data-dir DATA [--parts ...] [--tables ...] [--seeds N]

Each finished run is kept in --results, so the script resumes, and processes with different --tables
can share that file. `python -m benchmarks.tables.report` prints the tables.
"""

import argparse
import functools
from pathlib import Path

import pandas as pd

from benchmarks._common import Results
from benchmarks.tables import peers
from benchmarks.tables.suite import FURTHER, TABLES, Split, draw

SEEDS = {"peers": 5, "mapie": 5, "few": 5, "shuffled": 3, "ablation": 3, "without": 5}
SEEDS |= {"all-peers": 1, "all": 1}
"""Each part, and the seeds that its published figures have."""


def peer(name: str, split: Split, seed: int) -> dict:
    return {"error": split.error(peers.Peer(name, split, seed).predictions())}


def mapie(table: str, results: Results, split: Split, seed: int) -> dict:
    runs = pd.DataFrame(results.find(table=table, part="peers"))
    best = runs.groupby("method").error.mean().idxmin()
    return {"peer": best, **split.interval_figures(*peers.Peer(best, split, seed).intervals())}


def runs(part: str, table: str, split: Split, results: Results):
    """Yield each method's name, and a function of a split and a seed that measures it."""
    has_aux = split.z is not None
    if part in ("peers", "all-peers"):
        for name in peers.ALONE + (peers.TAUGHT if part == "peers" and has_aux else ()):
            yield name, functools.partial(peer, name)
    elif part == "mapie":
        if not split.classes:
            yield "MAPIE", functools.partial(mapie, table, results)
    elif has_aux or part not in ("shuffled", "without"):
        from benchmarks.tables import ours  # The peers need no TensorFlow.

        yield "keras-fame", getattr(ours, "default" if part in ("few", "all") else part)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds suite/ and tables/")
    parser.add_argument("--parts", nargs="+", choices=SEEDS, default=SEEDS)
    parser.add_argument("--tables", nargs="+", choices=TABLES + FURTHER, default=TABLES + FURTHER)
    parser.add_argument("--seeds", type=int, help="default: as published")
    parser.add_argument("--results", type=Path, default=Path("results/tables.jsonl"))
    args = parser.parse_args()
    results = Results(args.results)
    for table in args.tables:
        for part in args.parts:
            for seed in range(args.seeds or SEEDS[part]):
                split = draw(table, seed, args.data_dir)
                split = split.with_all_labels() if part.startswith("all") else split
                for method, measure in runs(part, table, split, results):
                    key = {"table": table, "part": part, "method": method, "seed": seed}
                    if not results.find(**key):
                        results.add(**key, **measure(split, seed))


if __name__ == "__main__":
    main()
