"""What every layer that draws noise shares."""

from collections.abc import Collection
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fame import _noise
from keras_fame._types import Tensor
from keras_fame._validation import check_choice, check_number


class NoisyLayer(keras.layers.Layer):
    """A layer with a stream of mean-one noise that continues after saving and loading."""

    def __init__(
        self, noise_stddev: float, noise_distribution: str, seed: int | None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.noise_stddev = check_number("noise_stddev", noise_stddev)
        self.noise_distribution = check_choice(
            "noise_distribution", noise_distribution, _noise.DISTRIBUTIONS
        )
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def _apply_noise(
        self, x: Tensor, training: bool | None, shared_axes: Collection[int] = ()
    ) -> Tensor:
        if self.noise_stddev == 0 or not _noise.is_noisy(training):
            return x
        shape = [1 if axis in shared_axes else n for axis, n in enumerate(ops.shape(x))]
        r = _noise.mean_one_noise(
            shape,
            self.noise_stddev,
            self.noise_distribution,
            self.compute_dtype,
            self.seed_generator,
        )
        return ops.multiply(x, r)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        # Keras saves no seed state, so a resumed run would replay the noise it began with.
        store["draws"] = self.seed_generator.state.numpy()[1].astype("int64")

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(
            {key: store[key] for key in list(store.keys()) if key != "draws"}
        )
        state = self.seed_generator.state
        state.assign(np.array([state.numpy()[0], np.asarray(store["draws"])], state.dtype))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "noise_stddev": self.noise_stddev,
            "noise_distribution": self.noise_distribution,
            "seed": self.seed,
        }
