"""Tuned FaMe against equally tuned dropout, with few labels.

    KERAS_BACKEND=jax python -m benchmarks.tuning --data-dir DATA

DATA holds the folders mnist/ and fashion-mnist/, each with the four original files. Each seed
draws its own labelled rows and its own settings; every method then tries those settings on those
rows, by the protocol of `keras_fame.tuning.tune`. It takes about half an hour on one core.
"""

import argparse
import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp
import keras
import numpy as np
import pandas as pd

import keras_fame
from benchmarks._common import Results, read_mnist
from benchmarks.tuning import batched, tables


class Method(NamedTuple):
    factorized: int
    """How many of the three layers are FaMe layers. With none, dropout follows the hidden ones."""
    bernoulli: bool = False
    adversarial_step: float = 0.0
    hidden_noise: bool = True
    decay: bool = True
    length: int = 1
    """Multiplies the number of steps."""


METHODS = {
    "FaMe": Method(2),
    "Dropout": Method(0, bernoulli=True),
    "GaussianDropout": Method(0),
}
# Each changes one thing in a method, and trains with the settings that the method's search chose.
VARIANTS = {
    "FaMe, output layer too": ("FaMe", {"factorized": 3}),
    "FaMe, Bernoulli noise": ("FaMe", {"bernoulli": True}),
    "FaMe, no factor noise": ("FaMe", {"hidden_noise": False}),
    "FaMe, constant learning rate": ("FaMe", {"decay": False}),
    "FaMe, adversarial step 0.02": ("FaMe", {"adversarial_step": 0.02}),
    "FaMe, adversarial step 0.05": ("FaMe", {"adversarial_step": 0.05}),
    "FaMe, 4 times as long": ("FaMe", {"length": 4}),
    "Dropout, 4 times as long": ("Dropout", {"length": 4}),
}
METHODS |= {name: METHODS[base]._replace(**change) for name, (base, change) in VARIANTS.items()}
TASKS = {
    "MNIST, 1,000": ("mnist", 1000),
    "MNIST, 5,000": ("mnist", 5000),
    "Fashion-MNIST, 5,000": ("fashion-mnist", 5000),
}
FOLDERS = ("mnist", "fashion-mnist")
BUDGET = ("units", "batch_size", "steps", "epochs")

Run = dict[str, Any]


def draw_settings(seed: int, trial: int) -> dict[str, float]:
    """Return the library's defaults for trial 0, and otherwise a draw from wide ranges."""
    rng = np.random.default_rng([seed, trial])
    default_and_drawn = {
        "noise_stddev": (0.5, np.exp(rng.uniform(np.log(0.2), np.log(2)))),
        "factors": (1, rng.choice([0.25, 0.5, 1])),
        "max_norm": (0, rng.choice([0, 1, 2, 4])),
        "input_noise": (0, rng.uniform(0, 1.2)),
        "additive_input_noise": (0, rng.uniform(0, 0.6)),
        "placebo": (0, rng.choice(4)),  # Changes nothing, so its apparent effect is noise.
        "learning_rate": (1e-3, np.exp(rng.uniform(np.log(2e-4), np.log(1e-2)))),
    }
    return {name: float(f"{pair[trial > 0]:.2g}") for name, pair in default_and_drawn.items()}


@functools.cache
def initial_weights(units: int, factorized: int, factors: float, seed: int) -> batched.Network:
    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(units, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((784,)), *hidden, keras.layers.Dense(10, name="output")])
    if factorized:
        model = keras_fame.factorize(model, factors=factors)
    if factorized == 3:
        model = keras_fame.factorize(model, "output")
    return batched.read_weights(model, units)


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.results = Results(options.results)
        parts = [
            read_mnist(options.data_dir / f, split) for f in FOLDERS for split in ("train", "t10k")
        ]
        self.x, self.y = (
            jnp.asarray(np.concatenate(arrays)) for arrays in zip(*parts, strict=True)
        )
        self.rows = functools.cache(self._rows)

    def _rows(self, task: str, seed: int, split: str, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of each epoch's batches, and the rows to score."""
        folder, labels = TASKS[task]
        rng, first = np.random.default_rng(seed), 70_000 * FOLDERS.index(folder)
        rows, scored = rng.permutation(60_000)[:labels], np.arange(60_000, 70_000)
        if split == "validation":
            # Repeating 200 rows five times leaves their mean alone and saves a compilation.
            rows, scored = rows[labels // 5 :], np.resize(rows[: labels // 5], 1000)
        count = steps * self.options.batch_size
        order = np.concatenate([rng.permutation(rows) for _ in range(count // len(rows) + 1)])
        batches = order[:count].reshape(self.options.epochs, -1, self.options.batch_size)
        return (first + batches).astype("int32"), (first + scored).astype("int32")

    def train(self, method: Method, runs: list[Run]) -> np.ndarray:
        """Return the error and log loss of each run after each epoch."""
        table = pd.DataFrame([{**run["settings"], "seed": run["seed"]} for run in runs])
        table = table.assign(**method._asdict())
        table["noise_stddev"] *= method.hidden_noise
        settings = {name: jnp.asarray(column.to_numpy()) for name, column in table.items()}
        weights = functools.partial(initial_weights, self.options.units, method.factorized)
        state = batched.start([weights(run.factors, run.seed) for run in table.itertuples()])
        steps = self.options.steps * method.length
        rows = [self.rows(run["task"], run["seed"], run["split"], steps) for run in runs]
        batches, scored = (np.stack(arrays) for arrays in zip(*rows, strict=True))
        scored, scores = jnp.asarray(scored), []
        for n, epoch in enumerate(batches.swapaxes(0, 1)):
            schedule = (n * epoch.shape[1], steps, method.adversarial_step > 0)
            state = batched.train(state, settings, epoch, self.x, self.y, *schedule)
            scores.append(batched.evaluate(state[0], scored, self.x, self.y))
        return np.array(scores, "float64").transpose(1, 2, 0)

    def complete(self, name: str, split: str, trials: list[tuple[str, int, int]]) -> list[Run]:
        """Return the record of each (task, seed, trial), training those that have none."""
        shared = {"method": name, "split": split} | {k: vars(self.options)[k] for k in BUDGET}

        def finished() -> dict[tuple[str, int, int], Run]:
            return {(r["task"], r["seed"], r["trial"]): r for r in self.results.find(**shared)}

        missing = [
            shared | {"task": task, "seed": seed, "trial": n, "settings": draw_settings(seed, n)}
            for task, seed, n in sorted(set(trials) - set(finished()))
        ]
        size = self.options.at_once
        for runs in (missing[i : i + size] for i in range(0, len(missing), size)):
            padded = list(itertools.islice(itertools.cycle(runs), size))
            scores = self.train(METHODS[name], padded).round(4).tolist()
            for run, (error, log_loss) in zip(runs, scores, strict=False):
                self.results.add(**run, error=error, log_loss=log_loss)
        return list(map(finished().get, trials))

    def search(self, name: str) -> pd.DataFrame:
        """Return every trial, with its lowest validation `loss` and the `epoch` that reached it."""
        trials = itertools.product(TASKS, range(self.options.seeds), range(self.options.trials))
        tried = pd.DataFrame(self.complete(name, "validation", list(trials)))
        curves = np.nan_to_num(list(tried.log_loss), nan=np.inf)
        return tried.assign(loss=curves.min(axis=1), epoch=curves.argmin(axis=1))

    def test(self, name: str, trials: pd.DataFrame) -> pd.DataFrame:
        """Train each search's best setting on all its rows, and score it at its best epoch."""
        best = trials.loc[trials.groupby(["task", "seed"], sort=False).loss.idxmin()]
        runs = self.complete(name, "test", list(zip(best.task, best.seed, best.trial, strict=True)))
        return pd.DataFrame(
            run | {key: run[key][epoch] for key in ("error", "log_loss")}
            for run, epoch in zip(runs, best.epoch, strict=True)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--results", type=Path, default=Path("results/tuning.jsonl"))
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--units", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=100)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--epochs", type=int, default=8, help="validations in each run")
    parser.add_argument("--at-once", type=int, default=5, help="networks trained together")
    benchmark = Benchmark(parser.parse_args())
    trials = {name: benchmark.search(name) for name in METHODS if name not in VARIANTS}
    tuned = [benchmark.test(name, tried) for name, tried in trials.items()]
    untuned = benchmark.test("FaMe", trials["FaMe"].query("trial == 0"))
    others = [untuned.assign(method="FaMe, untuned")]
    others += [benchmark.test(name, trials[base]) for name, (base, _) in VARIANTS.items()]
    print(tables.comparison(pd.concat(tuned)), end="\n\n")
    print(tables.changes(pd.concat(tuned + others), ["FaMe, untuned", *VARIANTS]), end="\n\n")
    print(tables.effects(trials["FaMe"]))


if __name__ == "__main__":
    main()
