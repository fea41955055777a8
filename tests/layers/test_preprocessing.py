import keras
import numpy as np
import pytest
from keras.ops import convert_to_numpy as numpy

import keras_fame
from keras_fame.layers import ContrastNormalization, ZCAWhitening

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 200, (200, 1, 1, 3)) + RANDOM.integers(0, 56, (200, 3, 2, 3))
PIXELS = PIXELS.astype("uint8")


@pytest.mark.parametrize(
    ("data_format", "axes"), [("channels_last", (1, 2)), ("channels_first", (2, 3))]
)
def test_contrast_is_normalized_for_each_channel_of_each_image(data_format, axes):
    x = PIXELS.copy()
    x[0] = 77
    centred = x - x.mean(axes, keepdims=True)
    expected = centred / np.sqrt(x.var(axes, keepdims=True) + 0.5)
    actual = numpy(ContrastNormalization(0.5, data_format)(x))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("source", ["array", "generator"])
def test_whitening_is_the_inverse_square_root_of_the_covariance(source):
    layer = ZCAWhitening(epsilon=3.0)
    batches = ((PIXELS[i : i + 64], None) for i in range(0, 200, 64))
    layer.adapt(PIXELS if source == "array" else batches, batch_size=70)
    rows = PIXELS.reshape(200, -1).astype("float64")
    kernel = layer.kernel.numpy().astype("float64")
    covariance = np.cov(rows.T, bias=True) + 3 * np.eye(18)
    np.testing.assert_allclose(kernel, kernel.T, atol=1e-7)
    assert np.linalg.eigvalsh(kernel).min() > 0
    np.testing.assert_allclose(kernel @ covariance @ kernel, np.eye(18), atol=1e-4)
    expected = ((rows - rows.mean(axis=0)) @ kernel).reshape(PIXELS.shape)
    np.testing.assert_allclose(numpy(layer(PIXELS)), expected, atol=1e-4)


def test_a_large_mean_does_not_disturb_the_covariance():
    near, far = ZCAWhitening(), ZCAWhitening()
    near.adapt(PIXELS)
    far.adapt(PIXELS + np.float64(1e10))
    np.testing.assert_allclose(far.kernel.numpy(), near.kernel.numpy(), atol=1e-6)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_both_layers_collapse_to_stock_layers(dtype):
    contrast, whitening = ContrastNormalization(), ZCAWhitening(name="zca")
    model = keras.Sequential([keras.Input((3, 2, 3), dtype=dtype), contrast, whitening])
    whitening.adapt(contrast(PIXELS))
    plain = keras_fame.collapse(model)
    assert all(type(layer).__module__.startswith("keras.") for layer in plain.layers)
    assert not plain.trainable_weights
    assert plain.get_layer("zca").count_params() == 18 * 19
    np.testing.assert_allclose(numpy(plain(PIXELS)), numpy(model(PIXELS)), atol=1e-4)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (PIXELS[:1], "at least 2 rows"),
        (PIXELS[:, :2], r"with shape \(3, 2, 3\)"),
        (np.concatenate([PIXELS, np.nan * PIXELS[:1]]), "values that are not finite"),
        (PIXELS.tolist(), "Convert lists"),
    ],
)
def test_bad_data_is_refused_and_the_statistics_stay(data, message):
    layer = ZCAWhitening()
    layer.adapt(PIXELS)
    before = layer.kernel.numpy()
    with pytest.raises(ValueError, match=message):
        layer.adapt(data)
    np.testing.assert_array_equal(layer.kernel.numpy(), before)


@pytest.mark.parametrize("shape", [(224, 224, 3), (None, 8, 3)])
def test_large_or_unknown_rows_are_refused_at_once(shape):
    with pytest.raises(ValueError, match="at most 8,192 entries"):
        ZCAWhitening()(keras.Input(shape))
