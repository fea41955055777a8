"""What a trial's score is, and which weights go with it."""

import warnings
from typing import Any

import keras
import keras_tuner
import numpy as np

# A diverged trial completes with the worst score there is. Were it to fail, three in a row would
# end the search; were its score infinite, Bayesian optimization would read that as a loss of 0.
_WORST = float(np.finfo("float32").max)


class Scorer(keras.callbacks.Callback):
    """Finds the best epoch among those fit to serve, and lets the tuner save no other.

    Args:
        checkpoint: The tuner's callback that saves a trial's best weights.
    """

    def __init__(self, checkpoint: keras.callbacks.Callback) -> None:
        super().__init__()
        self._checkpoint = checkpoint
        self._objective = checkpoint.objective
        self._best: dict[str, float] = {}
        self._diverged = False
        self._logged: set[str] = set()

    @property
    def has_scored(self) -> bool:
        """Whether an epoch has ended."""
        return bool(self._logged)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        objective = self._objective
        score = objective.get_value(logs) if objective.has_value(logs) else None
        self._logged.update(logs)
        self._checkpoint.set_model(self.model)
        if not np.isfinite([logs.get("loss", 0), logs.get("val_loss", 0), score or 0]).all():
            self._diverged = self.model.stop_training = True
            # Hyperband may yet promote the trial, and then expects a checkpoint.
            self._checkpoint.on_epoch_end(epoch, {})
        elif score is not None and getattr(self.model, "percolated", True):
            self._checkpoint.on_epoch_end(epoch, logs)
            if not self._best or objective.better_than(score, self._best[objective.name]):
                scalars = {name: value for name, value in logs.items() if np.ndim(value) == 0}
                self._best = {**scalars, objective.name: score, "best_epoch": epoch + 1}

    def result(self, tuner: keras_tuner.Tuner, trial_id: str) -> dict[str, float]:
        """Return the values that the oracle is to record."""
        if self._diverged:
            warnings.warn(f"Trial {trial_id} diverged.", stacklevel=1)
            parts = getattr(self._objective, "objectives", [])
            return {
                **{part.name: _sign(part) * _WORST for part in parts},
                self._objective.name: _diverged_score(tuner),
                "diverged": 1.0,
            }
        if not self._best:
            raise keras_tuner.errors.FatalValueError(
                f"No epoch that could be served logged the objective {self._objective.name!r}. "
                "Name a logged value, such as `objective='val_loss'`, and pass validation data. "
                f"The logs hold: {sorted(self._logged)}"
            )
        return self._best


def status(trial: keras_tuner.engine.trial.Trial) -> str:
    """Return "completed", "diverged" or "failed"."""
    if trial.status != "COMPLETED":
        return "failed"
    return "diverged" if trial.metrics.exists("diverged") else "completed"


def _sign(objective: keras_tuner.Objective) -> int:
    return 1 if objective.direction == "min" else -1


def _diverged_score(tuner: keras_tuner.Tuner) -> float:
    sign = _sign(tuner.oracle.objective)
    if isinstance(tuner, keras_tuner.BayesianOptimization):
        # Beside one enormous score, its Gaussian process would see all the others as equal.
        trials = tuner.oracle.get_best_trials(tuner.oracle.max_trials)
        losses = [sign * trial.score for trial in trials if status(trial) == "completed"]
        if losses:
            return sign * (max(losses) + float(np.ptp(losses) or abs(losses[0]) or 1))
    return sign * _WORST
