"""Hyperparameter search with Keras Tuner."""

from keras_fame.tuning._hypermodels import FaMeHyperModel, PercolativeHyperModel
from keras_fame.tuning._protocol import TuningResult, tune

__all__ = ["FaMeHyperModel", "PercolativeHyperModel", "TuningResult", "tune"]
