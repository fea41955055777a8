"""Saving where a stream of noise stands. Keras does not, so a resumed run would replay it."""

from typing import Any

import keras
import numpy as np

_KEYS = ("stream", "draws")


def save_stream(generator: keras.random.SeedGenerator, store: Any) -> None:
    for key, value in zip(_KEYS, generator.state.numpy(), strict=True):
        store[key] = value.astype("int64")


def load_stream(generator: keras.random.SeedGenerator, store: Any, seed: int | None) -> Any:
    """Restore what `store` holds of the stream, and return its other entries.

    A layer that was given a `seed` keeps to that stream.
    """
    keys, state = list(store.keys()), generator.state.numpy().copy()
    for index, key in enumerate(_KEYS):
        if key in keys and (key == "draws" or seed is None):
            state[index] = np.asarray(store[key])
    generator.state.assign(state)
    return {key: store[key] for key in keys if key not in _KEYS}
