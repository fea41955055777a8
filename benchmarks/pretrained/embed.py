"""Compute DINOv2's embedding of the first CIFAR-10 training images. Needs KerasHub.

python -m benchmarks.pretrained.embed --images DATA/cifar10.npz --out results/dinov2.npy
"""

import argparse
from pathlib import Path
from typing import Any

import keras
import keras_hub
import numpy as np

SIZE = 84
IMAGENET_MEAN, IMAGENET_STDDEV = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def dinov2() -> keras.Model:
    preset = "hf://facebook/dinov2-small"
    return keras_hub.models.Backbone.from_preset(preset, image_shape=(SIZE, SIZE, 3))


def prepare(pixels: Any) -> Any:
    x = keras.layers.Resizing(SIZE, SIZE, "bicubic")(pixels)
    return keras.layers.Rescaling(1 / (255 * IMAGENET_STDDEV), -IMAGENET_MEAN / IMAGENET_STDDEV)(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--count", type=int, default=10_250)
    args = parser.parse_args()
    images = np.load(args.images)["x_train"][: args.count]
    pixels = keras.Input(images.shape[1:])
    class_token = keras.Model(pixels, dinov2()({"images": prepare(pixels)})[:, 0])
    args.out.parent.mkdir(parents=True, exist_ok=True)
    np.save(args.out, class_token.predict(images, batch_size=25, verbose=2))


if __name__ == "__main__":
    main()
