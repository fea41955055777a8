"""Print the tables for the runs that `benchmarks.tables` has finished.

python -m benchmarks.tables.report [results/tables.jsonl]
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks._common import markdown_table
from benchmarks.tables.suite import FURTHER, TABLES


def geometric_mean(ratios: pd.Series) -> float:
    return float(np.exp(np.log(ratios.dropna()).mean()))


def over(ours: pd.DataFrame, other: pd.DataFrame, figure: str = "error") -> pd.Series:
    """For each table, the ratio of the means over the seeds that both have."""
    both = ours.merge(other, on=["table", "seed"]).groupby("table")
    return both[f"{figure}_x"].mean() / both[f"{figure}_y"].mean()


def best_peers(peers: pd.DataFrame, ours: pd.DataFrame) -> pd.DataFrame:
    """The runs of each table's best peer, picked in hindsight on the seeds that we ran."""
    peers = peers.merge(ours[["table", "seed"]])
    means = peers.groupby(["table", "method"], as_index=False).error.mean()
    return peers.merge(means.loc[means.groupby("table").error.idxmin(), ["table", "method"]])


def as_markdown(table: pd.DataFrame, title: str, summaries: dict | None = None) -> str:
    def cell(value: object) -> str:
        return "" if pd.isna(value) else f"{value:.2f}" if isinstance(value, float) else str(value)

    table = table.loc[[name for name in TABLES + FURTHER if name in table.index]]
    table = table.dropna(axis="columns", how="all")
    rows = [[name, *map(cell, row)] for name, row in table.iterrows()]
    for name, summary in (summaries or {}).items():
        rows.append(
            [name, *(summary(v.dropna()) if v.dtype == float else "" for _, v in table.items())]
        )
    return markdown_table([title, *table.columns], rows) + "\n"


def accuracy(part: dict[str, pd.DataFrame]) -> str:
    few, best = part["few"], best_peers(part["peers"], part["few"])
    table = pd.DataFrame(
        {
            "Best peer": best.groupby("table").method.first(),
            "Its error": best.groupby("table").error.mean().map("{:.3f}".format),
            "Over it": over(few, best),
            "Over no `aux`": over(few, part["without"]),
            "Shuffled over no `aux`": over(part["shuffled"], part["without"]),
            "All labels, over the best peer": over(
                part["all"], best_peers(part["all-peers"], part["all"])
            ),
        }
    )
    summaries = {
        "**Geometric mean**": lambda v: f"**{geometric_mean(v):.3f}**",
        "Median": lambda v: f"{v.median():.2f}",
        "Worst": lambda v: f"{v.max():.2f}",
        "Below 1": lambda v: f"{(v < 1).sum()} of {len(v)}",
    }
    return as_markdown(table, "Table", summaries)


def each_peer(part: dict[str, pd.DataFrame]) -> str:
    ratios = {
        name: over(part["few"], runs).dropna() for name, runs in part["peers"].groupby("method")
    }
    rows = [
        [name, f"{geometric_mean(r):.2f}", f"{(r < 1).sum()} of {len(r)}"]
        for name, r in ratios.items()
    ]
    return markdown_table(["Peer", "Our error over its", "Our wins"], rows) + "\n"


def ablation(part: dict[str, pd.DataFrame]) -> str:
    runs = part["ablation"]
    errors = pd.DataFrame(list(runs.errors), runs.index)
    shipped = runs[["table", "seed"]].merge(part["few"], how="left").error.to_numpy()
    errors = errors.assign(**{"The student": shipped}).groupby(runs.table).mean()
    ratios = errors.drop(columns="Whole").div(errors["Whole"], axis="index")
    rows = [
        [
            name,
            f"{geometric_mean(r):.3f} ± {np.log(r).sem():.3f}",
            f"{r.max():.2f} (`{r.idxmax()}`)",
        ]
        for name, r in ratios.items()
    ]
    return markdown_table(["Change", "Error over the committee's", "Worst"], rows) + "\n"


def trust(part: dict[str, pd.DataFrame]) -> str:
    few = part["few"]
    tenfold = few.flagged_tenfold.map(lambda shares: np.mean([*shares.values()] or np.nan))
    means = few.assign(tenfold=tenfold).groupby("table").mean(numeric_only=True)
    table = pd.DataFrame(
        {
            "Coverage": 100 * means.coverage,
            "MAPIE's": 100 * part["mapie"].groupby("table").coverage.mean(),
            "Interval score over MAPIE's": over(few, part["mapie"], "interval_score"),
            "Calibration error": 100 * means.calibration_error,
            "Flagged: test rows": 100 * means.flagged,
            "All missing": 100 * means.flagged_empty,
            "One column times 10": 100 * means.tenfold,
        }
    )
    return as_markdown(table, "Table", {"**Mean**": lambda v: f"**{v.mean():.2f}**"})


def main() -> None:
    runs = pd.read_json(Path(sys.argv[1] if sys.argv[1:] else "results/tables.jsonl"), lines=True)
    parts = ("peers", "mapie", "few", "shuffled", "ablation", "without", "all-peers", "all")
    for _, suite in runs.groupby(runs.table.isin(FURTHER)):
        part = {name: suite[suite.part == name] for name in parts}
        print(suite.groupby("part").size().to_string(), end="\n\n")
        for table in (accuracy, each_peer, ablation, trust):
            print(table(part))
    print(f"The largest model with its checks has {runs.weights.max():,.0f} weights.")


if __name__ == "__main__":
    main()
