"""Tune a FaMe classifier on scikit-learn's digits, retrain the best setting and collapse it."""

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import keras_fame

x, y = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(x / 16, y, train_size=500, random_state=0)


def build(hp):
    hidden = keras.layers.Dense(hp.Choice("units", [64, 128]), "relu")
    return keras.Sequential([keras.Input((64,)), hidden, keras.layers.Dense(10, "softmax")])


hypermodel = keras_fame.tuning.FaMeHyperModel(
    build, loss="sparse_categorical_crossentropy", metrics=["accuracy"], seed=0
)
# Three short trials keep the example quick. A real search wants 20, and more epochs.
result = keras_fame.tuning.tune(hypermodel, x, y, epochs=10, trials=3, verbose=0)
print(result.trials.round(4).T)

served = keras_fame.collapse(result.model)
print(f"Test accuracy: {(served.predict(x_test, verbose=0).argmax(1) == y_test).mean():.3f}")
