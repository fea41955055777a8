"""What FaMe's noise and max-norm cost in a training step on TensorFlow's CPU backend.

    python -m benchmarks.speed.training

Three forms of each network take turns: the factors with neither noise nor max-norm, FaMe layers
with both, and the same composed of stock Keras layers. Memory is measured in a process for each.
"""

import argparse
import itertools
import multiprocessing
import os
import resource
import time
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from benchmarks._common import markdown_table
from keras_fame.layers import FaMeConv2D, FaMeDense, MultiplicativeNoise

FORMS = ("bare", "fame", "stock")
# The batch's shape, and each layer's width and factors. Layers on images are 3x3 convolutions.
NETWORKS = {
    "MNIST": ((250, 784), [(1024, 440), (1024, 440), (10, 64)]),
    "CIFAR": ((64, 32, 32, 3), [(64, 32), (128, 128), (256, 256), (512, 512), (10, 64)]),
}


def factored(form: str, width: int, factors: int, is_conv: bool) -> list[keras.Layer]:
    activation = None if width == 10 else "relu"
    window = {"kernel_size": 3, "padding": "same"} if is_conv else {}
    if form != "stock":
        extras = {"noise_stddev": 0.0} if form == "bare" else {"max_norm": 2.0}
        fame = FaMeConv2D if is_conv else FaMeDense
        return [fame(width, activation=activation, factors=factors, **window, **extras)]
    stock, point = (layers.Conv2D, {"kernel_size": 1}) if is_conv else (layers.Dense, {})
    limit = keras.constraints.MaxNorm(2.0, axis=[0, 1, 2] if is_conv else 0)
    return [
        stock(factors, use_bias=False, kernel_constraint=limit, **window),
        layers.GaussianDropout(0.5),  # Deviation 1.
        stock(width, activation=activation, kernel_constraint=limit, **point),
    ]


def training_step(network: str, form: str, jit_compile: bool) -> Callable[[], object]:
    """Return a function that takes one step. It avoids `fit`, whose epochs end with a wait."""
    shape, sizes = NETWORKS[network]
    stack = {"fame": [MultiplicativeNoise(0.5)], "stock": [layers.GaussianDropout(0.2)]}.get(
        form, []
    )
    for i, (width, factors) in enumerate(sizes):
        is_conv = len(shape) == 4 and i < 3
        stack += factored(form, width, factors, is_conv)
        stack += [layers.MaxPooling2D() if is_conv else layers.Identity()]
        stack += [layers.Flatten()] if is_conv and i == 2 else []
    model = keras.Sequential([keras.Input(shape[1:]), *stack])
    model.compile(
        keras.optimizers.SGD(1e-3, momentum=0.9, nesterov=True),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=jit_compile,
    )
    random = np.random.default_rng(0)
    batch = random.random(shape, "float32"), random.integers(0, 10, shape[0])
    batches = iter(tf.data.Dataset.from_tensors(batch).repeat())
    model.make_train_function()
    for _ in range(3):
        model.train_function(batches)
    return lambda: model.train_function(batches)


def milliseconds(network: str, jit_compile: bool, seconds: float, clock: Callable) -> np.ndarray:
    """Return the median time of a step for each form."""
    steps = [training_step(network, form, jit_compile) for form in FORMS]
    rounds, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        times = [clock()]
        for step in steps:
            step()
            times.append(clock())
        rounds.append(np.diff(times))
    return 1000 * np.median(rounds, axis=0)


def megabytes(network: str, form: str, jit_compile: bool) -> tuple[float, float]:
    """Return the peak size of a step's tensors, and of this whole process."""
    step = training_step(network, form, jit_compile)
    tf.config.experimental.reset_memory_stats("CPU:0")
    for _ in range(3):
        step()
    tensors = tf.config.experimental.get_memory_info("CPU:0")["peak"]
    return tensors / 1e6, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=15, help="for each row of timings")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--only", choices=("time", "memory"))
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    args = parser.parse_args()
    cases = list(itertools.product(args.networks, (False, True)))

    if args.only != "time":
        # First, because a child's peak starts at its parent's size.
        os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"  # This allocator keeps statistics.
        runs = [(network, form, jit) for network, jit in cases for form in ("fame", "stock")]
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peaks = np.reshape(pool.starmap(megabytes, runs, chunksize=1), (len(cases), 2, 2))
        del os.environ["TF_CPU_ALLOCATOR_USE_BFC"]
        header = ["Tensors: FaMe", "Tensors: stock", "Process: FaMe", "Process: stock"]
        rows = [[*c, *(f"{n:.0f} MB" for n in p.T.flat)] for c, p in zip(cases, peaks, strict=True)]
        print(markdown_table(["Network", "`jit_compile`", *header], rows), end="\n\n")
    if args.only != "memory":
        clock = time.process_time if args.cpu_time else time.perf_counter
        rows = []
        for case in cases:
            bare, fame, stock = times = milliseconds(*case, args.seconds, clock)
            ratios = (f"{ratio:.2f}" for ratio in (fame / bare, stock / bare, stock / fame))
            rows.append([*case, *(f"{t:.1f} ms" for t in times), *ratios])
        header = ["Bare", "FaMe", "Stock", "FaMe / bare", "Stock / bare", "Stock / FaMe"]
        print(markdown_table(["Network", "`jit_compile`", *header], rows))


if __name__ == "__main__":
    main()
