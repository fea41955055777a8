"""Writing trained estimators into the folder that `keras-fame train` leaves."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_fame.export.internal import write_bundle
from keras_fame.tabular._comparison.results import Comparison
from keras_fame.tabular._fitting import target_of
from keras_fame.tabular._merged import Part, merged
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
    comparisons: Sequence[Comparison],
    tables: Sequence[TrainingTable],
    folder: Path,
    onnx: bool = False,
) -> None:
    """Write, as one model, the estimator that a comparison chose for each target's table."""
    estimators, table = [comparison.estimator for comparison in comparisons], tables[0]
    own = [
        dataclasses.replace(target_of(comparison.estimator), promise=_promise(comparison, each))
        for comparison, each in zip(comparisons, tables, strict=True)
    ]
    parts = [Part(each.columns_, each.model_, each.checked_model_) for each in estimators]
    whole, targets = merged(parts, own, [str(each.target.name) for each in tables])
    spec = TableSpec(
        whole.columns,
        targets,
        table.notation,
        table.layout,
        table.roles,
        estimators[0].get_params(),
        fingerprint=_fingerprint(whole.checked_model),
        history=table.history,
        flags=table.flags,
        rows=len(table.main),
    )
    spec = dataclasses.replace(spec, reference=Reference.of(table.main, spec.given(), table.groups))
    selected = dict.fromkeys(name for x in estimators for name in x.aux_names_[x.selected_aux_])
    write_folder(whole.model, spec, table.main, folder, list(selected), onnx, whole.checked_model)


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
    classes = {target.output(): target.classes for target in spec.targets if target.classes}
    write_bundle(
        _reading_codes(model, spec.columns, codes),
        folder,
        sample=matrix,
        class_names=classes if len(spec.targets) > 1 else spec.targets[0].classes,
        metadata={**spec.metadata(), "selected_aux": list(selected_aux)},
        preprocessing=from_named_columns(spec.columns, spec.inputs),
        raw_sample=as_named_columns(matrix, spec.columns, spec.inputs),
        onnx=onnx,
        checked=checked,
    )
    spec.save(folder)


def _promise(comparison: Comparison, table: TrainingTable) -> Promise:
    classes = getattr(comparison.estimator, "classes_", [])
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
