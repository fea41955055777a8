"""The formats, and the files that the commands write for one model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from keras_fame.export._keras_file import to_keras
from keras_fame.export._manifest import ExportResult
from keras_fame.export._onnx import to_onnx
from keras_fame.export._saved_model import to_saved_model
from keras_fame.export._serving import ClassNames
from keras_fame.export._tflite import to_tflite


@dataclass(frozen=True)
class Format:
    """A way to ship a model.

    Attributes:
        name: Its file or folder in a command's output.
        write: Its verified writer. Each takes a model, a path and the keywords `sample`,
            `class_names`, `preprocessing` and `metadata`, besides options of its own.
    """

    name: str
    write: Callable[..., ExportResult]


FORMATS = {
    "saved_model": Format("saved_model", to_saved_model),
    "tflite": Format("model.tflite", to_tflite),
    "onnx": Format("model.onnx", to_onnx),
}


def write_formats(
    model: keras.Model, folder: Path, options: Mapping[str, Mapping[str, Any]], **shared: Any
) -> dict[str, ExportResult]:
    """Write each format that `options` names, with its own arguments over the shared ones."""
    return {
        key: FORMATS[key].write(model, folder / FORMATS[key].name, **{**shared, **own})
        for key, own in options.items()
    }


def write_bundle(
    model: keras.Model,
    folder: Path,
    *,
    sample: Any = None,
    class_names: ClassNames = None,
    metadata: Mapping[str, Any] | None = None,
    preprocessing: keras.Layer | None = None,
    raw_sample: Any = None,
    onnx: bool = False,
) -> None:
    """Write model.keras, saved_model/1, model.tflite and, if asked, model.onnx.

    `preprocessing` goes into the SavedModel alone, which is then verified on `raw_sample`.
    """
    raw = {} if preprocessing is None else {"preprocessing": preprocessing, "sample": raw_sample}
    options: dict[str, dict[str, Any]] = {"saved_model": raw, "tflite": {}}
    options |= {"onnx": {}} if onnx else {}
    write_formats(model, folder, options, sample=sample, class_names=class_names, metadata=metadata)
    to_keras(model, folder / "model.keras")
