"""FaMe layers against the stock layers that they stand for, and against the paper's equations."""

import inspect

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops
from keras.ops import convert_to_numpy as numpy

from keras_fame.layers import FaMeConv1D, FaMeConv2D, FaMeConv3D, FaMeDense, MultiplicativeNoise

FORMS = {
    0: (FaMeDense, keras.layers.Dense),
    1: (FaMeConv1D, keras.layers.Conv1D),
    2: (FaMeConv2D, keras.layers.Conv2D),
    3: (FaMeConv3D, keras.layers.Conv3D),
}


@st.composite
def layer_cases(draw, rank):
    """Return stock arguments, a number of factors and an input shape."""
    small = st.integers(1, 3)
    groups = draw(st.integers(1, 2)) if rank else 1
    channels, width = groups * draw(small), groups * draw(small)
    factors = draw(st.none() | small.map(lambda n: n * groups))
    arguments = {
        "activation": draw(st.sampled_from([None, "tanh"])),
        "use_bias": draw(st.booleans()),
        "kernel_initializer": "zeros",  # The quickest. The test sets the weights.
    }
    if rank == 0:
        return (
            {"units": width, **arguments},
            factors,
            (*draw(st.lists(small, max_size=3)), channels),
        )
    sizes = st.tuples(*[st.integers(1, 2)] * rank)
    arguments |= {
        "filters": width,
        "groups": groups,
        "kernel_size": draw(st.tuples(*[small] * rank)),
        draw(st.sampled_from(["strides", "dilation_rate"])): draw(sizes),
        "padding": draw(st.sampled_from(["valid", "same", "causal"][: 3 if rank == 1 else 2])),
        "data_format": draw(st.sampled_from(["channels_last", "channels_first"])),
    }
    positions = draw(st.tuples(*[st.integers(5, 6)] * rank))
    is_first = arguments["data_format"] == "channels_first"
    return arguments, factors, (channels, *positions) if is_first else (*positions, channels)


@pytest.mark.slow
@pytest.mark.parametrize("rank", FORMS)
@given(data=st.data())
def test_at_inference_a_layer_is_the_stock_layer_with_its_kernel(rank, data):
    arguments, factors, shape = data.draw(layer_cases(rank))
    fame, stock = FORMS[rank][0](**arguments, factors=factors), FORMS[rank][1](**arguments)
    random = np.random.default_rng(0)
    x = random.normal(size=(2, *shape)).astype("float32")
    fame.build(x.shape)
    stock.build(x.shape)
    fame.set_weights([random.normal(0, 0.3, w.shape) for w in fame.weights])
    stock.set_weights([numpy(fame.kernel), *fame.get_weights()[2:]])
    expected = numpy(stock(x))
    np.testing.assert_allclose(numpy(fame(x)), expected, atol=1e-5 * max(np.abs(expected).max(), 1))
    assert tuple(fame(x, training=True).shape) == expected.shape


@pytest.mark.parametrize(("fame", "stock"), FORMS.values())
def test_positional_arguments_are_the_stock_layers(fame, stock):
    def positional(cls):
        parameters = inspect.signature(cls.__init__).parameters.values()
        return [(p.name, p.default) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]

    ours = [name for name, _ in positional(fame)]
    assert ours == [name for name, _ in positional(stock)][: len(ours)]
    assert ours[-1] == "bias_constraint"


def test_silu_is_the_stock_activation():
    layer, x = FaMeDense(3, "silu"), np.linspace(-9, 9, 12, dtype="float32").reshape(4, 3)
    y = numpy(layer(x))
    z = x @ numpy(layer.kernel)
    np.testing.assert_allclose(y, z / (1 + np.exp(-z)), atol=1e-5)


def test_a_training_pass_is_the_papers_equation_6():
    layer = FaMeDense(3, "relu", bias_initializer="ones", factors=5, noise_stddev=0.7, seed=1)
    x = np.random.default_rng(0).normal(size=(8, 4)).astype("float32")
    h = numpy(layer(x, training=True))
    r = numpy(MultiplicativeNoise(0.7, seed=1)(np.ones((8, 5), "float32"), training=True))
    u, v, b = layer.get_weights()
    np.testing.assert_allclose(h, np.maximum((x @ u * r) @ v + b, 0), atol=1e-5)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize("noise_per", ["position", "channel"])
def test_noise_per_channel_is_shared_by_positions(noise_per, data_format):
    if data_format == "channels_first" and keras.__version__.startswith("3.13."):
        pytest.skip("Keras 3.13 has no such convolution on a CPU")
    layer = FaMeConv2D(3, 1, data_format=data_format, noise_per=noise_per)
    y = numpy(layer(np.ones((2, 4, 4, 4), "float32"), training=True))
    spread = y.std(axis=(1, 2) if data_format == "channels_last" else (2, 3))
    assert np.all((spread < 1e-5) == (noise_per == "channel"))
    assert not np.allclose(y[0], y[1])


@pytest.mark.parametrize("shape", [(100, 100), (200, 80), (80, 200), (3, 3, 8, 48)])
def test_at_full_rank_the_product_is_what_the_initializer_gives(shape):
    initializer = keras.initializers.HeNormal(seed=0)
    if len(shape) == 2:
        layer = FaMeDense(shape[-1], kernel_initializer=initializer)
        layer.build((None, shape[0]))
    else:
        layer = FaMeConv2D(48, 3, groups=2, kernel_initializer=initializer)
        layer.build((None, 5, 5, 16))
    np.testing.assert_allclose(numpy(layer.kernel), numpy(initializer(shape)), atol=1e-5)
    assert not np.array_equal(*layer.get_weights()[:2])


def test_with_few_factors_the_product_has_their_rank_and_the_stock_scale():
    layer = FaMeDense(300, factors=20)
    layer.build((None, 200))
    assert np.linalg.matrix_rank(numpy(layer.kernel), tol=1e-3) == 20
    assert numpy(layer.kernel).std() == pytest.approx(np.sqrt(2 / 500), rel=0.05)


def test_a_default_regression_head_shrinks_by_under_5_percent():
    x = np.random.default_rng(0).normal(size=(256, 4)).astype("float32")
    y = x @ [1.0, -2.0, 0.5, 0.0]
    model = keras.Sequential([keras.Input((4,)), FaMeDense(1)])
    model.compile(keras.optimizers.Adam(0.005), "mse", steps_per_execution=50)
    model.fit(np.tile(x, (100, 1)), np.tile(y, 100), batch_size=64, verbose=0)
    assert 0.95 < numpy(model(x))[:, 0] @ y / (y @ y) < 1.02


def test_regularizers_see_the_product_and_constraints_each_factor():
    layer = FaMeDense(
        3, kernel_regularizer=keras.regularizers.L1(0.5), kernel_constraint="non_neg", max_norm=0.4
    )
    model = keras.Sequential([keras.Input((4,)), layer])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    u, v, _ = layer.get_weights()
    loss = model.train_on_batch(np.zeros((2, 4)), np.zeros((2, 3)))
    assert loss == pytest.approx(0.5 * np.abs(u @ v).sum(), rel=1e-5)
    for before, after in zip((u, v), layer.get_weights(), strict=False):
        kept = np.maximum(before, 0)
        expected = kept * 0.4 / np.maximum(np.linalg.norm(kept, axis=0), 0.4)
        np.testing.assert_allclose(after, expected, atol=1e-6)


def test_the_kernel_regularizer_trains_both_factors():
    layer = FaMeDense(3, kernel_regularizer=keras.regularizers.L2(0.5), factors=2)
    model = keras.Sequential([keras.Input((4,)), layer])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    u, v, _ = layer.get_weights()
    model.train_on_batch(np.zeros((2, 4)), np.zeros((2, 3)))
    np.testing.assert_allclose(layer.kernel_in.numpy(), u - 0.1 * u @ v @ v.T, atol=1e-6)
    np.testing.assert_allclose(layer.kernel_out.numpy(), v - 0.1 * u.T @ u @ v, atol=1e-6)


def test_max_norm_limits_each_whole_filter():
    layer = FaMeConv2D(4, 3, max_norm=0.1)
    layer.build((None, 5, 5, 2))
    limited = numpy(layer.kernel_in.constraint(layer.kernel_in))
    np.testing.assert_allclose(np.linalg.norm(limited.reshape(18, -1), axis=0), 0.1, rtol=1e-5)


def test_a_mask_passes_through_dense_and_noise_layers():
    stack = [MultiplicativeNoise(), FaMeDense(3), keras.layers.GlobalAveragePooling1D()]
    model = keras.Sequential([keras.layers.Embedding(9, 4, mask_zero=True), *stack])
    padded, short = model(ops.array([[3, 5, 0, 0]])), model(ops.array([[3, 5]]))
    np.testing.assert_allclose(numpy(padded), numpy(short), atol=1e-6)


def test_sequences_of_any_length_train():
    model = keras.Sequential([keras.Input((None, 2)), FaMeConv1D(2, 3, padding="causal")])
    model.compile("sgd", "mse")
    for length in (4, 9, 30):
        x = np.ones((3, length, 2), "float32")
        assert np.isfinite(model.train_on_batch(x, x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: FaMeDense(0), "`units` must be a positive integer"),
        (lambda: FaMeDense(2, factors=0.5), "`factors` must be a positive integer"),
        (lambda: FaMeDense(2, max_norm=0), "`max_norm` must be a finite number above 0"),
        (lambda: FaMeDense(2, kernel_constraint="unit_norm"), "Use `max_norm`"),
        (lambda: FaMeDense(2)(keras.Input((None,))), "must have a known size"),
        (lambda: FaMeConv2D(4, 3, groups=2, factors=3), "multiple of `groups`"),
        (lambda: FaMeConv2D(4, 3, groups=2)(keras.Input((5, 5, 3))), r"2 group\(s\) divide"),
        (lambda: FaMeConv2D(4, 3, noise_per="row"), "`noise_per` must be one of"),
        (lambda: FaMeConv2D(4, 3, padding="causal"), "padding"),
        (lambda: FaMeConv1D(4, 9)(keras.Input((5, 1))), "output size"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("units", [3, 8])
def test_non_negative_factors_start_at_the_initializers_kernel(units):
    initializer = keras.initializers.RandomUniform(0, 1, seed=0)
    layer = FaMeDense(units, kernel_initializer=initializer, kernel_constraint="non_neg")
    layer.build((None, 5))
    assert min(layer.kernel_in.numpy().min(), layer.kernel_out.numpy().min()) >= 0
    np.testing.assert_allclose(numpy(layer.kernel), initializer((5, units)), atol=1e-5)
