"""The benchmark's batched trainer does what the Keras layers and optimizer do."""

import importlib

import keras
import numpy as np
import pytest
from keras.layers import Dense, Dropout, GaussianDropout, GaussianNoise

import keras_fame
from keras_fame.layers import MultiplicativeNoise

jax = pytest.importorskip("jax")
batched = importlib.import_module("benchmarks.tuning.batched")

X = np.random.default_rng(0).normal(size=(24, 6)).astype("float32")
Y = np.arange(24) % 3
QUIET = {"noise_stddev": 0.0, "input_noise": 0.0, "additive_input_noise": 0.0, "bernoulli": False}


def network(before=(), after=()):
    return keras.Sequential([keras.Input((6,)), *before, Dense(8, "relu"), *after, Dense(3)])


@pytest.mark.slow
def test_without_noise_it_follows_fit_step_for_step():
    model = keras_fame.factorize(network(), noise_stddev=0, factors=0.5, max_norm=0.7)
    settings = QUIET | {"learning_rate": 0.05, "max_norm": 0.7, "adversarial_step": 0.2}
    settings["decay"] = True
    state = batched.train(
        batched.start([batched.read_weights(model, 8)]),
        {name: np.array([value]) for name, value in settings.items()},
        np.arange(24).reshape(1, 6, 4),
        X,
        Y,
        0,
        6,
        True,
    )

    wrapped = keras_fame.AdversarialModel(model, 0.2)
    wrapped.compile(
        keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(0.05, 6)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    wrapped.fit(X, Y, batch_size=4, shuffle=False, verbose=0)

    expected = keras.tree.flatten(batched.read_weights(model, 8))
    for ours, theirs in zip(keras.tree.flatten(state[0]), expected, strict=True):
        np.testing.assert_allclose(ours[0], theirs, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["fame", "dropout", "gaussian"])
def test_its_noise_spreads_the_outputs_as_the_layers_do(kind):
    hidden = {"fame": [], "dropout": [Dropout(0.8)], "gaussian": [GaussianDropout(0.8)]}[kind]
    model = network([MultiplicativeNoise(0.7), GaussianNoise(0.4)], hidden)
    if kind == "fame":
        model = keras_fame.factorize(model, noise_stddev=2.0, factors=1.0)
    settings = {"noise_stddev": 2.0, "input_noise": 0.7, "additive_input_noise": 0.4}
    settings["bernoulli"] = kind == "dropout"
    x = np.repeat(X[:1], 400_000, axis=0)

    ours = batched.logits(batched.read_weights(model, 8), x, settings, jax.random.key(0))

    quantiles = [np.quantile(y, [0.1, 0.5, 0.9], axis=0) for y in (ours, model(x, training=True))]
    np.testing.assert_allclose(*quantiles, atol=0.025 * np.std(ours))
