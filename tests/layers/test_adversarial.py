import keras
import numpy as np
import pytest
from keras import ops

from keras_fame import AdversarialModel
from keras_fame.adversarial import move_uphill
from keras_fame.layers import FaMeDense, MultiplicativeNoise

pytestmark = pytest.mark.skipif(keras.backend.backend() == "torch", reason="needs TF or JAX")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(16, 3)).astype("float32")
Y = RANDOM.normal(size=(16, 1)).astype("float32")


def unit_rms(rows):
    return rows / np.sqrt(np.mean(rows**2, axis=1, keepdims=True))


@pytest.mark.parametrize("scale", [1.0, 1e-30, 1e30])
def test_rows_move_one_step_along_the_gradient_whatever_its_scale(scale):
    inputs = {"a": X, "b": Y[:, 0], "id": np.arange(16)}
    moved = move_uphill(
        lambda x: scale * (ops.sum(x["a"] ** 2) + ops.sum(x["b"] ** 2)), inputs, 0.1
    )
    before = np.column_stack([X, Y])
    after = np.column_stack([moved["a"], moved["b"]])
    np.testing.assert_allclose(after, before + 0.1 * unit_rms(before), atol=1e-6)
    assert moved["id"] is inputs["id"]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rows_without_a_usable_gradient_stay(dtype):
    slopes = np.array([[0.0], [np.inf], [np.nan], [-2.0]], dtype)
    moved = move_uphill(lambda x: ops.sum(x * slopes), np.ones((4, 2), dtype), 0.5)
    assert np.asarray(moved).dtype == dtype
    np.testing.assert_array_equal(moved, [[1, 1], [1, 1], [1, 1], [0.5, 0.5]])


def test_a_gradient_at_the_edge_of_underflow_keeps_compiled_training_finite():
    dense = keras.layers.Dense(1, use_bias=False)
    model = AdversarialModel(keras.Sequential([keras.Input((400,)), dense]), step=0.1)
    dense.set_weights([np.eye(400, 1)])
    model.compile(keras.optimizers.SGD(0.1), lambda y, y_pred: y_pred, jit_compile=True)
    slopes = np.geomspace(1e-38, 1e-33, 16, dtype="float32")
    model.fit(np.zeros((16, 400)), Y, sample_weight=slopes, batch_size=16, verbose=0)
    np.testing.assert_allclose(dense.kernel.numpy(), np.eye(400, 1), atol=1e-6)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_two_updates_match_numpy(jit_compile):
    dense = keras.layers.Dense(1, use_bias=False, kernel_regularizer=keras.regularizers.L2(0.1))
    model = AdversarialModel(keras.Sequential([keras.Input((3,)), dense]), step=0.3)
    model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit_compile)
    weight = np.linspace(0.5, 2, 16, dtype="float32")
    w = dense.kernel.numpy()
    for _ in range(2):
        moved = X + 0.3 * unit_rms((X @ w - Y) @ w.T)
        w = w - 0.1 * (2 * moved.T @ (weight[:, None] * (moved @ w - Y)) / 16 + 0.2 * w)
    model.fit(X, Y, sample_weight=weight, batch_size=16, epochs=2, verbose=0)
    np.testing.assert_allclose(dense.kernel.numpy(), w, atol=1e-5)
    clean_loss = np.mean((X @ w - Y) ** 2) + 0.1 * np.sum(w**2)
    assert model.evaluate(X, Y, verbose=0) == pytest.approx(clean_loss, rel=1e-4)


def test_the_extra_pass_leaves_batch_statistics_and_noise_streams_alone():
    norm, fame = keras.layers.BatchNormalization(momentum=0.5), FaMeDense(1)
    model = AdversarialModel(keras.Sequential([norm, fame]), step=1e-4)
    with pytest.raises(ValueError, match="not built"):
        model.serving_model()
    model.compile("sgd", "mse")
    model.fit(X + 8, Y, batch_size=16, verbose=0)
    np.testing.assert_allclose(norm.moving_mean.numpy(), (X + 8).mean(axis=0) / 2, atol=1e-3)
    assert fame.seed_generator.state.numpy()[1] == 1


@pytest.mark.parametrize(
    "noise", [lambda: keras.layers.Dropout(0.5), lambda: MultiplicativeNoise(1)]
)
def test_the_step_is_not_aimed_at_the_noise_that_training_draws(noise):
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = AdversarialModel(keras.Sequential([keras.Input((400,)), noise(), dense]), step=1)
    model.compile(keras.optimizers.SGD(0.0), lambda y, y_pred: y_pred / 400)
    loss = model.fit(np.zeros((16, 400)), Y, batch_size=16, verbose=0).history["loss"][0]
    # A row moves by r / sqrt(2), and meets r' in training. E[r r'] is 1, but 2 if r' is r.
    assert loss == pytest.approx(1 / 2**0.5, rel=0.1)


def test_named_outputs_integer_inputs_and_mixed_precision_survive_saving(tmp_path):
    keras.config.set_dtype_policy("mixed_float16")
    inputs = {"x": keras.Input((3,), name="x"), "id": keras.Input((), dtype="int32", name="id")}
    hidden = FaMeDense(4, "tanh")(inputs["x"]) + keras.layers.Embedding(16, 4)(inputs["id"])
    outputs = [keras.layers.Dense(1, name=name)(hidden) for name in "ab"]
    model = AdversarialModel(keras.Model(inputs, outputs), step=0.2)
    model.compile("adam", {"a": "mse", "b": "mae"})
    x = {"x": X, "id": np.arange(16, dtype="int32")}
    history = model.fit(x, [Y, -Y], epochs=8, batch_size=4, verbose=0).history
    assert np.isfinite(history["a_loss"]).all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.step == 0.2
    assert loaded.optimizer.iterations.numpy() == model.optimizer.iterations.numpy() > 0
    np.testing.assert_array_equal(loaded.serving_model()(x)[1], model(x)[1])


def test_bad_arguments_are_refused():
    network = keras.Sequential([keras.Input((3,), dtype="int32"), keras.layers.Dense(1)])
    with pytest.raises(ValueError, match="`step` must be"):
        AdversarialModel(network, step=-1)
    with pytest.raises(TypeError, match="must be a Keras model"):
        AdversarialModel(network.layers[0])
    model = AdversarialModel(network)
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="needs a floating-point input"):
        model.fit(X.astype("int32"), Y, verbose=0)
