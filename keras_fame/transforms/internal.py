"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.transforms._factorize import SHALLOW_NOISE

__all__ = ["SHALLOW_NOISE"]
