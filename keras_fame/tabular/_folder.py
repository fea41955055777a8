"""Writing a trained estimator into the folder that `keras-fame train` leaves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_fame.export.internal import write_bundle
from keras_fame.tabular._estimators import FaMeEstimator
from keras_fame.tabular._named_inputs import from_named_columns
from keras_fame_runtime.internal import Column, TableSpec, TrainingTable, numeric_codes

_SAMPLE_ROWS = 256


def publish(
    estimator: FaMeEstimator,
    table: TrainingTable,
    folder: Path,
    parameters: Mapping[str, Any],
    onnx: bool = False,
) -> None:
    """Write an estimator that was trained on this table with these parameters."""
    classes = [str(label) for label in getattr(estimator, "classes_", [])] or None
    spec = TableSpec(
        estimator.columns_, classes, table.notation, table.layout, table.roles, parameters
    )
    selected = estimator.aux_names_[estimator.selected_aux_].tolist()
    write_folder(estimator.model_, spec, table.main, folder, selected, onnx)


def write_folder(
    model: keras.Model,
    spec: TableSpec,
    main: pd.DataFrame,
    folder: Path,
    selected_aux: Sequence[str] = (),
    onnx: bool = False,
) -> None:
    """Write the model in every format, verifying each on rows of the main columns."""
    rows = main.iloc[:: max(1, len(main) // _SAMPLE_ROWS)]
    matrix = spec.matrix(rows)
    named = {
        name: rows[column.name].to_numpy(object, na_value="")
        if column.kind == "category"
        else values
        for name, column, values in zip(spec.inputs, spec.columns, matrix.T, strict=True)
    }
    write_bundle(
        _reading_codes(model, spec.columns, numeric_codes(spec.notation.missing)),
        folder,
        sample=matrix,
        class_names=list(spec.classes) if spec.classes else None,
        metadata={**spec.metadata(), "selected_aux": list(selected_aux)},
        preprocessing=from_named_columns(spec.columns, spec.inputs),
        raw_sample=named,
        onnx=onnx,
    )
    spec.save(folder)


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
