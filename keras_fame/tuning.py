"""Hyperparameter search with Keras Tuner."""

from keras_fame._tuning.hypermodels import FaMeHyperModel, PercolativeHyperModel
from keras_fame._tuning.protocol import TuningResult, tune

__all__ = ["FaMeHyperModel", "PercolativeHyperModel", "TuningResult", "tune"]
