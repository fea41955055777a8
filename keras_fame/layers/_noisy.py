"""What every layer that draws noise shares."""

from collections.abc import Collection
from typing import Any

import keras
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
        self._stddev = check_number("noise_stddev", noise_stddev)
        self._level = _noise.level_variable(self._stddev)
        self._level_is_fixed = False
        self.noise_distribution = check_choice(
            "noise_distribution", noise_distribution, _noise.DISTRIBUTIONS
        )
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    @property
    def noise_stddev(self) -> float:
        """The noise's standard deviation. On TensorFlow a callback may change it, unless from 0."""
        return self._stddev

    @noise_stddev.setter
    def noise_stddev(self, value: float) -> None:
        value = check_number("noise_stddev", value)
        if self._level_is_fixed and value != self._stddev:
            remedy = "Create the layer with the level you want"
            if self._level is not None:
                remedy = "To raise the noise during training, start from 1e-6 in place of 0"
            raise ValueError(
                f"Layer '{self.name}' was compiled into a training step with `noise_stddev="
                f"{self._stddev}`, and that step would ignore a change. {remedy}."
            )
        self._stddev = value
        if self._level is not None:
            self._level.assign(value)

    def _apply_noise(
        self, x: Tensor, training: bool | None, shared_axes: Collection[int] = ()
    ) -> Tensor:
        if not _noise.is_noisy(training):
            return x
        if (self._level is None or self._stddev == 0) and _noise.is_traced(x):
            self._level_is_fixed = True
        if self._stddev == 0:
            return x
        shape = [1 if axis in shared_axes else n for axis, n in enumerate(ops.shape(x))]
        r = _noise.mean_one_noise(
            shape,
            self._stddev if self._level is None else self._level.read_value(),
            self.noise_distribution,
            self.compute_dtype,
            self.seed_generator,
        )
        return ops.multiply(x, r)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        _noise.save_stream(self.seed_generator, store)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(_noise.load_stream(self.seed_generator, store, self.seed))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "noise_stddev": self.noise_stddev,
            "noise_distribution": self.noise_distribution,
            "seed": self.seed,
        }
