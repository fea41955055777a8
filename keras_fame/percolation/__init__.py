"""Training with auxiliary inputs that inference will not have."""

import keras

if keras.backend.backend() != "tensorflow":
    raise ImportError(
        "`PercolativeModel` needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow before "
        f"importing Keras. Received: backend={keras.backend.backend()!r}"
    )

from keras_fame.percolation._model import PercolativeModel as PercolativeModel
from keras_fame.percolation._paper import PaperModel
from keras_fame.percolation._selection import NaturalGradient, SimpleGradient

__all__ = ["NaturalGradient", "PaperModel", "SimpleGradient"]
