"""The collapsed model as a SavedModel, TFLite, C source or ONNX, verified against its source."""

import keras

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"Export needs the TensorFlow backend, but Keras runs on {keras.backend.backend()}. Save "
        "the model as a .keras file and run `keras-fame export` on it, or set "
        "KERAS_BACKEND=tensorflow."
    )

from keras_fame.export._manifest import ExportResult
from keras_fame.export._micro import to_micro
from keras_fame.export._onnx import to_onnx
from keras_fame.export._saved_model import to_saved_model
from keras_fame.export._tflite import to_tflite

__all__ = ["ExportResult", "to_micro", "to_onnx", "to_saved_model", "to_tflite"]
