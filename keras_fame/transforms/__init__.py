"""Whole-model changes between stock layers and FaMe layers."""

from keras_fame.transforms._collapse import collapse
from keras_fame.transforms._factorize import factorize
from keras_fame.transforms._shrink.shrink import shrink

__all__ = ["collapse", "factorize", "shrink"]
