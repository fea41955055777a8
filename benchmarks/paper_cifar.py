"""The FaMe paper's Table 2: a convolutional network on CIFAR-10 or CIFAR-100, beside dropout.

    KERAS_BACKEND=jax python benchmarks/paper_cifar.py --data CIFAR.npz

The file holds `x_train`, `y_train`, `x_test` and `y_test` as `keras.datasets` returns them. Each
method's learning rate and noise level are chosen on a fifth of the training rows. The paper does
not give its layer sizes, so they are those of the dropout network it is compared with.
`--updates 500000` is the budget that it gives for MNIST. A run that was stopped resumes.
"""

import argparse
import functools
import itertools
from pathlib import Path

import keras
import numpy as np
from _common import Results, markdown_table
from paper_runner import BATCH, Job, Rows, final_errors, hold_out, mean_and_spread, run

from keras_fame.layers import (
    ContrastNormalization,
    FaMeConv2D,
    FaMeDense,
    MultiplicativeNoise,
    ZCAWhitening,
)
from keras_fame.optimizers import NesterovSGD

METHODS = ("FaMe", "Dropout")
# (learning rate, noise level). Level 1 is the published noise: deviation 0.5 on the input and 1 on
# every factor for FaMe, and dropout that keeps 90, 75, 75, 50, 50 and 50 % of the layers' inputs.
SETTINGS = list(itertools.product((0.01, 0.04), (0.5, 1.0)))
KEPT = (0.9, 0.75, 0.75, 0.5, 0.5, 0.5)


def compiled(method: str, rate: float, level: float, classes: int, updates: int) -> keras.Model:
    keras.config.set_dtype_policy("mixed_bfloat16")
    model = keras.Sequential([keras.Input((32, 32, 3))])
    if method == "FaMe":
        model.add(MultiplicativeNoise(0.5 * level))
    for i, width in enumerate((96, 128, 256, 2048, 2048, classes)):
        is_conv = i < 3
        settings = {"activation": "relu"} if i < 5 else {"dtype": "float32"}
        settings |= {"kernel_size": 5, "padding": "same"} if is_conv else {}
        if i == 3:
            model.add(keras.layers.Flatten())
        if method == "FaMe":
            layer = FaMeConv2D if is_conv else FaMeDense
            model.add(layer(width, noise_stddev=level, max_norm=2, **settings))
        else:
            stddev = level * (1 / KEPT[i] - 1) ** 0.5
            model.add(MultiplicativeNoise(stddev, noise_distribution="bernoulli"))
            limit = keras.constraints.MaxNorm(2, axis=[0, 1, 2] if is_conv else 0)
            layer = keras.layers.Conv2D if is_conv else keras.layers.Dense
            model.add(layer(width, kernel_constraint=limit, **settings))
        if is_conv:
            model.add(keras.layers.MaxPooling2D(3, 2, "same"))
    # The rate falls to a tenth over the run, however long that is.
    decay = keras.optimizers.schedules.ExponentialDecay(rate, updates, 0.1)
    model.compile(
        NesterovSGD(decay, 0.5, 0.95, ramp_steps=max(updates // 10, 1)),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
    )
    return model


def whitened(train: Rows, held_out: Rows) -> list[Rows]:
    """Normalize each image's contrast, and whiten with the statistics of `train`."""
    contrast, whitening = ContrastNormalization(dtype="float32"), ZCAWhitening(dtype="float32")
    images = [contrast(x.astype("float32") / 255) for x, _ in (train, held_out)]
    whitening.adapt(images[0], batch_size=20 * BATCH)
    labels = [y.ravel().astype("int32") for _, y in (train, held_out)]
    return [(np.asarray(whitening(x)), y) for x, y in zip(images, labels, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="the .npz file")
    parser.add_argument("--updates", type=int, default=6_000, help="0 stops after the choice")
    parser.add_argument("--choice-updates", type=int, default=1_000)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--results", type=Path, default=Path("results/paper_cifar.jsonl"))
    args = parser.parse_args()

    results = Results(args.results)
    with np.load(args.data) as file:
        train, test = ((file[f"x_{split}"], file[f"y_{split}"]) for split in ("train", "test"))
    classes, rows = int(train[1].max()) + 1, len(train[0])

    def job(split: str, method: str, setting: tuple[float, float], updates: int, seeds: int) -> Job:
        fields = {"split": split, "method": method, "setting": list(setting)}
        build = functools.partial(compiled, method, *setting, classes, updates)
        return Job({**fields, "classes": classes, "rows": rows}, build, updates, seeds)

    jobs = [job("validation", m, s, args.choice_updates, 1) for m in METHODS for s in SETTINGS]
    records = run(jobs, *whitened(*hold_out(train, rows // 5)), results)
    errors = np.reshape([final_errors(record).mean() for record in records], (len(METHODS), -1))
    table = [[m, *(f"{e:.1f}" for e in row)] for m, row in zip(METHODS, errors, strict=True)]
    print(markdown_table(["Validation error %", *SETTINGS], table), end="\n\n")
    if not args.updates:
        return
    jobs = [
        job("test", method, SETTINGS[row.argmin()], args.updates, args.seeds)
        for method, row in zip(METHODS, errors, strict=True)
    ]
    table = [
        [record["method"], record["setting"], mean_and_spread(final_errors(record))]
        for record in run(jobs, *whitened(train, test), results)
    ]
    print(markdown_table(["Method", "Rate, noise level", "Test error %"], table))


if __name__ == "__main__":
    main()
