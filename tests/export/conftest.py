import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_fame
from keras_fame.layers import FaMeConv2D, FaMeDense, MultiplicativeNoise


@pytest.fixture(scope="package")
def rows():
    return np.random.default_rng(0).normal(size=(100, 6)).astype("float32")


@pytest.fixture(scope="package")
def classifier():
    keras.utils.set_random_seed(0)
    stack = [MultiplicativeNoise(), FaMeDense(200, "relu"), FaMeDense(3, "softmax", name="scores")]
    return keras.Sequential([keras.Input((6,), name="Readings"), *stack])


@pytest.fixture(scope="package")
def two_by_two():
    """Two inputs and two outputs, in an order that is not alphabetical."""
    keras.utils.set_random_seed(0)
    wide, narrow = keras.Input((6,), name="wide"), keras.Input((6,), name="narrow")
    hidden = FaMeDense(8, "relu")(wide) + FaMeDense(8)(narrow)
    outputs = [FaMeDense(1, name="size")(hidden), FaMeDense(1, "sigmoid", name="alarm")(hidden)]
    return keras.Model([wide, narrow], outputs)


@pytest.fixture(scope="package")
def percolated(rows):
    main = keras.Sequential([keras.Input((6,), name="sensors"), FaMeDense(8, "relu")])
    head = keras.layers.Dense(1, name="load")
    model = keras_fame.PercolativeModel(main, head, selection=None, seed=0, adversarial_step=0)
    model.compile("sgd", "mse", run_eagerly=True)
    aux = {"lab": rows[:, :1], "audit": rows[:, 1:3]}
    model.fit({"main": rows, "aux": aux}, rows[:, 0], batch_size=100, epochs=8, verbose=0)
    return model


@pytest.fixture(scope="package")
def convolutions():
    """The kinds that Keras compiles with XLA on a CPU."""
    keras.utils.set_random_seed(0)
    try:
        keras.layers.Conv2D(2, 2, data_format="channels_first")(np.ones((2, 3, 3, 3)))
        order = "channels_first"
    except tf.errors.OpError:  # Without oneDNN, Keras 3.13 cannot run it on a CPU.
        order = "channels_last"
    stack = [
        # Keras 3.13 adds the bias along the width if there are as many filters.
        FaMeConv2D(8, 2, data_format=order, bias_initializer="random_normal"),
        keras.layers.Conv2D(8, 2, groups=4, padding="same", activation="tanh"),
        keras.layers.Reshape((-1, 8)),
        keras.layers.Conv1D(4, 2, groups=2, padding="causal", dilation_rate=2),
    ]
    return keras.Sequential([keras.Input((4, 5, 5)), *stack])
