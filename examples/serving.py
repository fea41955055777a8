"""Export an image classifier for TF Serving, and call both of its signatures.

To serve the result: MODEL_DIR=$PWD/serving/digits docker compose -f export/compose.yaml up
"""

import keras
import tensorflow as tf
from sklearn.datasets import load_digits

import keras_fame
from keras_fame.layers import FaMeConv2D

keras.utils.set_random_seed(0)
digits = load_digits()
pixels = (digits.images[..., None] * 15).astype("uint8")
train, test = slice(0, 1500), slice(1500, None)

model = keras.Sequential(
    [
        keras.Input((8, 8, 1), name="image"),
        FaMeConv2D(16, 3, activation="relu", noise_stddev=0.5),
        keras.layers.Flatten(),
        keras.layers.Dense(10, "softmax", name="probabilities"),
    ]
)
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
model.fit(pixels[train] / 255, digits.target[train], batch_size=100, epochs=6, verbose=0)

names = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
result = keras_fame.export.to_saved_model(
    model,
    "serving/digits",
    sample=pixels[test],
    class_names=names,
    preprocessing=keras.layers.Rescaling(1 / 255),
    encoded_images=True,
)
print(f"Wrote {result.path}, which is within {result.error:.0e} of the trained model.")

# From here on, only TensorFlow is needed.
loaded = tf.saved_model.load(result.path)
images = pixels[test][:5]
from_pixels = loaded.signatures["serving_default"](image=tf.constant(images))
from_files = loaded.signatures["serving_images"](image_bytes=tf.io.encode_png(images))
print("True:       ", *(names[digit] for digit in digits.target[test][:5]))
print("From pixels:", *from_pixels["label"].numpy().astype(str))
print("From files: ", *from_files["label"].numpy().astype(str))
