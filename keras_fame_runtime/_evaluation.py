"""How a saved model does on newly labelled rows, beside what training promised."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from keras_fame_runtime._drift import Drift
from keras_fame_runtime._labelled import LabelledRows
from keras_fame_runtime._messages import quoted, warn
from keras_fame_runtime._predictor import Outputs, TableRunner
from keras_fame_runtime._promise import ERROR_RATE, LOG_LOSS, RMSE, Promise
from keras_fame_runtime._reading.cells import as_floats, kind_of
from keras_fame_runtime._trust import SERVED_COVERAGE

_LEAST_PROBABILITY = 1e-6
_PERIODS, _PERIOD_ROWS = 8, 20
_STRETCHES, _ENOUGH_CLUSTERS = 20, 5


@dataclass(frozen=True)
class Score:
    """The result on some labelled rows. What the folder cannot give is `None`.

    Attributes:
        rows: How many they are.
        errors: By metric.
        bias: The mean of the prediction less the target.
        coverage: The share of targets inside their interval.
        unfamiliar: The share of the rows that are flagged.
    """

    rows: int
    errors: Mapping[str, float]
    bias: float | None
    coverage: float | None
    unfamiliar: float | None


@dataclass(frozen=True)
class Period:
    """A stretch of rows, by the times or row numbers of its ends."""

    first: str
    last: str
    score: Score


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found for one target. What the folder cannot give is `None`.

    Attributes:
        target: The column that was scored.
        weight: The column that weighted the rows, like `time`, which ordered them.
        rows: How many the table has, labelled or not.
        score: Of all labelled rows.
        familiar: Of those among them that are not flagged.
        guess_errors: Those of training's constant guess on the labelled rows.
        promise: What training measured.
        limit: The largest error, in the promise's metric, that does not count as `degraded`.
        interval: The coverage that the bounds were stretched to.
        unfamiliar_rows: How many of all rows are flagged, and for what `reasons`.
        unseen_labels: How often each label occurs that the model cannot predict.
        periods: In order.
        drifted: The columns whose values have moved, the furthest first.
    """

    target: str
    weight: str | None
    time: str | None
    rows: int
    score: Score
    familiar: Score | None
    guess_errors: Mapping[str, float] | None
    promise: Promise | None
    tolerance: float
    limit: float | None
    degraded: bool | None
    interval: float | None
    unfamiliar_rows: int | None
    reasons: str
    unseen_labels: Mapping[str, int]
    periods: Sequence[Period]
    drifted: Sequence[Drift] | None


def evaluate(
    model: TableRunner, labelled: Sequence[LabelledRows], interval: float | None, tolerance: float
) -> list[Evaluation]:
    """Score each target's labelled rows, and look for unfamiliar rows and drift among all."""
    spec, main, groups = model.spec, labelled[0].main, labelled[0].groups
    outputs = model.run(main)
    drifted = spec.reference.drifts(main, spec.given(), groups) if spec.reference else None
    return [_evaluation(model, outputs, rows, interval, tolerance, drifted) for rows in labelled]


def _evaluation(
    model: TableRunner,
    outputs: Outputs,
    rows: LabelledRows,
    interval: float | None,
    tolerance: float,
    drifted: Sequence[Drift] | None,
) -> Evaluation:
    about, has_checks = rows.about, model.spec.fingerprint is not None
    if not about.calibration:
        interval = None
    elif interval is None and about.calibration.allows(SERVED_COVERAGE):
        interval = SERVED_COVERAGE
    answers = outputs.answers(about, interval)
    flagged = answers.doubts.unfamiliar()
    weights = np.ones(len(flagged)) if rows.weights is None else as_floats(rows.weights)
    scored = np.flatnonzero(rows.target.notna().to_numpy() & (weights > 0))
    truth = _truth(rows.target, about.classes)
    losses = _losses(answers.output, truth, about.classes)
    residuals = None if about.classes else answers.output[:, 0] - truth
    covered = None
    if answers.bounds:
        lower, upper = (bound[:, 0] for bound in answers.bounds)
        covered = (lower <= truth.astype(lower.dtype)) & (truth.astype(upper.dtype) <= upper)

    def score(part: np.ndarray) -> Score:
        return Score(
            len(part),
            _errors(losses, weights, part),
            None if residuals is None else float(np.average(residuals[part], 0, weights[part])),
            None if covered is None else float(covered[part].mean()),
            float(flagged[part].mean()) if has_checks else None,
        )

    whole, familiar = score(scored), scored[~flagged[scored]]
    promise = about.promise or Promise.in_report(model.folder)
    limit = degraded = guess_errors = None
    if promise:
        _warn_about_seen_rows(rows, scored, promise.period)
        judged, clusters = losses[promise.metric][scored], _clusters(rows, scored)
        limit = promise.limit(judged, weights[scored], clusters, tolerance)
        degraded = not whole.errors[promise.metric] <= limit
    if promise and promise.guess:
        guesses = np.broadcast_to(promise.guess, answers.output.shape)
        guess_errors = _errors(_losses(guesses, truth, about.classes), weights, scored)
    unseen = rows.target[truth < 0].value_counts().to_dict() if about.classes else {}
    return Evaluation(
        target=str(rows.target.name),
        weight=None if rows.weights is None else str(rows.weights.name),
        time=None if rows.time is None else str(rows.time.name),
        rows=len(flagged),
        score=whole,
        familiar=score(familiar) if has_checks and len(familiar) else None,
        guess_errors=guess_errors,
        promise=promise,
        tolerance=tolerance,
        limit=limit,
        degraded=degraded,
        interval=interval,
        unfamiliar_rows=int(flagged.sum()) if has_checks else None,
        reasons=answers.doubts.summary(),
        unseen_labels=unseen,
        periods=[Period(*_ends(rows, part), score(part)) for part in _periods(rows, scored)],
        drifted=drifted,
    )


def _warn_about_seen_rows(rows: LabelledRows, scored: np.ndarray, period: Sequence[float]) -> None:
    """A log that grows still holds the training rows, whose low errors would hide a decline."""
    if not period or rows.time is None or kind_of(rows.time) != "date":
        return
    moments = as_floats(rows.time)[scored]
    if len(seen := scored[(period[0] <= moments) & (moments <= period[1])]):
        first, last = _ends(rows, seen[np.argsort(as_floats(rows.time)[seen])])
        warn(
            f"{len(seen):,} of {len(scored):,} scored rows of {quoted(rows.target.name)}, from "
            f"{first} to {last}, lie in the time that the model learnt from. If it saw them, the "
            "error is too low: leave them out."
        )


def _truth(target: pd.Series, classes: Sequence[str] | None) -> np.ndarray:
    """Numbers, or positions among the classes with -1 for any other label."""
    return pd.Index(classes, dtype=object).get_indexer(target) if classes else as_floats(target)


def _losses(
    output: np.ndarray, truth: np.ndarray, classes: Sequence[str] | None
) -> dict[str, np.ndarray]:
    if not classes:
        return {RMSE: np.square(output[:, 0] - truth)}
    given = np.where(truth < 0, 0.0, output[np.arange(len(truth)), truth].astype(float))
    return {
        LOG_LOSS: -np.log(np.maximum(given, _LEAST_PROBABILITY)),
        ERROR_RATE: (output.argmax(axis=1) != truth).astype(float),
    }


def _errors(
    losses: Mapping[str, np.ndarray], weights: np.ndarray, part: np.ndarray
) -> dict[str, float]:
    return {
        metric: float(np.average(values[part], 0, weights[part]) ** (0.5 if metric == RMSE else 1))
        for metric, values in losses.items()
    }


def _clusters(rows: LabelledRows, scored: np.ndarray) -> np.ndarray:
    """As in training, a group or a stretch of time counts as one observation."""
    units = scored
    if rows.groups is not None:
        units = rows.groups.cat.codes.to_numpy()[scored]
    elif rows.time is not None:
        units = _stretches(as_floats(rows.time)[scored], _STRETCHES)
    distinct, positions = np.unique(units, return_inverse=True)
    return positions if len(distinct) >= _ENOUGH_CLUSTERS else np.arange(len(scored))


def _periods(rows: LabelledRows, scored: np.ndarray) -> list[np.ndarray]:
    """The positions in each of some stretches with about as many labels, in order."""
    order = np.arange(len(rows.main), dtype=float) if rows.time is None else as_floats(rows.time)
    placed = scored[~np.isnan(order[scored])]
    placed = placed[np.argsort(order[placed], kind="stable")]
    stretches = _stretches(order[placed], min(_PERIODS, len(placed) // _PERIOD_ROWS))
    periods = [placed[stretches == each] for each in np.unique(stretches)]
    return periods if len(periods) > 1 else []


def _stretches(order: np.ndarray, count: int) -> np.ndarray:
    """Each row's stretch. Rows of one moment share theirs."""
    return np.searchsorted(np.sort(order), order) * count // max(len(order), 1)


def _ends(rows: LabelledRows, part: np.ndarray) -> tuple[str, str]:
    def shown(position: int) -> str:
        if rows.time is None:
            return str(rows.main.index[position])
        if kind_of(rows.time) == "number":
            return f"{rows.time.iloc[position]:.12g}"
        return f"{rows.time.iloc[position]:%Y-%m-%d %H:%M}".removesuffix(" 00:00")

    return shown(part[0]), shown(part[-1])
