"""The penalties that selection descends."""

from keras_fame.regularizers._penalties import CorrelationPenalty, GatePenalty

__all__ = ["CorrelationPenalty", "GatePenalty"]
