"""Many small networks trained at once on one accelerator, for `benchmarks.tuning`.

Keras layers hold their noise levels as Python numbers, so one compiled program cannot train
several settings. This module states the same training step in JAX with every setting as an array.
tests/tuning/test_benchmark.py checks it against the Keras layers and optimizer.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import keras
import numpy as np

Settings = Mapping[str, jax.Array]


class Layer(NamedTuple):
    kernels: tuple[jax.Array, ...]
    """A `Dense` layer's kernel, or a FaMe layer's two factors."""
    bias: jax.Array


Network = list[Layer]


def read_weights(model: keras.Model, factors: int) -> Network:
    """Return a model's weights. Hidden layers are padded with zero factors, which never train."""
    network = []
    for layer in filter(lambda layer: layer.weights, model.layers):
        *kernels, bias = layer.get_weights()
        if len(kernels) == 2 and layer is not model.layers[-1]:
            spare = (0, factors - layer.factors)
            kernels = [np.pad(kernels[0], [(0, 0), spare]), np.pad(kernels[1], [spare, (0, 0)])]
        network.append(Layer(tuple(kernels), bias))
    return jax.tree.map(jnp.asarray, network)


def _mean_one_noise(key: jax.Array, shape: tuple[int, ...], settings: Settings) -> jax.Array:
    normal, stddev = jax.random.normal(key, shape), settings["noise_stddev"]
    keep = 1 / (1 + stddev**2)
    kept = normal < jax.scipy.special.ndtri(keep)
    return jnp.where(settings["bernoulli"], kept / keep, 1 + stddev * normal)


def logits(network: Network, x: jax.Array, settings: Settings, key: jax.Array | None) -> jax.Array:
    """Run the network: in training with a `key`, and free of noise without one."""

    def noisy(h: jax.Array, index: int) -> jax.Array:
        if key is None:
            return h
        return h * _mean_one_noise(jax.random.fold_in(key, index), h.shape, settings)

    if key is not None:
        multiplied, added = jax.random.normal(jax.random.fold_in(key, len(network)), (2, *x.shape))
        x = x * (1 + settings["input_noise"] * multiplied)
        x = x + settings["additive_input_noise"] * added
    for index, (kernels, bias) in enumerate(network):
        is_fame = len(kernels) == 2
        x = (noisy(x @ kernels[0], index) if is_fame else x) @ kernels[-1] + bias
        if index < len(network) - 1:
            x = jax.nn.relu(x) if is_fame else noisy(jax.nn.relu(x), index)
    return x


def _log_loss(scores: jax.Array, y: jax.Array) -> jax.Array:
    return -jnp.mean(jnp.sum(jax.nn.log_softmax(scores) * jax.nn.one_hot(y, scores.shape[1]), 1))


def _move_uphill(x: jax.Array, gradient: jax.Array, step: jax.Array) -> jax.Array:
    gradient = gradient / jnp.max(jnp.abs(gradient), 1, keepdims=True)
    direction = gradient / jnp.sqrt(jnp.mean(gradient**2, 1, keepdims=True))
    return x + step * jnp.nan_to_num(direction)


def _limit_norms(network: Network, max_norm: jax.Array) -> Network:
    def limit(kernel: jax.Array) -> jax.Array:
        scale = max_norm / jnp.maximum(jnp.linalg.norm(kernel, axis=0), max_norm)
        return kernel * jnp.where(max_norm > 0, scale, 1)

    return [
        layer
        if layer is network[-1] and len(layer.kernels) == 1
        else Layer(tuple(map(limit, layer.kernels)), layer.bias)
        for layer in network
    ]


def start(networks: list[Network]) -> tuple:
    """Return the state of as many runs: their weights and Adam's two moments."""
    weights = jax.tree.map(lambda *leaves: jnp.stack(leaves), *networks)
    return weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2))


@functools.partial(jax.jit, static_argnums=(6, 7), donate_argnums=0)
@functools.partial(jax.vmap, in_axes=(0, 0, 0, None, None, None, None, None))
def train(
    state: tuple,
    settings: Settings,
    batches: jax.Array,
    x: jax.Array,
    y: jax.Array,
    first_step: int,
    total_steps: int,
    adversarial: bool,
) -> tuple:
    """Take one step of Adam, with or without cosine decay, for each batch of row numbers.

    All runs scale the same standard normal draws, which would otherwise cost more than the step.
    """

    def step(state: tuple, batch: tuple[jax.Array, jax.Array]) -> tuple[tuple, None]:
        (network, mean, square), (rows, count) = state, batch
        key = jax.random.key(count)

        def loss(network: Network, inputs: jax.Array, key: jax.Array = key) -> jax.Array:
            return _log_loss(logits(network, inputs, settings, key), y[rows])

        inputs = x[rows]
        if adversarial:
            gradient = jax.grad(loss, 1)(network, inputs, jax.random.key(total_steps + count))
            inputs = _move_uphill(inputs, gradient, settings["adversarial_step"])
        gradients = jax.grad(loss)(network, inputs)

        cosine = (1 + jnp.cos(jnp.pi * count / total_steps)) / 2
        rate = settings["learning_rate"] * jnp.where(settings["decay"], cosine, 1)
        count += 1
        rate *= jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, mean, gradients)
        square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g**2, square, gradients)
        network = jax.tree.map(
            lambda w, m, v: w - rate * m / (jnp.sqrt(v) + 1e-7), network, mean, square
        )
        return (_limit_norms(network, settings["max_norm"]), mean, square), None

    return jax.lax.scan(step, state, (batches, first_step + jnp.arange(len(batches))))[0]


@jax.jit
@functools.partial(jax.vmap, in_axes=(0, 0, None, None))
def evaluate(network: Network, rows: jax.Array, x: jax.Array, y: jax.Array) -> jax.Array:
    """Return each run's error in % and its log loss."""
    scores = logits(network, x[rows], {}, None)
    return jnp.stack([100 * jnp.mean(scores.argmax(1) != y[rows]), _log_loss(scores, y[rows])])
