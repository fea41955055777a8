"""The noise that layers and gates draw."""

from keras_fame._noise._sampling import (
    DISTRIBUTIONS,
    force_noise,
    is_noisy,
    mean_one_noise,
    share_noise,
    uniform,
)

__all__ = ["DISTRIBUTIONS", "force_noise", "is_noisy", "mean_one_noise", "share_noise", "uniform"]
