"""Sampling the mean-one noise, and the switch that turns it on outside training."""

import collections
import contextlib
import contextvars
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
from keras import ops

from keras_fame._noise import _hash
from keras_fame._types import Tensor

_BACKEND = keras.backend.backend()
if _BACKEND == "tensorflow":
    from keras_fame._noise import _tensorflow

DISTRIBUTIONS = ("gaussian", "bernoulli")

_MIN_HASHED_ROW = 256
"""Shorter rows use the backend's generator, since compiling the hash would not pay for itself."""

_forced: contextvars.ContextVar[bool | None] = contextvars.ContextVar("noise", default=None)
_shared: contextvars.ContextVar[tuple[dict[Any, Tensor], collections.Counter[Any]] | None] = (
    contextvars.ContextVar("shared_noise", default=None)
)


@contextlib.contextmanager
def force_noise(on: bool) -> Iterator[None]:
    """Turn the noise of this package's layers on or off, whatever `training` says.

    Other layers still follow `training`. The switch is read when a layer is called or traced, so
    enter it inside a compiled function, not around one.
    """
    token = _forced.set(on)
    try:
        yield
    finally:
        _forced.reset(token)


@contextlib.contextmanager
def share_noise(draws: dict[Any, Tensor]) -> Iterator[None]:
    """Keep this pass's noise in `draws`, or take it from there if an earlier pass has left it.

    This spares a second pass from computing the same noise again, when the first has not advanced
    the generators. It needs the TensorFlow backend.
    """
    token = _shared.set((draws, collections.Counter()))
    try:
        yield
    finally:
        _shared.reset(token)


def is_noisy(training: bool | None) -> bool:
    """Return whether a layer called with this `training` argument draws noise."""
    forced = _forced.get()
    return bool(training) if forced is None else forced


def uniform(shape: Sequence[Tensor], generator: keras.random.SeedGenerator) -> Tensor:
    """Return float32 samples of U[0, 1) that differ between `tf.distribute` replicas."""
    if _BACKEND == "tensorflow":
        return _tensorflow.uniform(shape, generator)
    return keras.random.uniform(shape, dtype="float32", seed=_next_seed(generator))


def normal(shape: Sequence[Tensor], generator: keras.random.SeedGenerator) -> Tensor:
    """Return float32 samples of N(0, 1) that differ between `tf.distribute` replicas."""
    if _BACKEND == "tensorflow":
        return _tensorflow.normal(shape, generator)
    return keras.random.normal(shape, dtype="float32", seed=_next_seed(generator))


def _next_seed(generator: keras.random.SeedGenerator) -> keras.random.SeedGenerator | int:
    if _BACKEND != "torch":
        return generator
    # Keras seeds PyTorch with the seed plus the count of draws, so seed 1 would replay seed 0.
    seed, draws = generator.next().tolist()
    return (seed * 1_640_531_527 + draws) % 2**32


def mean_one_noise(
    shape: Sequence[Tensor],
    stddev: Tensor,
    distribution: str,
    dtype: str,
    generator: keras.random.SeedGenerator,
) -> Tensor:
    """Return the paper's `r`: independent samples with mean 1 and standard deviation `stddev`."""
    if (shared := _shared.get()) is None:
        return _draw(shape, stddev, distribution, dtype, generator)
    (draws, uses), source = shared, (id(generator), _tensorflow.current_graph())
    uses[source] += 1
    key = (*source, uses[source])
    if key in draws:
        generator.next()
    else:
        draws[key] = _draw(shape, stddev, distribution, dtype, generator)
    return draws[key]


def _draw(
    shape: Sequence[Tensor],
    stddev: Tensor,
    distribution: str,
    dtype: str,
    generator: keras.random.SeedGenerator,
) -> Tensor:
    gaussian = distribution == "gaussian"
    row = shape[1:]
    # A row of unknown size could need a new compilation for every batch.
    is_long = all(isinstance(n, int) for n in row) and math.prod(row) >= _MIN_HASHED_ROW
    if is_long and _BACKEND == "jax":
        flat = _hashed_noise(math.prod(shape), generator.next(), stddev, gaussian, dtype)
        return ops.reshape(flat, shape)
    if is_long and _BACKEND == "tensorflow" and _tensorflow.runs_on_cpu():
        size, seed = shape[0] * math.prod(row), _tensorflow.next_seed(generator)
        flat = _tensorflow.compiled(_hashed_noise)(
            ops.convert_to_tensor(size), seed, stddev, gaussian, dtype
        )
        return ops.reshape(flat, shape)
    sample = normal if gaussian else uniform
    return _to_mean_one(sample(shape, generator), stddev, gaussian, dtype)


def _hashed_noise(size: Tensor, seed: Tensor, stddev: Tensor, gaussian: bool, dtype: str) -> Tensor:
    sample = _hash.normal if gaussian else _hash.uniform
    return _to_mean_one(sample(size, seed), stddev, gaussian, dtype)


def _to_mean_one(samples: Tensor, stddev: Tensor, gaussian: bool, dtype: str) -> Tensor:
    if gaussian:
        return ops.cast(1 + stddev * samples, dtype)
    keep = 1 / (1 + stddev**2)
    return ops.cast(ops.cast(samples < keep, "float32") * (1 / keep), dtype)
