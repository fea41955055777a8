"""The noise that layers and gates draw."""

from keras_fame._noise._level import is_traced, level_variable
from keras_fame._noise._sampling import (
    DISTRIBUTIONS,
    force_noise,
    is_noisy,
    mean_one_noise,
    share_noise,
    uniform,
)
from keras_fame._noise._streams import load_stream, save_stream

__all__ = [
    "DISTRIBUTIONS",
    "force_noise",
    "is_noisy",
    "is_traced",
    "level_variable",
    "load_stream",
    "mean_one_noise",
    "save_stream",
    "share_noise",
    "uniform",
]
