"""The training loop behind paper.py, paper_cifar.py and recipe.py.

These networks are so small that `fit` would leave a GPU idle. So the loop keeps the data on the
device, runs thousands of calls of the model's own `train_step` in one `jax.lax.scan`, and trains
all seeds at once under `jax.vmap`. It writes a checkpoint about once a minute.
"""

import dataclasses
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import keras
import numpy as np
from _common import Results

from keras_fame.diagnostics import WeightNormLogger

BATCH = 250
CHECKS = 20

Rows = tuple[np.ndarray, np.ndarray]
Record = dict[str, Any]

_keras_lock = threading.Lock()  # Seeding Keras is global.


@dataclasses.dataclass
class Job:
    """One network trained from several seeds.

    Attributes:
        fields: With `updates` and `seeds`, what identifies the job in the results.
        build: Returns a compiled model that predicts logits.
        inspect: Returns further results, given the trained models.
    """

    fields: Record
    build: Callable[[], keras.Model]
    updates: int
    seeds: int = 1
    inspect: Callable[[list[keras.Model]], Record] = lambda models: {}

    @property
    def key(self) -> Record:
        return {**self.fields, "updates": self.updates, "seeds": self.seeds}


def hold_out(rows: Rows, count: int) -> tuple[Rows, Rows]:
    """Split off `count` random validation rows, the same ones in every run."""
    parts = np.split(np.random.default_rng(0).permutation(len(rows[0])), [-count])
    train, validation = ((rows[0][part], rows[1][part]) for part in parts)
    return train, validation


def run(jobs: Sequence[Job], train: Rows, held_out: Rows, results: Results) -> list[Record]:
    """Return each job's record, and train those that have none."""
    missing = [job for job in jobs if not results.find(**job.key)]
    if missing:
        if keras.backend.backend() != "jax":
            raise SystemExit("Set KERAS_BACKEND=jax to train.")
        data = jax.device_put((train, held_out))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            # Later jobs compile while one trains.
            for training in pool.map(lambda job: _Training(job, data, results), missing):
                training.train()
                training.finish()
    return [results.find(**job.key)[0] for job in jobs]


def final_errors(record: Record) -> np.ndarray:
    """Return each seed's held-out error in percent."""
    return np.array(record["curve"][-1]["error"])


def mean_and_spread(errors: np.ndarray) -> str:
    return f"{errors.mean():.2f}" + (f" ± {errors.std(ddof=1):.2f}" if len(errors) > 1 else "")


def _variables(model: keras.Model) -> tuple[list[keras.Variable], ...]:
    """Return the variables in the order of the state that `train_step` takes."""
    return (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables,
        model.metrics_variables,
    )


def _batch_rows(rows: int, seed: int) -> Iterator[np.ndarray]:
    random = np.random.default_rng(seed)
    while True:
        yield from random.permutation(rows)[: rows - rows % BATCH].reshape(-1, BATCH)


class _Training:
    def __init__(self, job: Job, data: tuple[Rows, Rows], results: Results) -> None:
        if job.updates % CHECKS:
            raise ValueError(f"The number of updates must be a multiple of {CHECKS}.")
        self.job, self.data, self.results = job, data, results
        name = re.sub(r"[^\w.]+", "-", " ".join(map(str, job.key.values())))
        self.checkpoint = results.path.with_name(f"{results.path.stem}-{name}.npz")
        self.curve: list[Record] = []
        with _keras_lock:
            self.models = [self._build(seed) for seed in range(job.seeds)]
            self.norms = WeightNormLogger()
            self.norms.set_model(self.models[0])
            self.norms.on_train_begin()
            self.state = jax.tree.map(
                lambda *variables: np.stack([v.numpy() for v in variables]),
                *map(_variables, self.models),
            )
            order = np.zeros((job.seeds, job.updates // CHECKS, BATCH), "int32")
            advance = jax.jit(jax.vmap(self._advance, (0, 0, None)))
            advance = advance.lower(self.state, order, data[0])
            score = jax.jit(jax.vmap(self._score, (0, None))).lower(self.state, data[1])
        self.advance, self.score = advance.compile(), score.compile()

    def _build(self, seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        model = self.job.build()
        model.optimizer.build(model.trainable_variables)
        return model

    def _advance(self, state: Any, order: jax.Array, train: Rows) -> Any:
        def step(state: Any, rows: jax.Array) -> tuple[Any, None]:
            _, state = self.models[0].train_step(state, (train[0][rows], train[1][rows]))
            return tuple(map(list, state)), None

        return jax.lax.scan(step, state, order)[0]

    def _score(self, state: Any, rows: Rows) -> tuple[jax.Array, jax.Array]:
        logits, _ = self.models[0].stateless_call(*state[:2], rows[0], training=False)
        loss = keras.losses.sparse_categorical_crossentropy(rows[1], logits, from_logits=True)
        return loss.mean(), 100 * (logits.argmax(-1) != rows[1]).mean()

    def train(self) -> None:
        train, held_out = self.data
        some_of_train = tuple(array[: len(held_out[0])] for array in train)
        streams = [_batch_rows(len(train[0]), seed) for seed in range(self.job.seeds)]
        steps = self.job.updates // CHECKS
        orders = (
            np.array([[next(stream) for _ in range(steps)] for stream in streams], "int32")
            for _ in range(CHECKS + 1)
        )
        self._restore()
        saved = time.monotonic()
        for _ in range(len(self.curve) + 1):
            order = next(orders)
        while len(self.curve) < CHECKS:
            start = time.perf_counter()
            self.state = self.advance(self.state, order, train)
            order = next(orders)
            jax.block_until_ready(self.state)
            seconds = time.perf_counter() - start
            loss, error = self.score(self.state, held_out)
            point = {
                "seconds": seconds,
                "train_loss": self.score(self.state, some_of_train)[0].tolist(),
                "loss": loss.tolist(),
                "error": error.tolist(),
                "norms": {},
            }
            self._assign(0)
            self.norms.on_epoch_end(0, point["norms"])
            self.curve.append(point)
            if time.monotonic() - saved > 60:
                self._save()
                saved = time.monotonic()
        seconds = round(sum(point["seconds"] for point in self.curve))
        print(self.job.key, np.round(self.curve[-1]["error"], 2), f"{seconds} s", flush=True)

    def finish(self) -> None:
        for seed in range(self.job.seeds):
            self._assign(seed)
        with _keras_lock:
            found = self.job.inspect(self.models)
            device = jax.devices()[0].device_kind
            self.results.add(**self.job.key, device=device, curve=self.curve, **found)
        self.checkpoint.unlink(missing_ok=True)

    def _assign(self, seed: int) -> None:
        variables = jax.tree.leaves(_variables(self.models[seed])[:2])
        for variable, values in zip(variables, jax.tree.leaves(self.state[:2]), strict=True):
            variable.assign(np.asarray(values)[seed])

    def _save(self) -> None:
        partial = self.checkpoint.with_suffix(".partial.npz")
        np.savez(partial, *jax.tree.leaves(self.state), curve=json.dumps(self.curve))
        partial.replace(self.checkpoint)

    def _restore(self) -> None:
        if self.checkpoint.exists():
            with np.load(self.checkpoint) as saved:
                leaves = [saved[f"arr_{i}"] for i in range(len(saved) - 1)]
                self.state = jax.tree.unflatten(jax.tree.structure(self.state), leaves)
                self.curve = json.loads(str(saved["curve"]))
