"""Predictions from a trained folder, through its TFLite files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_fame_runtime._reading.frames import is_frame, to_pandas
from keras_fame_runtime._spec import TableSpec
from keras_fame_runtime._tflite import TFLiteFile
from keras_fame_runtime._trust import Doubts


class Predictor:
    """The model in a folder that `keras-fame train` wrote, run without Keras or TensorFlow.

    It reads `table.json`, and `model.tflite` and `checked.tflite` with their manifests. Use one for
    each thread.

    Args:
        folder: The folder.

    Example:
        ```py
        from keras_fame_runtime import Predictor

        Predictor("grades").predict(new_students, interval=0.9, checks=True)
        ```
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._model = TableRunner(Path(folder))

    def predict(
        self, frame: Any, interval: float | None = None, checks: bool = False
    ) -> pd.DataFrame:
        """Predict for each row, with one `TableWarning` if some are unlike the training rows.

        Args:
            frame: A pandas, Polars or Arrow frame. Columns match by name, and others are ignored.
            interval: A coverage such as 0.9, which adds the bounds `lower` and `upper`.
            checks: Add `unfamiliar`, a boolean, and `reason`, a text that names the columns.

        Returns:
            The frame's index with a column `prediction`, and for a classifier `probability_LABEL`
            for each label. Labels are text, as the training table wrote them.

        Raises:
            ValueError: If an interval is asked of a classifier, training had too few labels for
                it, or the folder is from a release without intervals and checks.
        """
        if not is_frame(frame):
            raise TypeError(f"Expected a DataFrame with named columns, not {type(frame).__name__}.")
        self._model.require(interval, checks)
        return self._model.predict(self._model.spec.read(to_pandas(frame)), interval, checks)


@dataclass(frozen=True)
class Answers:
    """What a folder says about some rows.

    Attributes:
        output: Predictions or probabilities, `[rows, outputs]`.
        bounds: The lower and the upper ones in that shape, if an interval was asked for.
        doubts: What is unfamiliar about each row.
    """

    output: np.ndarray
    bounds: tuple[np.ndarray, np.ndarray] | None
    doubts: Doubts


class TableRunner:
    """A folder's `spec`, and its models for columns that the spec has read."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.spec = folder, TableSpec.load(folder)
        self._plain = TFLiteFile(folder / "model.tflite", self.spec)
        has_checks = self.spec.fingerprint is not None
        self._checked = TFLiteFile(folder / "checked.tflite", self.spec) if has_checks else None

    def require(self, interval: float | None, checks: bool) -> None:
        """Refuse what this folder cannot give."""
        if interval is not None and self.spec.classes:
            raise ValueError(
                "This model predicts classes, which have no interval. Its probabilities say how "
                "sure it is."
            )
        if (interval is not None or checks) and not self._checked:
            raise ValueError(
                f"{self.folder} was trained by an earlier release, which kept no intervals or "
                "checks. Train again for these, or predict without them."
            )
        if interval is not None and self.spec.calibration:
            self.spec.calibration.check(interval)

    def answer(self, table: pd.DataFrame, interval: float | None) -> Answers:
        matrix = self.spec.matrix(table)
        [output] = self._plain(matrix).values()
        checked = self._checked(matrix) if self._checked else {}
        bounds = None
        if interval is not None and self.spec.calibration:
            lower, upper = self.spec.calibration.bounds(checked, interval)
            # A quantized model.tflite strays a little from the prediction that the bounds surround.
            bounds = np.minimum(lower, output), np.maximum(upper, output)
        return Answers(output, bounds, Doubts.of(table, self.spec.columns, checked.get("reasons")))

    def predict(self, table: pd.DataFrame, interval: float | None, checks: bool) -> pd.DataFrame:
        answers, classes = self.answer(table, interval), self.spec.classes
        answers.doubts.warn()
        if classes is None:
            columns = {"prediction": answers.output[:, 0]}
        else:
            columns = {"prediction": np.array(classes, object)[answers.output.argmax(axis=1)]}
            names = (f"probability_{label}" for label in classes)
            columns.update(zip(names, answers.output.T, strict=True))
        if answers.bounds:
            columns.update(lower=answers.bounds[0][:, 0], upper=answers.bounds[1][:, 0])
        if checks:
            columns.update(unfamiliar=answers.doubts.unfamiliar(), reason=answers.doubts.reasons())
        return pd.DataFrame(columns, table.index)
