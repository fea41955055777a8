"""The files that the commands write for one model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from keras_fame.export._saved_model import to_saved_model
from keras_fame.export._serving import ClassNames
from keras_fame.export._tflite import to_tflite
from keras_fame.transforms import collapse


def write_bundle(
    model: keras.Model,
    folder: Path,
    *,
    sample: Any = None,
    class_names: ClassNames = None,
    metadata: Mapping[str, Any] | None = None,
    preprocessing: keras.Layer | None = None,
    raw_sample: Any = None,
) -> None:
    """Write model.keras, saved_model/1 and model.tflite.

    `preprocessing` goes into the SavedModel alone, which is then verified on `raw_sample`.
    """
    to_saved_model(
        model,
        folder / "saved_model",
        sample=sample if preprocessing is None else raw_sample,
        class_names=class_names,
        preprocessing=preprocessing,
        metadata=metadata,
    )
    to_tflite(
        model, folder / "model.tflite", sample=sample, class_names=class_names, metadata=metadata
    )
    collapse(model).save(folder / "model.keras")
