"""The SavedModel signature that takes image files."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from keras_fame._graph.compare import scaled_error
from keras_fame._types import Tensor
from keras_fame.export._rows import Rows
from keras_fame.export._serving import Named, Serving

SIGNATURE = "serving_images"
SPECS = {"image_bytes": tf.TensorSpec((None,), tf.string, "image_bytes")}


def decoder(serving: Serving) -> Callable[[Named], Named]:
    """Return a function from image files to the model's input."""
    (name, spec), *others = serving.specs.items()
    shape = [*spec.shape[1:], *[1] * (spec.shape.rank == 3)]
    if others or len(shape) != 3 or shape[2] not in (1, 3, 4):
        raise ValueError(
            "`encoded_images` needs one input of shape (height, width) or (height, width, "
            "channels), with 1, 3 or 4 channels. A `preprocessing` model can provide it. "
            f"Received: {[tuple(spec.shape[1:]) for spec in serving.specs.values()]}"
        )
    if serving.has_sample and (serving.rows[name].max() <= 1 or serving.rows[name].min() < 0):
        raise ValueError(
            "Decoded pixels range from 0 to 255, but `sample` is scaled. Pass the scaling as "
            "`preprocessing`, such as `keras.layers.Rescaling(1 / 255)`, and unscaled pixels."
        )
    height, width, channels = shape

    def decode_one(file: Tensor) -> Tensor:
        # Not every format decodes to one channel, but every one does to three.
        image = tf.io.decode_image(file, max(channels, 3), expand_animations=False)
        image = tf.cast(image, tf.float32)
        if channels == 1:
            image = tf.reduce_sum(image * [0.299, 0.587, 0.114], -1, keepdims=True)
        if height or width:
            size = (height or tf.shape(image)[0], width or tf.shape(image)[1])
            image = tf.image.resize(image, size)
        return image

    def decode(inputs: Named) -> Named:
        image_spec = tf.TensorSpec(shape, tf.float32)
        images = tf.map_fn(decode_one, inputs["image_bytes"], fn_output_signature=image_spec)
        images = images if spec.dtype.is_floating else tf.round(images)
        return {name: tf.cast(images if spec.shape.rank == 4 else images[..., 0], spec.dtype)}

    return decode


def examples(serving: Serving) -> tuple[Rows, Rows]:
    """Return random images as the model's input and as PNG files."""
    ((name, rows),) = serving.rows.items()
    pixels = np.random.default_rng(0).integers(0, 256, (2, *rows.shape[1:]), "uint8")
    files = tf.io.encode_png(pixels if pixels.ndim == 4 else pixels[..., None])
    return {name: pixels.astype(rows.dtype)}, {"image_bytes": files.numpy()}


def check(from_files: Rows, from_pixels: Rows, serving: Serving) -> None:
    actual, expected = (
        [rows[x] for x in serving.output_names] for rows in (from_files, from_pixels)
    )
    if scaled_error(actual, expected) > 1e-3:
        raise ValueError("The SavedModel's two signatures disagree, so it was discarded.")
