"""A summary of each main column in training, and whether new rows have moved away from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import quoted
from keras_fame_runtime._personal import disguised
from keras_fame_runtime._reading.cells import as_floats
from keras_fame_runtime._schema import Column, is_ignored

_QUANTILES = np.linspace(0, 1, 11)
_COMMON_SHARE, _COMMON_ROWS = 0.05, 5
_LEAST_SHIFT = 0.2
_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Profile:
    """A column's training values in brief. Dates and times have only their gaps counted.

    Attributes:
        gaps: The share of rows without a value.
        cuts: The deciles of numbers and booleans.
        below: The share of the values that lie under each cut.
        up_to: The share that lie under or at it.
        common: The share of the values that each common category has.
    """

    gaps: float
    cuts: Sequence[float] = ()
    below: Sequence[float] = ()
    up_to: Sequence[float] = ()
    common: Mapping[str, float] = field(default_factory=dict)

    @classmethod
    def of(cls, column: Column, values: pd.Series) -> Self:
        gaps, known = round(float(values.isna().mean()), 4), values.dropna()
        if column.categories:
            counts = known.value_counts()[list(column.categories)]
            common = counts[counts >= max(_COMMON_SHARE * len(known), _COMMON_ROWS)] / len(known)
            return cls(gaps, common=common.round(4).to_dict())
        if column.kind not in ("number", "boolean") or known.empty:
            return cls(gaps)
        numbers = _sorted(known)
        cuts = disguised(np.unique(np.quantile(numbers, _QUANTILES, method="nearest")), known)
        shares = _cumulated(numbers, cuts).round(4).tolist()
        return cls(gaps, [float(str(cut)) for cut in cuts], *shares)

    def shares(self, known: pd.Series) -> list[tuple[str, float, float]]:
        """What each share counts, with its size in training and in these values."""
        if self.common:
            counts = known.value_counts(normalize=True)
            now = {name: float(counts.get(name, 0)) for name in self.common}
            rest = "of a rare or unseen category", 1 - sum(self.common.values())
            return [
                *((quoted(name), share, now[name]) for name, share in self.common.items()),
                (*rest, 1 - sum(now.values())),
            ]
        if not self.cuts:
            return []
        below, up_to = _cumulated(_sorted(known), np.array(self.cuts, "float32")).tolist()
        return [
            *zip((f"below {cut:.7g}" for cut in self.cuts), self.below, below, strict=True),
            *(
                (f"above {cut:.7g}", 1 - then, 1 - now)
                for cut, then, now in zip(self.cuts, self.up_to, up_to, strict=True)
            ),
        ]


@dataclass(frozen=True)
class Drift:
    """The share that changed most in a column: `now` of its values are `what`, and `then` were."""

    column: str
    what: str
    then: float
    now: float


@dataclass(frozen=True)
class Reference:
    """The training rows in brief.

    Attributes:
        observations: How many independent ones they were worth.
        profiles: One for each main column.
    """

    observations: float
    profiles: Sequence[Profile]

    @classmethod
    def of(cls, table: pd.DataFrame, columns: Sequence[Column], groups: pd.Series | None) -> Self:
        profiles = [Profile.of(column, table[column.name]) for column in columns]
        return cls(round(_observations(table, groups), 1), profiles)

    def drifts(
        self, table: pd.DataFrame, columns: Sequence[Column], groups: pd.Series | None
    ) -> list[Drift]:
        """The columns in which a share has changed by much, and by more than chance explains.

        Chance is bounded as in the two-sample Kolmogorov-Smirnov test, for all columns together.
        """
        certainty = math.log(4 * len(columns) / _FALSE_ALARMS) / 2

        def least_shift(trained: float, rows: pd.Series) -> float:
            noise = certainty * (1 / max(trained, 1) + 1 / _observations(rows, groups))
            return max(_LEAST_SHIFT, math.sqrt(noise))

        found = []
        for column, profile in zip(columns, self.profiles, strict=True):
            if is_ignored(column):
                continue
            values, known = table[column.name], table[column.name].dropna()
            gaps = Drift(column.name, "missing", profile.gaps, 1 - len(known) / len(values))
            drifts = [gaps] if _shift(gaps) > least_shift(self.observations, values) else []
            if len(known):
                least = least_shift((1 - profile.gaps) * self.observations, known)
                shares = (Drift(column.name, *share) for share in profile.shares(known))
                drifts += [drift for drift in shares if _shift(drift) > least]
            # Of two equal changes, the share that grew says more.
            found += sorted(drifts, key=lambda d: (round(_shift(d), 3), d.now > d.then))[-1:]
        return sorted(found, key=_shift, reverse=True)


def _shift(drift: Drift) -> float:
    return abs(drift.now - drift.then)


def _observations(rows: pd.DataFrame | pd.Series, groups: pd.Series | None) -> float:
    """The number of rows, or of equal groups that would say as much."""
    if groups is None:
        return len(rows)
    shares = groups.loc[rows.index].value_counts(normalize=True, dropna=False)
    return 1 / float(np.square(shares).sum())


def _sorted(known: pd.Series) -> np.ndarray:
    """In float32, so that a value is at its cut in whatever precision a file held it."""
    return np.sort(as_floats(known).astype("float32"))


def _cumulated(numbers: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    counts = [numbers.searchsorted(cuts, "left"), numbers.searchsorted(cuts, "right")]
    return np.array(counts) / len(numbers)
