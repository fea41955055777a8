"""From windows of sensor readings to a compared, trained int8 model of the cheap sensor alone.

    python examples/signals.py [WINDOWS.npz]

The file holds `main` and any `aux_NAME` as [rows, steps, channels], the classes `y`, and each
row's `group`, such as its subject. Without a file, the machines and their signals are made up.
"""

import sys

import keras
import numpy as np
from keras import layers

import keras_fame

LABELS, EPOCHS, STEPS = 200, 24, 50
random = np.random.default_rng(0)


def made_up(rows: int = 3000) -> dict[str, np.ndarray]:
    """Each of six faults hums at its own pitch. The lab's sensor hears it clearly."""
    y, phase = random.integers(6, size=rows), random.uniform(0, 7, (rows, 1))
    hum = np.sin(np.outer(0.3 + 0.2 * y, np.arange(32)) + phase)[..., None]
    cheap, lab = (hum + random.normal(0, noise, hum.shape) for noise in (1.3, 0.2))
    return {"main": cheap, "aux_lab": lab, "y": y, "group": np.arange(rows) // 100}


data = dict(np.load(sys.argv[1])) if sys.argv[1:] else made_up()
x, y = data["main"].astype("float32"), data["y"]
z = np.concatenate([data[key] for key in data if key.startswith("aux_")], axis=-1, dtype="float32")
has_label = random.permutation(len(y)) < LABELS


def tower(*first: keras.Layer) -> keras.Model:
    stack = list(first)
    for filters in (24, 32):
        stack += [layers.Conv1D(filters, 5, 2, "same"), layers.BatchNormalization(momentum=0.9)]
        stack.append(layers.ReLU())
    stack += [layers.Conv1D(48, 3, 1, "same", activation="relu"), layers.GlobalAveragePooling1D()]
    return keras.Sequential(stack)


def build() -> keras.Model:
    scale = layers.Normalization(mean=x.mean(axis=(0, 1)), variance=x.var(axis=(0, 1)))
    main = tower(keras.Input(x.shape[1:], name="window"), scale)
    head = keras.Sequential([layers.Dropout(0.3), layers.Dense(int(y.max()) + 1, "softmax")])
    model = keras_fame.PercolativeModel(main, head, aux_network=tower())
    rate = keras.optimizers.schedules.CosineDecay(0.006, EPOCHS * STEPS)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    return model


inputs = {"main": x, "aux": z, "has_label": has_label}
result = keras_fame.compare(
    build, inputs, y, data["group"], folds=2, epochs=EPOCHS, steps_per_epoch=STEPS, batch_size=64
)
print(result.verdict)
print(result.scores["error"].round(3).to_string())

file = keras_fame.export.to_tflite(result.model, "signals.tflite", "int8", x).path
print(f"{file}: {file.stat().st_size:,} bytes")
