"""The memory of one process over a long search.

    python -m benchmarks.tuning.memory

Each search runs in a process of its own. Memory is the resident size as a trial begins, after the
tuner has cleared the previous one. The stock row is Keras Tuner on the same network with dropout.
"""

import argparse
import gc
import multiprocessing
import os
import tempfile
from pathlib import Path

import keras
import keras_tuner
import numpy as np

import keras_fame
from benchmarks._common import markdown_table

KINDS = ("stock", "FaMeHyperModel", "PercolativeHyperModel")


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def search(kind: str, trials: int) -> list[float]:
    sizes = []
    gc.freeze()  # Collections then skip the imported modules, which halves the running time.

    class Tuner(keras_tuner.RandomSearch):
        def on_trial_begin(self, trial: keras_tuner.engine.trial.Trial) -> None:
            keras.backend.clear_session()
            sizes.append(resident_megabytes())

    def networks(hp: keras_tuner.HyperParameters) -> tuple[keras.Model, keras.Layer]:
        main = keras.Sequential([keras.Input((256,)), keras.layers.Dense(256, "relu")])
        return main, keras.layers.Dense(1)

    def network(hp: keras_tuner.HyperParameters, *between: keras.Layer) -> keras.Model:
        main, head = networks(hp)
        return keras.Sequential([keras.Input((256,)), *main.layers, *between, head])

    def stock(hp: keras_tuner.HyperParameters) -> keras.Model:
        model = network(hp, keras.layers.Dropout(hp.Float("rate", 0.1, 0.5)))
        model.compile("adam", "mse")
        return model

    x = np.random.default_rng(0).normal(size=(96, 256)).astype("float32")
    hypermodel, inputs = stock, x
    if kind == "FaMeHyperModel":
        hypermodel = keras_fame.tuning.FaMeHyperModel(network, "mse")
    if kind == "PercolativeHyperModel":
        hypermodel = keras_fame.tuning.PercolativeHyperModel(networks, "mse")
        inputs = {"main": x, "aux": x[:, :4]}
    with tempfile.TemporaryDirectory() as folder:
        tuner = Tuner(hypermodel, "val_loss", trials, seed=1, directory=folder)
        tuner.search(inputs, x[:, :1], validation_split=1 / 3, verbose=0)
    return [*sizes, resident_megabytes()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    marks = [options.trials * fifth // 5 for fifth in range(1, 6)]
    rows = []
    for kind in options.kinds:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            sizes = pool.apply(search, (kind, options.trials))
        growth = (sizes[-1] - sizes[marks[1]]) / (marks[-1] - marks[1])
        rows.append([kind, *(f"{sizes[mark]:.0f}" for mark in [1, *marks]), f"{growth:.1f}"])
    header = ["MB after trial", 1, *marks, f"MB a trial, from {marks[1]} on"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
