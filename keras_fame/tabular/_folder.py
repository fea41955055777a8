"""The folder that `keras-fame train` leaves, and predictions from it."""

import dataclasses
import json
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_fame.export.internal import write_bundle
from keras_fame.tabular._encoder import predict_matrix
from keras_fame.tabular._estimators import FaMeEstimator
from keras_fame.tabular._named_inputs import from_named_columns, input_names
from keras_fame_runtime.internal import (
    Column,
    Notation,
    numeric_codes,
    select,
    to_matrix,
    warn_about_unseen,
)

FORMAT_VERSION = 1
_DESCRIPTION = "table.json"
_SAMPLE_ROWS = 256


@dataclass(frozen=True)
class TableModel:
    """A network with what it takes to feed it a table and to name its outputs.

    Attributes:
        model: From the matrix of `columns` to probabilities or one value.
        columns: The main columns.
        classes: The labels as text, or `None` for regression.
        missing: The codes for a missing value that training was given.
        selected_aux: The names of the auxiliary columns that training kept.
        decimal: The training table's decimal mark, if it showed one.
        dates: The order of day and month, if training was given one.
    """

    model: keras.Model
    columns: Sequence[Column]
    classes: list[str] | None
    missing: Sequence[str]
    selected_aux: Sequence[str] = ()
    decimal: str | None = None
    dates: str | None = None

    @classmethod
    def of(cls, estimator: FaMeEstimator, notation: Notation) -> "TableModel":
        missing = notation.missing
        model = _reading_codes(estimator.model_, estimator.columns_, numeric_codes(missing))
        classes = [str(label) for label in getattr(estimator, "classes_", [])]
        selected = estimator.aux_names_[estimator.selected_aux_].tolist()
        written = notation.decimal, notation.dates
        return cls(model, estimator.columns_, classes or None, missing, selected, *written)

    @classmethod
    def load(cls, folder: Path) -> "TableModel":
        path = folder / _DESCRIPTION
        try:
            saved = json.loads(path.read_text("utf-8"))
            if saved["format_version"] > FORMAT_VERSION:
                raise ValueError(f"{path} has a newer format. Upgrade keras-fame to read it.")
            columns = [Column(c["name"], c["kind"], c["categories"]) for c in saved["columns"]]
            classes, missing = saved["classes"], saved["missing"]
        except (FileNotFoundError, NotADirectoryError) as error:
            raise ValueError(
                f"{folder} has no {_DESCRIPTION}. Pass the folder that `keras-fame train` wrote."
            ) from error
        except (json.JSONDecodeError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is damaged. Restore it, or train again.") from error
        try:
            model = keras.saving.load_model(path := folder / "model.keras", compile=False)
        except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{path} is missing or damaged. Restore it, or train again."
            ) from error
        return cls(model, columns, classes, missing, (), saved.get("decimal"), saved.get("dates"))

    def read(self, cells: pd.DataFrame, notation: Notation) -> pd.DataFrame:
        """Find and read the main columns, minding how the training table wrote its values."""
        notation = dataclasses.replace(
            notation,
            dates=notation.dates or self.dates,
            missing=(*self.missing, *notation.missing),
            doubt_points=notation.doubt_points or self.decimal == ",",
        )
        return select(cells, self.columns, notation)

    def save(self, folder: Path, table: pd.DataFrame) -> None:
        """Write the model in every format, verifying each on rows of the training table."""
        inputs = input_names(self.columns)
        columns = [
            {**dataclasses.asdict(column), "input": name}
            for column, name in zip(self.columns, inputs, strict=True)
        ]
        description = {"columns": columns, "missing": list(self.missing)}
        rows = table.iloc[:: max(1, len(table) // _SAMPLE_ROWS)]
        matrix = to_matrix(rows, self.columns)
        named = {
            name: rows[column.name].to_numpy(object, na_value="")
            if column.kind == "category"
            else values
            for name, column, values in zip(inputs, self.columns, matrix.T, strict=True)
        }
        write_bundle(
            self.model,
            folder,
            sample=matrix,
            class_names=self.classes,
            metadata={**description, "selected_aux": list(self.selected_aux)},
            preprocessing=from_named_columns(self.columns, inputs),
            raw_sample=named,
        )
        saved = {"format_version": FORMAT_VERSION, **description, "classes": self.classes}
        saved |= {"decimal": self.decimal, "dates": self.dates}
        (folder / _DESCRIPTION).write_text(json.dumps(saved, indent=1) + "\n", "utf-8")

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """A column named "prediction", and for a classifier each label's probability."""
        warn_about_unseen(table, self.columns)
        outputs = predict_matrix(self.model, to_matrix(table, self.columns), self.columns)
        if self.classes is None:
            return pd.DataFrame({"prediction": outputs[:, 0]})
        result = pd.DataFrame(outputs, columns=[f"probability_{label}" for label in self.classes])
        labels = np.array([_inert(label) for label in self.classes], object)
        result.insert(0, "prediction", labels[outputs.argmax(axis=1)])
        return result


def _inert(label: str) -> str:
    """Put an apostrophe before what a spreadsheet would run. Labels like "-1" and "+" are safe."""
    return "'" + label if re.match(r"[=@].|[-+].*[(|!]", label, re.DOTALL) else label


def _reading_codes(
    model: keras.Model, columns: Sequence[Column], codes: Sequence[float]
) -> keras.Model:
    """The model, taking these values of a numeric column as missing, as training did."""
    if not codes:
        return model
    numeric = np.array([column.kind == "number" for column in columns])
    values = inputs = keras.Input((len(columns),), name="features")
    for code in codes:
        values = ops.where(ops.logical_and(ops.equal(values, code), numeric), np.nan, values)
    outputs = keras.layers.Identity(name=model.layers[-1].name)(model(values))
    return keras.Model(inputs, outputs, name=model.name)
