"""Layers that train a richer model than the one `keras_fame.collapse` leaves."""

from keras_fame.layers._aux_gate import AuxGate
from keras_fame.layers._contrast_normalization import ContrastNormalization
from keras_fame.layers._conv import FaMeConv1D, FaMeConv2D, FaMeConv3D
from keras_fame.layers._dense import FaMeDense
from keras_fame.layers._multiplicative_noise import MultiplicativeNoise
from keras_fame.layers._zca_whitening import ZCAWhitening

__all__ = [
    "AuxGate",
    "ContrastNormalization",
    "FaMeConv1D",
    "FaMeConv2D",
    "FaMeConv3D",
    "FaMeDense",
    "MultiplicativeNoise",
    "ZCAWhitening",
]
