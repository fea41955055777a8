import keras
from keras import layers

from keras_fame import shrink
from tests.transforms.helpers import normal, randomized

X = normal(200, 24)


def stack(*parts, shape=(24,)):
    return randomized(keras.Sequential([keras.Input(shape), *parts]))


def plain():
    hidden = [layers.Dense(24, "tanh", name=name) for name in ("first", "second")]
    return keras.Sequential([keras.Input((24,)), *hidden, layers.Dense(3, "softmax", name="last")])


def predict(model, x):
    return keras.ops.convert_to_numpy(model(x))


def cut(model, size, sample, **options):
    """Shrink without training, however much that changes."""
    return shrink(model, size, sample=sample, steps=0, tolerance=None, verbose=False, **options)
