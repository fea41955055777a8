"""Print the tables for the runs that `auxiliary.py` has finished.

python -m benchmarks.auxiliary.report [results/auxiliary.jsonl]
"""

import sys

import numpy as np
import pandas as pd

from benchmarks._common import markdown_table
from benchmarks.auxiliary.tasks import NOISE_COLUMNS, REAL, SYNTHETIC

OURS, CONTROLS = "keras-fame", ["Without aux", "Shuffled aux"]
ALONE = ["Linear", "Boosting", "Plain network"]
TAUGHT = ["Linear, teacher labelling", "Boosting, teacher labelling"]
RULES = {"Natural": "Defaults", "Simple": "Simple gradient"}
ABLATIONS = [*RULES.values(), "No selection", "No alignment", "No FaMe", "Paper's procedure"]
TASKS = [*SYNTHETIC, *REAL]


def errors(runs: pd.DataFrame, regime: str) -> pd.DataFrame:
    """Return a row for each task and seed, and a column for each method."""
    rows = runs[(runs.regime == regime) | runs.method.isin(ALONE)]
    return rows.pivot(index=["task", "seed"], columns="method", values="error")


def means(table: pd.DataFrame, methods: list[str]) -> pd.DataFrame:
    return table.reindex(columns=methods).groupby("task").mean().reindex(TASKS)


def ratio(ours: pd.Series, other: pd.Series) -> tuple[float, float]:
    """Return the ratio of the means over shared seeds, and its paired standard error."""
    ours, other = (series[ours.notna() & other.notna()] for series in (ours, other))
    value = ours.mean() / other.mean()
    return value, (ours - value * other).sem() / other.mean()


def ratio_row(title: str, pairs: dict[str, tuple[pd.Series, pd.Series]]) -> list[str]:
    ratios = {task: ratio(a, b) for task, (a, b) in pairs.items() if (a + b).notna().any()}
    cells = ["{:.2f} ± {:.2f}".format(*ratios[task]) if task in ratios else "" for task in TASKS]
    real = np.exp(np.mean([np.log(ratios[task][0]) for task in REAL if task in ratios]))
    return [title, *cells, f"**{real:.2f}**"]


def error_rows(table: pd.DataFrame) -> list[list[str]]:
    cells = table.map("{:.3f}".format, na_action="ignore").fillna("")
    return [[name, *column, ""] for name, column in cells.items()]


def comparison(table: pd.DataFrame, peers: list[str]) -> str:
    table = table.reindex(columns=[*peers, *CONTROLS, OURS])
    tasks = {task: rows for task, rows in table.groupby("task") if rows[OURS].notna().any()}
    best = {task: (rows[OURS], rows[rows[peers].mean().idxmin()]) for task, rows in tasks.items()}
    without, shuffled = CONTROLS
    rows = [
        *error_rows(means(table, [*peers, without, OURS])),
        ratio_row("keras-fame / best peer", best),
        ratio_row("keras-fame / without", {t: (r[OURS], r[without]) for t, r in tasks.items()}),
        ratio_row("Shuffled / without", {t: (r[shuffled], r[without]) for t, r in tasks.items()}),
    ]
    return markdown_table(["", *TASKS, "Real tasks"], rows)


def ablation(runs: pd.DataFrame) -> str:
    table = errors(runs, "unlabelled").reindex(columns=ABLATIONS)
    table["No unlabelled rows"] = errors(runs, "labelled")["Defaults"]
    tasks = dict(list(table.groupby("task")))
    rows = error_rows(means(table, ["Defaults"])) + [
        ratio_row(f"{name} / defaults", {t: (r[name], r.Defaults) for t, r in tasks.items()})
        for name in table.columns[1:]
    ]
    return markdown_table(["", *TASKS, "Real tasks"], rows)


def selection(runs: pd.DataFrame) -> str:
    def kept(selected: pd.Series) -> str:
        real = np.concatenate([gates[:-NOISE_COLUMNS] for gates in selected])
        noise = np.concatenate([gates[-NOISE_COLUMNS:] for gates in selected])
        return f"{100 * real.mean():.0f} / {100 * noise.mean():.0f}"

    rows = []
    for name, method in RULES.items():
        for regime in ("labelled", "unlabelled"):
            chosen = runs[(runs.method == method) & (runs.regime == regime)]
            if chosen.empty:
                continue
            groups = [chosen.selected[chosen.task == task] for task in TASKS]
            groups.insert(len(SYNTHETIC), chosen.selected[chosen.task.isin(SYNTHETIC)])
            rows.append([f"{name}, {regime}", *(kept(g) if len(g) else "" for g in groups)])
    return markdown_table(["Rule, regime", *SYNTHETIC, "Both", *REAL], rows)


def sparse(runs: pd.DataFrame) -> str:
    rows = []
    for regime in ("All cells", "90 % of cells missing"):
        table = errors(runs, regime)
        if not {"Labelled rows alone", "Every row"} <= set(table):
            continue
        table = table.loc["Gas turbine"]
        alone, every = table["Labelled rows alone"], table["Every row"]
        change = "{:.2f} ± {:.2f}".format(*ratio(every, alone))
        rows.append([regime, f"{alone.mean():.3f}", f"{every.mean():.3f}", change])
    return markdown_table(["Auxiliary input", "Labelled rows alone", "Every row", "Ratio"], rows)


def main() -> None:
    runs = pd.read_json(sys.argv[1] if sys.argv[1:] else "results/auxiliary.jsonl", lines=True)
    done = set(runs.method)
    print(runs.groupby(["regime", "method"]).size().rename("runs").to_string(), end="\n\n")
    if {OURS, *ALONE} <= done:
        for regime, more in (("labelled", []), ("unlabelled", TAUGHT)):
            print(comparison(errors(runs, regime), [*ALONE, "Distillation", *more]), end="\n\n")
    if "Defaults" in done:
        print(selection(runs), end="\n\n")
        print(ablation(runs), end="\n\n")
    if "Every row" in done:
        print(sparse(runs))


if __name__ == "__main__":
    main()
