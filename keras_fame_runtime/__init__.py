"""Reading tables and predicting from a trained folder, without Keras or TensorFlow."""

from keras_fame_runtime._messages import TableWarning
from keras_fame_runtime._predictor import Predictor
from keras_fame_runtime._schema import Column

__all__ = ["Column", "Predictor", "TableWarning"]
