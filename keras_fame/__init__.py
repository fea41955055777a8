"""Train a richer model than you serve."""

from keras_fame import layers, regularizers

__all__ = [
    "layers",
    "regularizers",
]
__version__ = "0.1.0"
