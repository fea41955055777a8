"""Train FaMe layers with `model.fit`, sample their uncertainty, and ship a plain Keras model."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import keras_fame
from keras_fame.layers import FaMeDense, MultiplicativeNoise

keras.utils.set_random_seed(0)
x, y = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(x.astype("float32") / 16, y, random_state=0)

model = keras.Sequential(
    [
        keras.Input((64,)),
        MultiplicativeNoise(0.3),
        FaMeDense(128, "relu", noise_stddev=0.5),
        FaMeDense(128, "relu", noise_stddev=0.5),
        keras.layers.Dense(10, "softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.003), "sparse_categorical_crossentropy")
model.fit(x_train, y_train, batch_size=64, epochs=15, verbose=0)

plain = keras_fame.collapse(model)
plain.save("digits.keras")  # Loads without keras_fame.
right = plain.predict(x_test, verbose=0).argmax(axis=1) == y_test
print(f"{right.mean():.1%} of held-out digits right, with {plain.count_params():,} weights")

spread = keras_fame.diagnostics.monte_carlo_predict(model, x_test, samples=30).stddev.max(axis=1)
print(f"Spread of samples: {spread[right].mean():.2f} if right, {spread[~right].mean():.2f} if not")
