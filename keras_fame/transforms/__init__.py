"""Whole-model changes between stock layers and FaMe layers."""

from keras_fame.transforms._collapse import collapse
from keras_fame.transforms._factorize import factorize

__all__ = ["collapse", "factorize"]
