"""The estimators' `tune` argument: a random search that must earn its departure from defaults."""

import statistics
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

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


Space = Mapping[str, tuple[float, Range]]
"""For each setting, its default and its range."""


def search(
    space: Space, score: Callable[[dict[str, float]], np.ndarray], trials: int, seed: int
) -> tuple[dict[str, float], pd.DataFrame]:
    """Try the defaults and `trials - 1` other settings.

    Args:
        space: The settings to vary.
        score: Returns the loss of each validation row, for the same rows at every call. A
            non-finite loss marks the trial as diverged.
        trials: How many settings to score.
        seed: Fixes which settings are tried.

    Returns:
        The settings to use, and a table with a row for each trial: the settings, the mean
        `loss`, its `gain` over the defaults, the paired `standard_error` of that gain, and
        whether the trial was `chosen`.
    """
    defaults = {name: default for name, (default, _) in space.items()}
    tried = [defaults, *_draw(space, trials - 1, seed)]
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


def _draw(space: Space, count: int, seed: int) -> Iterator[dict[str, float]]:
    """Yield `count` settings from Keras Tuner's random search."""
    import keras_tuner

    hp = keras_tuner.HyperParameters()
    for name, (_, values) in space.items():
        hp.Float(name, values.low, values.high, sampling="log" if values.log else "linear")
    with tempfile.TemporaryDirectory() as folder:
        # The oracle steps its seed by one for each value drawn, and takes 0 to mean "unseeded".
        start = int(np.random.default_rng(seed).integers(1, 2**30))
        oracle = keras_tuner.RandomSearch(
            lambda hp: None, hyperparameters=hp, max_trials=count, seed=start, directory=folder
        ).oracle
        oracle.verbose = 0
        for index in range(count):
            yield oracle.create_trial(tuner_id=str(index)).hyperparameters.values
