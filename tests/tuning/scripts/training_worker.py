"""One of the workers that train three models together, on the rows in data.npz."""

import gc
import json
import os

import keras
import numpy as np

import keras_fame

gc.freeze()
INDEX = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
strategy = keras_fame.distribute.MultiWorkerMirroredStrategy()
keras.utils.set_random_seed(INDEX)  # The weights must agree even if the seeds do not.
data = np.load("data.npz")
x, z, y, has_label = (data[name] for name in ("x", "z", "y", "has_label"))
report = {}


def network(noise_stddev):
    hidden = keras_fame.layers.FaMeDense(8, factors=4, noise_stddev=noise_stddev)
    return keras.Sequential([keras.Input((4,)), hidden, keras.layers.Dense(1)])


def record(name, model, history):
    report[f"{name}_weights"] = np.concatenate([np.ravel(w) for w in model.trainable_weights])
    report[f"{name}_losses"] = [history.history[key] for key in ("loss", "val_loss")]
    if INDEX == 0:
        keras_fame.collapse(model).save(f"{name}.keras")


with strategy.scope():
    quiet = network(noise_stddev=0)
    quiet.compile(keras.optimizers.SGD(0.05), "mse")
report["initial"] = np.concatenate([np.ravel(w) for w in quiet.trainable_weights])
options = {"batch_size": 16, "validation_data": (x, y), "verbose": 0}
record("quiet", quiet, quiet.fit(x[:64], y[:64], epochs=2, shuffle=False, **options))
report["predictions"] = quiet.predict(x, verbose=0)

with strategy.scope():
    plain = keras.Sequential([keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dense(1)])
    noisy = keras_fame.AdversarialModel(keras_fame.factorize(plain))
    noisy.compile(keras.optimizers.Adam(0.03), "mse")
record("noisy", noisy, noisy.fit(x, y, epochs=6, **options))
report["noise"] = strategy.run(lambda: noisy(x[:8], training=True))

with strategy.scope():
    percolative = keras_fame.PercolativeModel(*network(noise_stddev=0.2).layers)
    percolative.compile(keras.optimizers.Adam(0.03), "mse")
inputs, targets = {"main": x, "aux": z, "has_label": has_label}, np.where(has_label, y.T, np.nan).T
record("percolative", percolative, percolative.fit(inputs, targets, epochs=16, **options))
report["gates"], report["percolated"] = percolative.gate_probabilities, percolative.percolated

np.savez(f"worker{INDEX}.npz", **report)
