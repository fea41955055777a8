"""The callbacks that `PercolativeModel.fit` adds around the user's."""

import warnings
from typing import Any

import keras

from keras_fame.percolation._phases import Parts
from keras_fame.percolation._schedule import PERCOLATION


class PhaseDriver(keras.callbacks.Callback):
    """Moves the schedule on. It runs first, so a checkpoint holds the state after its epoch."""

    def __init__(self, parts: Parts) -> None:
        super().__init__()
        self.parts = parts

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        schedule = self.parts.schedule
        if self.params.get("steps"):
            schedule.steps_per_epoch.assign(self.params["steps"])
        # A step count above zero means a resumed epoch, whose teacher is in the checkpoint.
        starts = schedule.epochs_before(PERCOLATION) == 0 and schedule.step.numpy() == 0
        if starts and self.parts.teacher.built:
            self.parts.teacher.learn(self.parts.network)
        self.model.make_train_function()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.parts.schedule.finish_epoch()

    def on_train_end(self, logs: Any = None) -> None:
        if not self.model.percolated:
            left = self.parts.schedule.epochs_before(PERCOLATION + 1)
            state = "still depends on auxiliary input" if self.parts.gate.built else "is unfinished"
            warnings.warn(
                f"Training stopped in {self.model.phase}, so the model {state}. Call `fit` again "
                f"for at least {left} more epoch(s).",
                stacklevel=2,
            )


class AfterPercolation(keras.callbacks.CallbackList):
    """Keeps a callback from judging a model that still depends on auxiliary input."""

    def __init__(self, callback: keras.callbacks.Callback) -> None:
        super().__init__([callback])
        self._acts = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._acts = self.model.percolated
        super().on_epoch_begin(epoch, logs)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._acts:
            self.callbacks[0].on_train_batch_end(batch, logs)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # Percolation's last epoch validates the served model, but its training logs do not compare.
        validates = str(self.callbacks[0].monitor).startswith("val_")
        if self._acts or (validates and self.model.percolated):
            self.callbacks[0].on_epoch_end(epoch, logs)
        elif isinstance(self.callbacks[0], keras.callbacks.ReduceLROnPlateau):
            # It logs this key once it acts, and CSVLogger takes its columns from the first epoch.
            logs["learning_rate"] = float(self.model.optimizer.learning_rate)


def around(callbacks: Any, parts: Parts) -> list[keras.callbacks.Callback]:
    """Return the user's callbacks behind the driver, with those that judge a metric held back."""
    if isinstance(callbacks, keras.callbacks.CallbackList):
        callbacks = callbacks.callbacks

    def judges(callback: keras.callbacks.Callback) -> bool:
        return hasattr(callback, "monitor") and getattr(callback, "save_best_only", True)

    given = keras.tree.flatten(callbacks or [])
    return [PhaseDriver(parts), *(AfterPercolation(c) if judges(c) else c for c in given)]
