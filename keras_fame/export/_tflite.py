"""TFLite files, in float or quantized."""

import collections
import os
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_fame._graph.layers import describe
from keras_fame._validation import check_choice, check_count, check_number
from keras_fame.export import _convert, _flatbuffer, _rows
from keras_fame.export._manifest import ExportResult, describe_export, write_with_manifest
from keras_fame.export._quantization_error import accepted_error, largest_differences
from keras_fame.export._rows import Rows
from keras_fame.export._serving import SIGNATURE, ClassNames, Serving, in_batches
from keras_fame.export._staging import file_path

_QUANTIZATIONS = ("dynamic", "float16", "int8")


def to_tflite(
    model: keras.Model,
    path: str | os.PathLike[str],
    quantization: str | None = None,
    calibration_data: Any = None,
    *,
    sample: Any = None,
    tolerance: float = 0.05,
    batch_size: int | None = None,
    class_names: ClassNames = None,
    preprocessing: keras.Layer | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> ExportResult:
    """Collapse a model and write it as a TFLite file of builtin operators.

    The file is run by LiteRT and compared with `model` before it replaces anything at `path`. Its
    manifest is written beside it, as `path` plus `.json`. Inputs and outputs keep their names and
    stay float32. So does what comes before the first weight layer and after the last, such as
    normalization, softmax, and a `Dense` layer whose name ends in `_float32`.

    Args:
        model: A built model, or a `PercolativeModel` that has finished percolating.
        path: The file to write.
        quantization: `None` for float32, `"float16"` or `"dynamic"` for weights of 16 or 8 bits,
            or `"int8"` for weights and activations of 8 bits.
        calibration_data: Typical inputs, which `"int8"` needs: an array, a dict of arrays by input
            name, or a dataset. The file predicts nothing beyond the range that they give. Between
            512 and 262,144 rows are used, more for a smaller model.
        sample: Inputs to verify on, in the same forms, of which up to 512 rows are used. By default
            `calibration_data`, and without that they are made up.
        tolerance: The largest mean error to accept from quantization, as a share of each output's
            spread: its mean absolute deviation over the rows.
        batch_size: A fixed batch size, which recurrent layers need. By default it is that of the
            model's input, and otherwise free.
        class_names: A name for each class, or a dict of them by output, for the manifest.
        preprocessing: A layer or model to run first. The file and the data then have its inputs.
        metadata: JSON values to record in the manifest.

    Raises:
        ValueError: If a layer has no builtin operator, or the error is too large. Nothing is
            written then.
    """
    path = file_path(path, "model.tflite")
    _check_options(quantization, calibration_data, tolerance, batch_size)
    serving = Serving(
        model,
        preprocessing,
        calibration_data if sample is None else sample,
        class_names,
        widen=("float16", "bfloat16", "float64"),
        argument="calibration_data" if sample is None and quantization else "sample",
        calibrates=sample is None and quantization == "int8",
        keep_convolutions=True,
    )
    manifest = describe_export(serving, metadata)
    serving.require_numbers("a TFLite file")
    batch_size = batch_size or serving.batch_size
    if serving.required_batch_size not in (None, batch_size):
        raise ValueError(
            f"{describe(model)} works only on batches of {serving.required_batch_size} rows. Leave "
            f"out `batch_size`. Received: {batch_size}"
        )
    specs = serving.sized_specs(batch_size)

    content = _convert.convert(serving, serving, specs)
    actual = _run(content, serving.rows, batch_size)
    error = serving.verified_error(actual, "TFLite file")
    if quantization == "int8" and "WHILE" in _flatbuffer.operators(content):
        raise ValueError(
            "The converter crashes when it calibrates a loop, such as a recurrent layer's. Choose "
            "dynamic or float16 quantization, or build the layer with `unroll=True`."
        )
    quantization_error = None
    if quantization:
        rows = serving.rows if quantization == "int8" else None
        if is_held_out := rows is not None and sample is not None:
            limit = _rows.calibration_limit(serving.parts[-1], serving.specs)
            rows = _rows.read_rows(calibration_data, serving.specs, "calibration_data", limit)
        content = _convert.quantize(serving, specs, quantization, rows)
        actual = _run(content, serving.rows, batch_size)
        error = serving.error(actual)
        quantization_error = accepted_error(
            actual, serving, content, quantization, tolerance, is_held_out
        )

    manifest |= {
        "signatures": {SIGNATURE: _signature(content)},
        "operators": dict(collections.Counter(_flatbuffer.operators(content))),
        "min_runtime_version": _flatbuffer.runtime_version(content),
        "quantization": quantization,
        "error": error,
        "quantization_error": quantization_error,
        "largest_difference": largest_differences(actual, serving),
    }
    manifest = write_with_manifest(path, content, manifest)
    return ExportResult(path, error, quantization_error, manifest)


def _check_options(
    quantization: str | None, calibration_data: Any, tolerance: float, batch_size: int | None
) -> None:
    if quantization is not None:
        check_choice("quantization", quantization, _QUANTIZATIONS)
    if quantization == "int8" and calibration_data is None:
        raise ValueError("int8 needs `calibration_data`: a few hundred typical inputs.")
    if tolerance != np.inf:
        check_number("tolerance", tolerance)
    if batch_size is not None:
        check_count("batch_size", batch_size)


def _run(content: bytes, rows: Rows, batch_size: int | None) -> Rows:
    try:
        runner = Interpreter(model_content=content).get_signature_runner()
        return in_batches(lambda batch: runner(**batch), rows, batch_size)
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"LiteRT cannot run the converted model, so it was discarded. A fixed `batch_size` may "
            f"help. The failure was: {error}"
        ) from error


def _signature(content: bytes) -> dict[str, Any]:
    runner = Interpreter(model_content=content).get_signature_runner()
    sides = {"inputs": runner.get_input_details(), "outputs": runner.get_output_details()}
    return {
        side: {
            name: {
                "dtype": np.dtype(tensor["dtype"]).name,
                "shape": [None if size < 0 else int(size) for size in tensor["shape_signature"]],
            }
            for name, tensor in tensors.items()
        }
        for side, tensors in sides.items()
    }
