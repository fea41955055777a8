"""The estimators' `tune` argument: a random search that must earn its departure from defaults."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

# The chance, at most, that luck on the validation rows lets any one trial displace the defaults.
# For a single challenger this asks for one standard error; for 19 of them, 2.4.
_FALSE_ALARM = 0.16


@dataclass(frozen=True)
class Range:
    """Real values from `low` to `high`, drawn evenly or, with `log`, evenly in their logarithm."""

    low: float
    high: float
    log: bool = False


Space = Mapping[str, tuple[Any, Range | Sequence[Any]]]
"""For each setting, its default and either a range or candidate values of any type."""


def search(
    space: Space, score: Callable[[dict[str, Any]], np.ndarray], trials: int, seed: int
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Try the defaults and `trials - 1` other settings.

    Args:
        space: The settings to vary.
        score: Returns the loss of each validation row, for the same rows at every call. A
            non-finite loss marks the trial as diverged.
        trials: How many settings to score, or fewer if `space` has no more.
        seed: Fixes which settings are tried.

    Returns:
        The settings to use, and a table with a row for each trial: the settings, the mean
        `loss`, its `gain` over the defaults, the paired `standard_error` of that gain, and
        whether the trial was `chosen`.
    """
    tried = [{name: default for name, (default, _) in space.items()}]
    for settings in _draw(space, trials, seed):
        if settings != tried[0] and len(tried) < trials:
            tried.append(settings)

    losses = np.array([score(dict(settings)) for settings in tried], "float64")
    losses[~np.isfinite(losses).all(axis=1)] = np.nan
    gains = pd.DataFrame(losses[0] - losses)
    table = pd.DataFrame(tried).rename_axis("trial")
    table["loss"] = losses.mean(axis=1)
    table["gain"] = gains.mean(axis=1)
    table["standard_error"] = gains.sem(axis=1)
    chosen = _choose(table)
    table["chosen"] = table.index == chosen
    return tried[chosen], table


def _choose(table: pd.DataFrame) -> int:
    if table["loss"].isna().all():
        raise ValueError(
            f"All {len(table)} tuning trials diverged. Check the table for extreme values."
        )
    if np.isnan(table["loss"][0]):
        return int(table["loss"].idxmin())
    errors = statistics.NormalDist().inv_cdf(1 - _FALSE_ALARM / max(len(table) - 1, 1))
    winners = table[table["gain"] > errors * table["standard_error"]]
    return int(winners["loss"].idxmin()) if len(winners) else 0


def _draw(space: Space, count: int, seed: int) -> Iterator[dict[str, Any]]:
    """Yield up to `count` distinct settings from Keras Tuner's random search."""
    import keras_tuner

    def settings_for(hp: keras_tuner.HyperParameters) -> dict[str, Any]:
        return {
            name: hp.Float(
                name, values.low, values.high, sampling="log" if values.log else "linear"
            )
            if isinstance(values, Range)
            # By position, because a `Choice` holds neither `None` nor values of mixed types.
            else values[hp.Choice(name, list(range(len(values))))]
            for name, (_, values) in space.items()
        }

    with tempfile.TemporaryDirectory() as folder:
        # The oracle steps its seed by one for each value drawn, and takes 0 to mean "unseeded".
        start = int(np.random.default_rng(seed).integers(1, 2**30))
        oracle = keras_tuner.RandomSearch(
            settings_for, max_trials=count, seed=start, directory=folder
        ).oracle
        oracle.verbose = 0
        for index in range(count):
            trial = oracle.create_trial(tuner_id=str(index))
            if trial.status != "RUNNING":
                return
            yield settings_for(trial.hyperparameters)
