"""Writing a trained estimator into the folder that `keras-fame train` leaves."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_fame.export.internal import write_bundle
from keras_fame.tabular._comparison.compare import Comparison
from keras_fame.tabular._estimators import calibration_of
from keras_fame.tabular._named_inputs import as_named_columns, from_named_columns
from keras_fame.tabular._trial_rows import checked_for_export
from keras_fame_runtime.internal import (
    LOG_LOSS,
    Column,
    Promise,
    Reference,
    TableSpec,
    TrainingTable,
    are_wild,
    numeric_codes,
)

_SAMPLE_ROWS = 256


def publish(
    comparison: Comparison,
    table: TrainingTable,
    folder: Path,
    parameters: Mapping[str, Any],
    onnx: bool = False,
) -> None:
    """Write the estimator that a comparison on this table chose, with these parameters."""
    estimator = comparison.estimator
    classes = getattr(estimator, "classes_", [])
    spec = TableSpec(
        estimator.columns_,
        [str(label) for label in classes] or None,
        table.notation,
        table.layout,
        table.roles,
        parameters,
        fingerprint=_fingerprint(estimator.checked_model_),
        calibration=calibration_of(estimator),
        promise=_promise(comparison, table, classes),
        reference=Reference.of(table.main, estimator.columns_, table.groups),
    )
    selected = estimator.aux_names_[estimator.selected_aux_].tolist()
    write_folder(
        estimator.model_, spec, table.main, folder, selected, onnx, estimator.checked_model_
    )


def write_folder(
    model: keras.Model,
    spec: TableSpec,
    main: pd.DataFrame,
    folder: Path,
    selected_aux: Sequence[str] = (),
    onnx: bool = False,
    checked_model: keras.Model | None = None,
) -> None:
    """Write the models in every format, verifying each on rows of the main columns."""
    matrix = spec.matrix(main.iloc[:: max(1, len(main) // _SAMPLE_ROWS)])
    codes, checked = numeric_codes(spec.notation.missing), None
    if checked_model is not None:
        checked_model = _reading_codes(checked_model, spec.columns, codes)
        checked = checked_for_export(checked_model, spec, matrix)
    write_bundle(
        _reading_codes(model, spec.columns, codes),
        folder,
        sample=matrix,
        class_names=list(spec.classes) if spec.classes else None,
        metadata={**spec.metadata(), "selected_aux": list(selected_aux)},
        preprocessing=from_named_columns(spec.columns, spec.inputs),
        raw_sample=as_named_columns(matrix, spec.columns, spec.inputs),
        onnx=onnx,
        checked=checked,
    )
    spec.save(folder)


def _promise(comparison: Comparison, table: TrainingTable, classes: Sequence[Any]) -> Promise:
    weights = np.ones(len(table.main)) if table.weights is None else table.weights.to_numpy(float)
    scored = table.target.notna().to_numpy() & (weights > 0)
    if not table.classify:
        scored &= ~are_wild(table.target.to_numpy(float))
    targets = table.target.to_numpy()[scored]
    truth = [targets == label for label in classes] or [targets.astype(float)]
    guess = [float(np.average(each, weights=weights[scored])) for each in truth]

    def errors(name: str) -> dict[str, float]:
        scores = comparison.scores.loc[name]
        judged = {LOG_LOSS: float(scores["log_loss"])} if table.classify else {}
        return judged | {comparison.metric: float(scores["error"])}

    rows = max(int(scored[comparison.held_out].sum()), 1)
    return Promise(rows, errors(comparison.best), guess, errors("guess"))


def _fingerprint(model: keras.Model) -> str:
    return hashlib.sha256(b"".join(w.tobytes() for w in model.get_weights())).hexdigest()[:16]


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
    outputs = model(values)
    if not isinstance(outputs, dict):
        outputs = keras.layers.Identity(name=model.layers[-1].name)(outputs)
    return keras.Model(inputs, outputs, name=model.name)
