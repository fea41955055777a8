import contextlib

import keras
import numpy as np
import pytest

from keras_fame.optimizers import NesterovSGD

BACKEND = keras.backend.backend()
X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")
Y = X[:, :1] * 2


def linear_model(**compile_arguments):
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((3,)), dense])
    decay = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5, staircase=True)
    model.compile(NesterovSGD(decay, 0.5, 0.9, ramp_steps=4), "mse", **compile_arguments)
    return model


def train(model, updates):
    x, y = np.tile(X, (updates, 1)), np.tile(Y, (updates, 1))
    model.fit(x, y, batch_size=8, shuffle=False, verbose=0)
    return model.get_weights()[0]


def six_updates_in_numpy():
    w, velocity = np.ones((3, 1)), 0
    for step, momentum in enumerate([0.5, 0.6, 0.7, 0.8, 0.9, 0.9]):
        descent = 0.1 * 0.5 ** (step // 2) * 2 * X.T @ (X @ w - Y) / 8
        velocity = momentum * velocity - descent
        w = w + momentum * velocity - descent
    return w


@pytest.mark.parametrize("how", ["plain", "fused", "mirrored"])
def test_the_momentum_ramps_in_every_update(how, request):
    if (how, BACKEND) in [("fused", "torch"), ("mirrored", "torch"), ("mirrored", "jax")]:
        pytest.skip("this backend does not offer it")
    scope = contextlib.nullcontext()
    if how == "mirrored":
        scope = request.getfixturevalue("strategy").scope()
    with scope:
        fused = {"steps_per_execution": 3, "jit_compile": True} if how == "fused" else {}
        model = linear_model(**fused)
    np.testing.assert_allclose(train(model, 6), six_updates_in_numpy(), atol=1e-5)


def test_a_reloaded_model_continues_the_ramp(tmp_path):
    model = linear_model()
    train(model, 3)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert float(loaded.optimizer.momentum) == pytest.approx(0.8)
    np.testing.assert_allclose(train(loaded, 3), six_updates_in_numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("argument", "value"), [("initial_momentum", -0.1), ("final_momentum", 1), ("ramp_steps", 0)]
)
def test_bad_arguments_are_refused(argument, value):
    with pytest.raises(ValueError, match=f"`{argument}` must be"):
        NesterovSGD(**{argument: value})
