import tracemalloc

import keras
import numpy as np
import pytest

from keras_fame.diagnostics import WeightNormLogger, monte_carlo_predict
from keras_fame.layers import FaMeDense, MultiplicativeNoise

X = np.random.default_rng(0).uniform(1, 2, (5, 3)).astype("float32")


def stack(*layers, width=3):
    return keras.Sequential([keras.Input((width,)), *layers])


def test_the_statistics_are_those_of_the_sampled_passes():
    def make():
        x = keras.Input((3,), name="x")
        noisy = MultiplicativeNoise(1.0, seed=4)(x)
        return keras.Model({"x": x}, {"p": keras.layers.Softmax()(noisy), "signed": noisy})

    found = monte_carlo_predict(make(), {"x": X}, samples=7)
    twin = make()
    passes = [twin({"x": X}, training=True) for _ in range(7)]
    p, signed = (
        np.array([keras.ops.convert_to_numpy(y[key]) for y in passes]) for key in ("p", "signed")
    )
    np.testing.assert_allclose(found.mean["signed"], signed.mean(axis=0), atol=1e-5)
    np.testing.assert_allclose(found.stddev["p"], p.std(axis=0), atol=1e-5)
    np.testing.assert_allclose(found.geometric_mean["p"], p.prod(axis=0) ** (1 / 7), atol=1e-5)
    np.testing.assert_array_equal(np.isnan(found.geometric_mean["signed"]), signed.min(axis=0) < 0)


def test_batches_keep_their_order_from_arrays_and_generators():
    model = stack(MultiplicativeNoise(1e-4))
    for x in (X, ((X[i : i + 2], None) for i in range(0, 5, 2))):
        np.testing.assert_allclose(monte_carlo_predict(model, x, 2, batch_size=2).mean, X, 1e-3)


@pytest.mark.parametrize("dropout", [False, True])
def test_dropout_is_sampled_only_when_asked_and_batch_normalization_never(dropout):
    norm = keras.layers.BatchNormalization(epsilon=0.0)
    model = stack(MultiplicativeNoise(0.1), stack(norm), keras.layers.Dropout(0.5))
    found = monte_carlo_predict(model, X, 300, dropout=dropout)
    assert np.mean(found.mean / X) == pytest.approx(1, abs=0.06)
    assert np.mean(found.stddev / X) == pytest.approx(1.01 if dropout else 0.1, rel=0.05)
    assert not norm.moving_mean.numpy().any()
    assert len(model.trainable_weights) == 2
    np.testing.assert_allclose(model.predict_on_batch(X), X, atol=1e-6)


def test_memory_does_not_grow_with_the_samples():
    model, x = stack(MultiplicativeNoise(), width=1000), np.ones((100, 1000), "float32")
    tracemalloc.start()
    monte_carlo_predict(model, x, 150)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * x.nbytes


@pytest.mark.parametrize(
    ("layer", "x", "samples", "message"),
    [
        (lambda: keras.layers.Dropout(0.5), X, 5, "no FaMe noise to sample"),
        (MultiplicativeNoise, X, 0, "`samples` must be"),
        (MultiplicativeNoise, X[:0], 5, "no rows"),
        (MultiplicativeNoise, [X, X[:2]], 5, "equal numbers of rows"),
    ],
)
def test_a_pointless_sampling_is_refused(layer, x, samples, message):
    with pytest.raises(ValueError, match=message):
        monte_carlo_predict(stack(layer()), x, samples)


def test_norms_are_logged_relative_to_the_start_of_the_first_fit():
    fame, dense = FaMeDense(4, name="a"), keras.layers.Dense(1, name="a")
    model = stack(fame, stack(dense, width=4))
    model.compile(keras.optimizers.SGD(0.05), "mse")

    def norms():
        u, v, _ = fame.get_weights()
        return np.array([np.linalg.norm(u @ v), np.linalg.norm(dense.kernel.numpy())])

    start, logger = norms(), WeightNormLogger()
    for _ in range(2):
        history = model.fit(X, X[:, 0], epochs=2, callbacks=[logger], verbose=0).history
    logged = [history["a_norm"][-1], history["a_norm_2"][-1]]
    np.testing.assert_allclose(logged, norms() / start, rtol=1e-5)
    assert not np.allclose(logged, 1, atol=1e-3)


def test_a_model_that_fit_builds_is_logged_too():
    model = keras.Sequential([FaMeDense(1, name="a")])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    history = model.fit(X, X[:, 0], callbacks=[WeightNormLogger()], verbose=0).history
    assert history["a_norm"] == [pytest.approx(1)]
