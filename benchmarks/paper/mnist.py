"""The FaMe paper's MNIST experiments: Table 1, and the measurements behind Figures 2 to 4.

    python -m benchmarks.paper.mnist --data-dir DATA

Each method's learning rate is chosen on 10,000 validation rows. It is then trained on all 60,000.
`--updates 500000 --choice-updates 500000 --seeds 10` is the published budget. A run that was
stopped resumes.
"""

import argparse
import functools
from pathlib import Path

import keras
import numpy as np

from benchmarks._common import markdown_table, read_mnist
from benchmarks.paper.runner import BATCH, Job, Record, Rows, Runner, hold_out, mean_and_spread
from keras_fame.diagnostics import monte_carlo_predict
from keras_fame.layers import FaMeDense, MultiplicativeNoise
from keras_fame.optimizers import NesterovSGD

FAME, DROPOUT = "FaMe 2x1024, 440 factors", "Gaussian dropout 2x1024"
NETWORKS = {
    FAME: {"noise": "fame", "factors": 440},
    DROPOUT: {"noise": "gaussian"},
    "FaMe 3x512": {"noise": "fame", "widths": (512, 512, 512)},
    "Bernoulli dropout 2x1024": {"noise": "bernoulli"},
    "FaMe 2x1024, full rank": {"noise": "fame"},
    "No noise 2x1024": {"noise": None},
}
# The other networks take the learning rate of the one that they vary.
CHOSEN_AS = {name: FAME if name.startswith("FaMe") else DROPOUT for name in NETWORKS}
RATES = (0.025, 0.05, 0.1)


def network(
    noise: str | None, widths: tuple[int, ...] = (1024, 1024), factors: int | None = None
) -> keras.Sequential:
    """Return a network with noise of deviation 0.5 on the input and 1 inside, and max-norm 2."""
    model = keras.Sequential([keras.Input((784,))])
    for i, units in enumerate([*widths, 10]):
        hidden = i < len(widths)
        settings = {"activation": "relu" if hidden else None, "name": f"layer_{i + 1}"}
        if noise == "fame":
            if i == 0:
                model.add(MultiplicativeNoise(0.5))
            model.add(FaMeDense(units, factors=factors if hidden else None, max_norm=2, **settings))
            continue
        if noise:
            model.add(MultiplicativeNoise(1.0 if i else 0.5, noise_distribution=noise))
        limit = keras.constraints.MaxNorm(2)
        model.add(keras.layers.Dense(units, kernel_constraint=limit, **settings))
    return model


def compiled(name: str, rate: float, rows: int, updates: int) -> keras.Model:
    epoch = rows // BATCH
    # A short run must reach the final momentum too, or it would pass a rate that later diverges.
    ramp = min(20 * epoch, updates // 7)
    decay = keras.optimizers.schedules.ExponentialDecay(rate, epoch, 0.995, staircase=True)
    model = network(**NETWORKS[name])
    model.compile(
        NesterovSGD(decay, 0.5, 0.9, ramp_steps=ramp),
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        jit_compile=True,
    )
    return model


def inspect(test: Rows, most_samples: int, model: keras.Model) -> Record:
    """Measure the share of zero activations, and sample the sub-networks."""
    x = images = keras.ops.convert_to_tensor(test[0])
    zeros = []
    for layer in model.layers:
        x = layer(x)
        if getattr(layer, "activation", None) is keras.activations.relu:
            zeros.append(float(100 * np.mean(np.asarray(x) == 0)))
    if not most_samples:
        return {"zeros": zeros}

    mean_network = np.asarray(keras.ops.softmax(x), "float64")
    sampled = keras.Sequential([keras.Input((784,)), model, keras.layers.Softmax()])
    points = []
    for samples in [n for n in (1, 3, 10, 30, 100, 300) if n < most_samples] + [most_samples]:
        drawn = monte_carlo_predict(sampled, images, samples, batch_size=len(images))
        geometric = drawn.geometric_mean.astype("float64")
        geometric /= geometric.sum(1, keepdims=True)
        points.append(
            {
                "samples": samples,
                "arithmetic": 100 * np.mean(drawn.mean.argmax(1) != test[1]),
                "geometric": 100 * np.mean(geometric.argmax(1) != test[1]),
                "disagreement": 100 * np.mean(geometric.argmax(1) != mean_network.argmax(1)),
                "distance": np.abs(geometric - mean_network).sum(1).mean() / 2,
            }
        )
    return {"zeros": zeros, "sampling": points}


def choose(networks: list[str], train: Rows, updates: int, runner: Runner) -> dict[str, float]:
    """Return each network's learning rate with the lowest validation error."""
    train, validation = hold_out(train, 10_000)
    names = list(dict.fromkeys(CHOSEN_AS[name] for name in networks))
    jobs = [
        Job(
            {"split": "validation", "network": name, "rate": rate},
            functools.partial(compiled, name, rate, len(train[0]), updates),
            updates,
        )
        for name in names
        for rate in RATES
    ]
    errors = runner.run(jobs, train, validation).error.to_numpy().reshape(len(names), -1)
    rows = [[name, *(f"{e:.2f}" for e in row)] for name, row in zip(names, errors, strict=True)]
    print(markdown_table(["Validation error %", *RATES], rows), end="\n\n")
    best = {name: RATES[row.argmin()] for name, row in zip(names, errors, strict=True)}
    return {name: best[CHOSEN_AS[name]] for name in networks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds mnist/")
    parser.add_argument("--updates", type=int, default=70_000, help="0 stops after the choice")
    parser.add_argument("--choice-updates", type=int, default=1_400)
    parser.add_argument("--samples", type=int, default=100, help="the most sub-networks to draw")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    Runner.add_options(parser, "paper")
    args = parser.parse_args()

    runner = Runner(args)
    train, test = (read_mnist(args.data_dir / "mnist", split) for split in ("train", "t10k"))
    rates = choose(args.networks, train, args.choice_updates, runner)
    if not args.updates:
        return
    jobs = [
        Job(
            {"split": "test", "network": name, "rate": rates[name]},
            functools.partial(compiled, name, rates[name], len(train[0]), args.updates),
            args.updates,
            seed,
            functools.partial(inspect, test, args.samples * (name in (FAME, DROPOUT) and not seed)),
            checks=20 if name in (FAME, DROPOUT) else 4,
        )
        for name in args.networks
        for seed in range(args.seeds)
    ]
    rows = [
        [
            name,
            mean_and_spread(runs.error),
            f"{runs.loss.mean():.4f}",
            ", ".join(f"{share:.0f}" for share in np.mean(list(runs.zeros), axis=0)),
        ]
        for name, runs in runner.run(jobs, train, test).groupby("network", sort=False)
    ]
    print(markdown_table(["Network", "Test error %", "Test loss", "Zero activations %"], rows))


if __name__ == "__main__":
    main()
