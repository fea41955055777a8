"""The tables that `benchmarks.tuning` prints."""

from collections.abc import Iterator

import pandas as pd

from benchmarks._common import markdown_table

_DIGITS = {"error": 2, "log_loss": 3}


def _mean_and_error(values: pd.Series, digits: int, sign: str = "") -> str:
    return f"{values.mean():{sign}.{digits}f} ± {values.sem():.{digits}f}"


def comparison(finals: pd.DataFrame) -> str:
    """Test scores over the seeds, and their paired differences from tuned FaMe."""
    rows = []
    for task, runs in finals.set_index("seed").groupby("task", sort=False):
        fame = runs[runs.method == "FaMe"]
        for name, scores in runs.groupby("method", sort=False):
            rows.append([task, name])
            for key, digits in _DIGITS.items():
                gap = _mean_and_error(scores[key] - fame[key], digits, "+")
                rows[-1] += [_mean_and_error(scores[key], digits), "" if name == "FaMe" else gap]
    header = ["Task, labels", "Method", "Error, %", "Minus FaMe", "Log loss", "Minus FaMe"]
    return markdown_table(header, rows)


def changes(finals: pd.DataFrame, names: list[str]) -> str:
    """Each variant's paired difference from tuned FaMe in test error."""
    tasks = list(finals.task.unique())
    errors = finals.pivot(index=["task", "seed"], columns="method", values="error")
    gaps = errors.sub(errors.FaMe, axis=0)
    rows = [[n, *(_mean_and_error(gaps.loc[task, n], 2, "+") for task in tasks)] for n in names]
    return markdown_table(["Variant", *tasks], rows)


def _bands(values: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    """Yield each of a few values, or each quarter of many, with the mask of its trials."""
    bands = values if values.nunique() <= 4 else pd.qcut(values, 4)
    for _, band in values.groupby(bands, observed=True):
        label = " to ".join(f"{edge:g}" for edge in sorted({band.min(), band.max()}))
        yield label, values.index.isin(band.index)


def effects(trials: pd.DataFrame) -> str:
    """How far the validation log loss of a band's better trials lies above their search's best."""
    best = trials.groupby(["task", "seed"]).loss.transform("min")
    drawn = trials.assign(excess=100 * (trials.loss / best - 1))[trials.trial > 0]
    tasks, rows = list(trials.task.unique()), []
    for name, values in pd.DataFrame(list(drawn.settings), drawn.index).items():
        for label, mask in _bands(values):
            quartiles = drawn[mask].groupby("task").excess.quantile(0.25)
            rows.append([f"`{name}`", label, *(f"{quartiles[task]:.0f}" for task in tasks)])
    return markdown_table(["Entry", "Values", *tasks], rows)
