"""Whole comparisons, long enough to learn something."""

import keras
import numpy as np
import pytest

import keras_fame


def build():
    main = keras.layers.Dense(32, "silu")
    model = keras_fame.PercolativeModel(main, keras.layers.Dense(3, "softmax"))
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
    return model


@pytest.mark.slow
def test_auxiliary_noise_does_not_help():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 1000, 10))
    y = np.digitize(x[:, 0] + x[:, 1], (-0.6, 0.6))
    inputs = {"main": x, "aux": noise, "has_label": np.arange(1000) < 150}
    result = keras_fame.compare(build, inputs, y, epochs=12, steps_per_epoch=30, folds=2)

    assert result.aux_effect != "helped"
    assert result.verdict.startswith("The model beats a constant guess")
    assert result.scores["error"][["plain", "pseudo_labels"]].max() < 0.35
