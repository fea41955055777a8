"""Where the estimators that release 0.1 pickled look for their columns' class."""

from keras_fame_runtime.internal import Column

__all__ = ["Column"]
