"""A short recipe for permutation-invariant MNIST, with FaMe and with dropout.

    KERAS_BACKEND=jax python benchmarks/recipe.py --data MNIST_FOLDER

Every run serves the same plain 784-1024-1024-10 network. Given several `--steps`, each method takes
the one with the lowest error on 10,000 validation rows. A run that was stopped resumes.
"""

import argparse
import functools
from pathlib import Path

import keras
import numpy as np
from _common import Results, markdown_table, read_mnist
from paper_runner import Job, Record, Rows, final_errors, hold_out, mean_and_spread, run

import keras_fame
from keras_fame.layers import FaMeDense, MultiplicativeNoise

METHODS = ("FaMe", "Gaussian dropout")


def compiled(method: str, step: float, updates: int) -> keras.Model:
    network = keras.Sequential(
        [keras.Input((784,)), MultiplicativeNoise(0.3), keras.layers.GaussianNoise(0.2)]
    )
    limit = keras.constraints.MaxNorm(2)
    for _ in range(2):
        if method == "FaMe":
            network.add(FaMeDense(1024, "relu", factors=440, noise_stddev=0.5, max_norm=2))
        else:
            network.add(keras.layers.Dense(1024, "relu", kernel_constraint=limit))
            network.add(MultiplicativeNoise(0.5))
    network.add(keras.layers.Dense(10, kernel_constraint=limit))
    model = keras_fame.AdversarialModel(network, step) if step else network
    warmup = updates // 50
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, updates - warmup, warmup_target=1e-3, warmup_steps=warmup
    )
    model.compile(
        keras.optimizers.Adam(rate), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    return model


def served(test: Rows, models: list[keras.Model]) -> Record:
    """Score the collapsed networks, which are what would ship."""
    plain = [keras_fame.collapse(model) for model in models]
    errors = [100 * np.mean(np.asarray(p(test[0])).argmax(1) != test[1]) for p in plain]
    return {"served_errors": errors, "served_weights": plain[0].count_params()}


def job(split: str, method: str, step: float, updates: int, *more: object) -> Job:
    fields = {"split": split, "method": method, "step": step}
    return Job(fields, functools.partial(compiled, method, step, updates), updates, *more)


def choose(steps: list[float], train: Rows, updates: int, results: Results) -> list[float]:
    """Return each method's adversarial step with the lowest validation error."""
    if len(steps) == 1:
        return steps * len(METHODS)
    jobs = [job("validation", method, step, updates) for method in METHODS for step in steps]
    records = run(jobs, *hold_out(train, 10_000), results)
    errors = np.reshape([final_errors(record).mean() for record in records], (len(METHODS), -1))
    rows = [[m, *(f"{e:.2f}" for e in row)] for m, row in zip(METHODS, errors, strict=True)]
    print(markdown_table(["Validation error %", *steps], rows), end="\n\n")
    return [steps[row.argmin()] for row in errors]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="holds MNIST's four .gz files")
    parser.add_argument("--updates", type=int, nargs="+", default=[15_000, 50_000])
    parser.add_argument("--steps", type=float, nargs="+", default=[0, 0.035, 0.05, 0.07])
    parser.add_argument("--choice-updates", type=int, default=15_000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=Path("results/recipe.jsonl"))
    args = parser.parse_args()

    results = Results(args.results)
    train, test = read_mnist(args.data, "train"), read_mnist(args.data, "t10k")
    steps = choose(args.steps, train, args.choice_updates, results)
    jobs = [
        job("test", method, step, updates, args.seeds, functools.partial(served, test))
        for updates in args.updates
        for method, step in zip(METHODS, steps, strict=True)
    ]
    rows = [
        [
            record["method"],
            record["step"],
            f"{record['updates']:,}",
            mean_and_spread(np.array(record["served_errors"])),
            f"{np.mean(record['curve'][-1]['loss']):.3f}",
            f"{sum(point['seconds'] for point in record['curve']):.0f} s",
            f"{record['served_weights']:,}",
        ]
        for record in run(jobs, train, test, results)
    ]
    header = ["Step", "Updates", "Test error %", "Test loss", "Wall time", "Served weights"]
    print(markdown_table(["Method", *header], rows))


if __name__ == "__main__":
    main()
