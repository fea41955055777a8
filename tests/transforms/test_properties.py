"""Collapse and factorize over random shapes and arguments."""

import keras
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import keras_fame
from keras_fame import collapse, factorize
from tests.transforms.helpers import assert_same_predictions, normal, randomized

ACTIVATIONS = st.sampled_from([None, "relu", "tanh"])


@st.composite
def convolutions(draw):
    """A class name, its stock arguments and an input shape."""
    rank, groups = draw(st.integers(1, 3)), draw(st.integers(1, 2))
    # TensorFlow's CPU kernels have no dilated 3D convolution.
    stepping = draw(st.sampled_from(["strides", "dilation_rate"][: 1 if rank == 3 else 2]))
    arguments = {
        "filters": groups * draw(st.integers(1, 3)),
        "kernel_size": draw(st.tuples(*[st.integers(1, 3)] * rank)),
        stepping: draw(st.integers(1, 2)),
        "padding": draw(st.sampled_from(["valid", "same", "causal"][: 3 if rank == 1 else 2])),
        "data_format": draw(st.sampled_from(["channels_last", "channels_first"])),
        "groups": groups,
        "activation": draw(ACTIVATIONS),
        "use_bias": draw(st.booleans()),
    }
    channels, sizes = groups * draw(st.integers(1, 2)), [5] * rank
    is_last = arguments["data_format"] == "channels_last"
    return f"Conv{rank}D", arguments, (*sizes, channels) if is_last else (channels, *sizes)


DENSE = st.tuples(
    st.just("Dense"),
    st.fixed_dictionaries(
        {"units": st.integers(1, 6), "activation": ACTIVATIONS, "use_bias": st.booleans()}
    ),
    st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple),
)


@given(convolutions() | DENSE, st.integers(1, 4), st.booleans())
def test_any_fame_layer_collapses_to_the_product_of_its_factors(case, factors, keep_factors):
    kind, arguments, shape = case
    groups = arguments.get("groups", 1)
    layer = getattr(keras_fame.layers, f"FaMe{kind}")(**arguments, factors=factors * groups)
    model = randomized(keras.Sequential([keras.Input(shape), layer]))

    (stock,) = collapse(model).layers
    assert type(stock) is getattr(keras.layers, kind)
    u = np.split(layer.kernel_in.numpy(), groups, axis=-1)
    v = np.split(layer.kernel_out.numpy().reshape(factors, -1), groups, axis=-1)
    product = np.concatenate(list(map(np.matmul, u, v)), axis=-1)
    np.testing.assert_allclose(stock.kernel.numpy(), product, atol=1e-6)
    assert_same_predictions(collapse(model, keep_factors=keep_factors), model, normal(2, *shape))


@given(convolutions() | DENSE)
def test_any_stock_layer_survives_the_round_trip(case):
    kind, arguments, shape = case
    layer = getattr(keras.layers, kind)(**arguments)
    model = randomized(keras.Sequential([keras.Input(shape), layer]))

    noisy = factorize(model, layer.name)
    assert_same_predictions(noisy, model, normal(2, *shape))
    (restored,) = collapse(noisy).layers
    assert restored.get_config() == layer.get_config()
    for actual, expected in zip(restored.get_weights(), layer.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)
