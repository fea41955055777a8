"""The arguments of `fit`, as every compared run gets them."""

import copy
import inspect
import math
from collections.abc import Mapping
from typing import Any

import keras
from keras import callbacks

from keras_fame._frames import column_names
from keras_fame._validation import check_count
from keras_fame.percolation import PercolativeModel
from keras_fame.percolation.internal import Rows, read, split_off_validation

_STEERING = (
    callbacks.EarlyStopping,
    callbacks.LearningRateScheduler,
    callbacks.ReduceLROnPlateau,
    callbacks.SwapEMAWeights,
    callbacks.TerminateOnNaN,
)
_RECORDING = (
    callbacks.BackupAndRestore,
    callbacks.CSVLogger,
    callbacks.History,
    callbacks.ModelCheckpoint,
    callbacks.ProgbarLogger,
    callbacks.RemoteMonitor,
    callbacks.TensorBoard,
)
_STOPS = 1 / 27, 1 / 9, 1 / 3
_SHARED = ("epochs", "initial_epoch", "validation_freq")


class Training:
    """One budget of steps for all runs: that of `fit` on all rows, which a schedule is made for.

    Attributes:
        left_out: The names of callbacks that only the last run gets, and that may steer it.
    """

    def __init__(self, arguments: Mapping[str, Any], x: Mapping[str, Any], rows: Rows) -> None:
        known = list(inspect.signature(PercolativeModel.fit).parameters)[3:]
        if unknown := sorted(set(arguments) - set(known)):
            raise TypeError(f"`fit` takes no {unknown}. Its further arguments are {known}.")
        self.arguments = arguments
        size = arguments.get("batch_size")
        self.batch_size = check_count("batch_size", 32 if size is None else size)
        self.shuffle = arguments.get("shuffle", True)
        given = arguments.get("callbacks") or []
        given = keras.tree.flatten(getattr(given, "callbacks", given))
        self._steering = [each for each in given if isinstance(each, _STEERING)]
        others = (each for each in given if not isinstance(each, _STEERING + _RECORDING))
        self.left_out = [type(each).__name__ for each in others]
        self._needs_validation = any(map(_validates, self._steering))
        data = arguments.get("validation_data")
        # Arrays are read in any case, so that a fault in them does not wait for the last run.
        is_read = isinstance(data, tuple | list) or (data is not None and self._needs_validation)
        self._validation = _read_validation(data, x) if is_read else None
        trained_on = len(keras.tree.flatten(self.split(rows)[0])[0])
        self.steps = arguments.get("steps_per_epoch") or math.ceil(trained_on / self.batch_size)

    def early_stops(self) -> list[int]:
        """Epochs before the last, after which a stock network may be at its best."""
        first, last = self.arguments.get("initial_epoch", 0), self.arguments.get("epochs", 1)
        return sorted({first + math.ceil((last - first) * share) for share in _STOPS} - {last})

    def split(self, rows: Rows) -> tuple[Rows, Rows | None]:
        """The rows to train on, and those to validate on if a callback needs any."""
        share, validation = self.arguments.get("validation_split"), self._validation
        if share and self.arguments.get("validation_data") is None:
            rows, validation = split_off_validation(rows, share)
        return rows, validation if self._needs_validation else None

    def of_compared_run(self, validation: Any, *watchers: callbacks.Callback) -> dict[str, Any]:
        """Callbacks remember their best epoch, so each run gets copies."""
        steering = [each for each in self._steering if validation or not _validates(each)]
        return {
            **{name: self.arguments[name] for name in _SHARED if name in self.arguments},
            "steps_per_epoch": self.steps,
            "validation_data": validation,
            "validation_batch_size": self.batch_size,
            "callbacks": [*map(copy.copy, steering), *watchers],
            "verbose": 0,
        }

    def of_last_run(self) -> dict[str, Any]:
        verbose = self.arguments.get("verbose", "auto")
        verbose = 0 if verbose == "auto" else verbose
        return {**self.arguments, "steps_per_epoch": self.steps, "verbose": verbose}


def _validates(callback: callbacks.Callback) -> bool:
    return str(getattr(callback, "monitor", "")).startswith("val_")


def _read_validation(data: Any, x: Mapping[str, Any]) -> Rows:
    if not isinstance(data, tuple | list):
        raise TypeError(
            "A callback steers every run by `validation_data`, which the stock Keras models cannot "
            f"take from a dataset. Pass `(x, y)` as arrays. Received: {type(data).__name__}"
        )
    inputs = (
        dict(data[0]) if isinstance(data[0], Mapping) and "main" in data[0] else {"main": data[0]}
    )
    for key in inputs.keys() & x.keys():
        names, wanted = column_names(inputs[key]), column_names(x[key])
        if names and wanted and set(names) == set(wanted):
            inputs[key] = read(inputs[key], data[1])[0]["main"][:, list(map(names.index, wanted))]
    return read(inputs, *data[1:])
