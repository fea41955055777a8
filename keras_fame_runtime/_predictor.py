"""Predictions from a trained folder, through its TFLite file."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from keras_fame_runtime._reading.frames import is_frame, to_pandas
from keras_fame_runtime._spec import TableSpec
from keras_fame_runtime._trust import Doubts

_BATCH_VALUES = 250_000
_MANIFEST_VERSION = 1


class Predictor:
    """The model in a folder that `keras-fame train` wrote, run without Keras or TensorFlow.

    It reads `table.json`, `model.tflite` and `model.tflite.json`. Use one for each thread.

    Args:
        folder: The folder.

    Example:
        ```py
        from keras_fame_runtime import Predictor

        Predictor("grades").predict(new_students)["prediction"]
        ```
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._model = TableRunner(Path(folder))

    def predict(self, frame: Any) -> pd.DataFrame:
        """Predict for each row.

        Args:
            frame: A pandas, Polars or Arrow frame. Columns match by name, and others are ignored.

        Returns:
            The frame's index with a column `prediction`, and for a classifier `probability_LABEL`
            for each label. Labels are text, as the training table wrote them.
        """
        if not is_frame(frame):
            raise TypeError(f"Expected a DataFrame with named columns, not {type(frame).__name__}.")
        return self._model.predict(self._model.spec.read(to_pandas(frame)))


class TableRunner:
    """A folder's `spec`, and its model for columns that the spec has read."""

    def __init__(self, folder: Path) -> None:
        from ai_edge_litert.interpreter import Interpreter  # Reading a table does not need it.

        self.spec = TableSpec.load(folder)
        content = _verified_model(folder / "model.tflite", self.spec)
        self._signature = Interpreter(model_content=content).get_signature_runner()

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        Doubts.of(table, self.spec.columns, None).warn()
        outputs, classes = self._run(self.spec.matrix(table)), self.spec.classes
        if classes is None:
            return pd.DataFrame({"prediction": outputs[:, 0]}, table.index)
        result = pd.DataFrame(outputs, table.index, [f"probability_{label}" for label in classes])
        result.insert(0, "prediction", np.array(classes, object)[outputs.argmax(axis=1)])
        return result

    def _run(self, matrix: np.ndarray) -> np.ndarray:
        [(name, details)] = self._signature.get_input_details().items()
        fixed_size = max(details["shape_signature"][0], 0)
        features = sum(len(column.categories) + 1 for column in self.spec.columns)
        size = fixed_size or max(1, _BATCH_VALUES // max(features, 256))
        result = np.empty((len(matrix), len(self.spec.classes or [0])), "float32")
        for start in range(0, len(matrix), size):
            rows = matrix[start : start + size]
            batch = np.resize(rows, (fixed_size, rows.shape[1])) if fixed_size else rows
            [outputs] = self._signature(**{name: batch}).values()
            result[start : start + size] = outputs[: len(rows)]
        return result


def _verified_model(path: Path, spec: TableSpec) -> bytes:
    """The file's content, if it and the spec are the ones that its manifest describes."""
    manifest_path = path.with_name(f"{path.name}.json")
    remedy = "Restore the folder, or train again."
    try:
        content, manifest = path.read_bytes(), json.loads(manifest_path.read_bytes())
        is_newer, digest = manifest["format_version"] > _MANIFEST_VERSION, manifest["sha256"]
        described = [column["name"] for column in manifest["metadata"].get("columns", [])]
    except FileNotFoundError as error:
        raise ValueError(f"{error.filename} is missing. {remedy}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{manifest_path} is damaged. {remedy}") from error
    if is_newer:
        raise ValueError(f"{manifest_path} has a newer format. Upgrade keras-fame to read it.")
    if digest != hashlib.sha256(content).hexdigest():
        raise ValueError(f"{path} is damaged, or is not the file its manifest describes. {remedy}")
    if described and described != [column.name for column in spec.columns]:
        raise ValueError(f"{path} was trained on other columns than table.json lists. {remedy}")
    return content
