"""A summary of each main column in training, and whether new rows have moved away from it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import quoted
from keras_fame_runtime._personal import disguised
from keras_fame_runtime._reading.cells import as_floats, kind_of
from keras_fame_runtime._schema import Column, is_ignored

_QUANTILES = np.linspace(0, 1, 11)
_COMMON_ROWS = 5
_LEAST_SHIFT, _WHOLE_SHIFT = 0.2, 0.9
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
        rare: The largest share that any other has.
        lucky: The share in categories that one row fewer would have made rare. By that much, new
            rows are less often in the common ones.
        clustering: At most this share of the column's variance lies between groups.
        rows: How many the table had, if it had groups.
    """

    gaps: float
    cuts: Sequence[float] = ()
    below: Sequence[float] = ()
    up_to: Sequence[float] = ()
    common: Mapping[str, float] = field(default_factory=dict)
    rare: float = 0.05
    lucky: float = 0.0
    clustering: float = 1.0
    rows: int = 1

    @classmethod
    def of(cls, column: Column, values: pd.Series) -> Self:
        gaps, known = round(float(values.isna().mean()), 4), values.dropna()
        if column.categories:
            counts = known.value_counts()
            is_common = counts.index.isin(column.categories) & (counts >= _COMMON_ROWS)
            shares = (counts / len(known)).round(4)
            rare = counts[~is_common].to_numpy().max(initial=0)
            lucky = float(shares[is_common & (counts == max(rare + 1, _COMMON_ROWS))].sum())
            common = shares[is_common].to_dict()
            return cls(gaps, common=common, rare=round(rare / len(known), 4), lucky=round(lucky, 4))
        if column.kind not in ("number", "boolean") or known.empty:
            return cls(gaps)
        numbers = _sorted(known)
        cuts = disguised(np.unique(np.quantile(numbers, _QUANTILES, method="nearest")), known)
        shares = _cumulated(numbers, cuts).round(4).tolist()
        return cls(gaps, [float(str(cut)) for cut in cuts], *shares)

    def shares(self, known: pd.Series) -> list[tuple[str, float, float]]:
        """What each share counts, with its size in training and in these values."""
        if kind_of(known) == "category":
            counts = known.value_counts(normalize=True)
            now = counts.reindex(list(self.common), fill_value=0)
            others = counts[~counts.index.isin(list(self.common))]
            rest, low = float(others.sum()), max(1 - sum(self.common.values()), 0)
            return [
                *zip(map(quoted, self.common), self.common.values(), now.tolist(), strict=True),
                *((quoted(x), min(self.rare, y), y) for x, y in others[:1].items()),
                ("of a rare or unseen category", float(np.clip(rest, low, low + self.lucky)), rest),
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

    def grown(self, known: pd.Series, noise: float) -> tuple[str, float, float, float]:
        """The common categories that grew, as one share, and how far chance alone would grow it."""
        then = pd.Series(self.common)
        now = known.value_counts(normalize=True).reindex(then.index, fill_value=0)
        names = (now - then)[now > then].sort_values(ascending=False).index
        chance = np.sqrt(then * (1 - then) * noise).sum() / 2
        return f"one of {quoted(*names, limit=3)}", then[names].sum(), now[names].sum(), chance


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
        if groups is not None:
            profiles = [
                replace(
                    profile, clustering=_clustering(table[column.name], groups), rows=len(table)
                )
                for column, profile in zip(columns, profiles, strict=True)
            ]
        return cls(round(_observations(table, groups), 1), profiles)

    def drifts(
        self, table: pd.DataFrame, columns: Sequence[Column], groups: pd.Series | None
    ) -> list[Drift]:
        """The columns in which a share has changed by much, and by more than chance explains.

        Chance is bounded as in the two-sample Kolmogorov-Smirnov test, for all columns together.
        """
        found = []
        for column, profile in zip(columns, self.profiles, strict=True):
            if is_ignored(column):
                continue
            values, known = table[column.name], table[column.name].dropna()
            gaps = Drift(column.name, "missing", profile.gaps, 1 - len(known) / len(values))
            least = self._least(self._noise(profile, values, groups))
            drifts = [gaps] if _shift(gaps) > least else []
            if len(known):
                noise = self._noise(profile, known, groups, profile.gaps)
                shares = (Drift(column.name, *share) for share in profile.shares(known))
                drifts += [drift for drift in shares if _shift(drift) > self._least(noise)]
                if profile.common and not drifts:
                    what, then, now, chance = profile.grown(known, noise)
                    if now - then > self._least(noise, chance):
                        drifts.append(Drift(column.name, what, float(then), float(now)))
            # Of two equal changes, the share that grew says more.
            found += sorted(drifts, key=lambda d: (round(_shift(d), 3), d.now > d.then))[-1:]
        return sorted(found, key=_shift, reverse=True)

    def unchecked(
        self, table: pd.DataFrame, columns: Sequence[Column], groups: pd.Series | None
    ) -> list[str]:
        """The columns in which chance could explain a change of nearly all values."""
        names = []
        for column, profile in zip(columns, self.profiles, strict=True):
            known = table[column.name].dropna()
            if is_ignored(column) or known.empty:
                continue
            if self._least(self._noise(profile, known, groups, profile.gaps)) >= _WHOLE_SHIFT:
                names.append(column.name)
        return names

    def _noise(
        self, profile: Profile, values: pd.Series, groups: pd.Series | None, gaps: float = 0
    ) -> float:
        """One over the number of observations, added up for training and these values."""
        of_groups = 1 / max((1 - gaps) * self.observations, 1) + 1 / _observations(values, groups)
        of_rows = 1 / max((1 - gaps) * profile.rows, 1) + 1 / len(values)
        return profile.clustering * of_groups + (1 - profile.clustering) * of_rows

    def _least(self, noise: float, bias: float = 0) -> float:
        """The smallest change in a share that counts."""
        certainty = math.log(4 * len(self.profiles) / _FALSE_ALARMS) / 2
        return max(_LEAST_SHIFT, bias + math.sqrt(certainty * noise))


def _shift(drift: Drift) -> float:
    return abs(drift.now - drift.then)


def _observations(rows: pd.DataFrame | pd.Series, groups: pd.Series | None) -> float:
    """The number of rows, or of equal groups that would say as much."""
    if groups is None:
        return len(rows)
    shares = groups.loc[rows.index].value_counts(normalize=True, dropna=False)
    return 1 / float(np.square(shares).sum())


def _clustering(values: pd.Series, groups: pd.Series) -> float:
    """An upper 95 % bound on the intraclass correlation, for the share that has the largest."""
    from scipy.special import fdtri  # Predicting does not need SciPy.

    if not 1 < (count := groups.nunique()) < (rows := len(values)):
        return 1.0
    if kind_of(values) == "category":
        marks = [values == name for name in values.value_counts().index[: len(_QUANTILES)]]
    else:
        numbers = pd.Series(as_floats(values), values.index)
        marks = [numbers <= cut for cut in numbers.quantile(_QUANTILES[1:-1])]
    shares = pd.concat([*marks, values.isna()], axis="columns", ignore_index=True).astype(float)
    within = (shares - shares.groupby(groups, observed=True).transform("mean")).pow(2).sum()
    between = (rows * shares.var(ddof=0) - within) / (count - 1)
    ratio = (between / (within / (rows - count))).max() / fdtri(count - 1, rows - count, 0.05)
    size = (rows - rows / _observations(values, groups)) / (count - 1)
    return round(max(ratio - 1, 0) / (ratio - 1 + size), 4) if np.isfinite(ratio) else 1.0


def _sorted(known: pd.Series) -> np.ndarray:
    """In float32, so that a value is at its cut in whatever precision a file held it."""
    return np.sort(as_floats(known).astype("float32"))


def _cumulated(numbers: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    counts = [numbers.searchsorted(cuts, "left"), numbers.searchsorted(cuts, "right")]
    return np.array(counts) / len(numbers)
