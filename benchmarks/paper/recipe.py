"""A short recipe for permutation-invariant MNIST, with FaMe and with dropout.

    python -m benchmarks.paper.recipe --data-dir DATA

Every run serves the same plain 784-1024-1024-10 network. Of the `--variants`, both methods take the
one that gives FaMe the lowest error on 10,000 validation rows. A run that was stopped resumes.
"""

import argparse
import functools
from pathlib import Path
from typing import NamedTuple

import keras

import keras_fame
from benchmarks._common import markdown_table, read_mnist
from benchmarks.paper.runner import Job, Record, Rows, Runner, hold_out, mean_and_spread
from keras_fame.layers import FaMeDense, MultiplicativeNoise

METHODS = ("FaMe", "Gaussian dropout")


class Recipe(NamedTuple):
    factors: int = 256
    step: float = 0.05
    input_noise: float = 0.2
    added_noise: float = 0.1
    hidden_noise: float = 0.3


NOISY = Recipe(step=0.035, input_noise=0.3, added_noise=0.2, hidden_noise=0.5)
VARIANTS = {
    "Quiet": Recipe(),
    "Quiet, 128 factors": Recipe(factors=128),
    "Noisy": NOISY,
    "Noisy, 440 factors": NOISY._replace(factors=440),
    "Noisy, 440 factors, no step": NOISY._replace(factors=440, step=0),
}


def compiled(method: str, recipe: Recipe, updates: int) -> keras.Model:
    noise = [
        MultiplicativeNoise(recipe.input_noise),
        keras.layers.GaussianNoise(recipe.added_noise),
    ]
    network = keras.Sequential([keras.Input((784,)), *noise])
    limit = keras.constraints.MaxNorm(2)
    for _ in range(2):
        if method == "FaMe":
            settings = {"noise_stddev": recipe.hidden_noise, "max_norm": 2}
            network.add(FaMeDense(1024, "relu", factors=recipe.factors, **settings))
        else:
            network.add(keras.layers.Dense(1024, "relu", kernel_constraint=limit))
            network.add(MultiplicativeNoise(recipe.hidden_noise))
    network.add(keras.layers.Dense(10, kernel_constraint=limit))

    warmup = updates // 50
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, updates - warmup, warmup_target=1e-3, warmup_steps=warmup
    )
    model = keras_fame.AdversarialModel(network, recipe.step) if recipe.step else network
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(rate), loss, jit_compile=True)
    return model


def served(model: keras.Model) -> Record:
    return {"served_weights": keras_fame.collapse(model).count_params()}


def job(split: str, method: str, variant: str, updates: int, seed: int = 0) -> Job:
    fields = {"split": split, "method": method, "variant": variant}
    build = functools.partial(compiled, method, VARIANTS[variant], updates)
    return Job(fields, build, updates, seed, served, checks=10 if split == "test" else 1)


def choose(variants: list[str], train: Rows, updates: int, runner: Runner) -> str:
    jobs = [job("validation", "FaMe", variant, updates) for variant in variants]
    runs = runner.run(jobs, *hold_out(train, 10_000))
    rows = [[run.variant, f"{run.error:.2f}", f"{run.loss:.3f}"] for run in runs.itertuples()]
    print(markdown_table(["Variant", "Validation error %", "Log loss"], rows), end="\n\n")
    return variants[runs.error.argmin()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds mnist/")
    parser.add_argument("--updates", type=int, nargs="*", default=[15_000, 35_000])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--choice-updates", type=int, default=3_000)
    parser.add_argument("--seeds", type=int, default=3)
    Runner.add_options(parser, "recipe")
    args = parser.parse_args()

    runner = Runner(args)
    train, test = (read_mnist(args.data_dir / "mnist", split) for split in ("train", "t10k"))
    variant = choose(args.variants, train, args.choice_updates, runner)
    if not args.updates:
        return
    jobs = [
        job("test", method, variant, updates, seed)
        for updates in args.updates
        for method in args.methods
        for seed in range(args.seeds)
    ]
    rows = [
        [
            method,
            f"{updates:,}",
            mean_and_spread(runs.error),
            f"{runs.loss.mean():.3f}",
            f"{runs.seconds.median() / 60:.1f}",
            f"{runs.served_weights.max():,}",
        ]
        for (updates, method), runs in runner.run(jobs, train, test).groupby(["updates", "method"])
    ]
    header = ["Method", "Updates", "Test error %", "Log loss", "Minutes", "Served weights"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
