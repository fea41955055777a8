"""Penalties, and the noise that the layers sample."""

from keras_fame.regularizers._penalties import CorrelationPenalty, GatePenalty

__all__ = ["CorrelationPenalty", "GatePenalty"]
