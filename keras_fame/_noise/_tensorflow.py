"""Per-replica seeds and XLA fast paths. Imported on the TensorFlow backend only."""

import functools
from collections.abc import Callable, Sequence

import keras
import tensorflow as tf

from keras_fame._types import Tensor


def next_seed(generator: keras.random.SeedGenerator) -> Tensor:
    """Advance `generator` and return a seed for stateless ops that no other replica shares."""
    seed = generator.next()
    replica = tf.distribute.get_replica_context()
    if replica is not None and replica.num_replicas_in_sync > 1:
        # Far from the small seeds that people give to neighbouring layers.
        seed += tf.cast(replica.replica_id_in_sync_group, seed.dtype) * [1_327_217_885, 0]
    return tf.cast(seed % tf.int32.max, tf.int32)  # XLA takes 32-bit seeds only.


def uniform(shape: Sequence[Tensor], generator: keras.random.SeedGenerator) -> Tensor:
    return tf.random.stateless_uniform(shape, next_seed(generator))


def normal(shape: Sequence[Tensor], generator: keras.random.SeedGenerator) -> Tensor:
    return tf.random.stateless_normal(shape, next_seed(generator))


def current_graph() -> tf.Graph:
    """Return the graph being traced. A tensor from a loop's body is of no use in any other."""
    return tf.compat.v1.get_default_graph()


def runs_on_cpu() -> bool:
    """Return whether the fast paths apply. Accelerators need none, and some have no XLA."""
    return all(device.device_type == "CPU" for device in tf.config.get_visible_devices())


@functools.cache
def compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Return `function` under XLA, with one cache of compilations for the whole process."""
    return tf.function(function, jit_compile=True, autograph=False)
