"""Resumable `model.fit` runs for the scripts in this folder."""

import argparse
import dataclasses
import re
import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import keras_fame
from benchmarks._common import Results

BATCH = 250

Rows = tuple[np.ndarray, np.ndarray]
Record = dict[str, Any]


@dataclasses.dataclass
class Job:
    """One network trained from one seed.

    Attributes:
        fields: With `updates` and `seed`, what identifies the job in the results.
        build: Returns a compiled model that predicts logits.
        inspect: Returns further results, given the trained model.
        checks: How often the run is scored and backed up.
    """

    fields: Record
    build: Callable[[], keras.Model]
    updates: int
    seed: int = 0
    inspect: Callable[[keras.Model], Record] = lambda model: {}
    checks: int = 1


class Runner:
    """Trains the jobs that have no record yet. Scores always come from float32 arithmetic."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.results = Results(options.results)
        self.precision = options.precision

    @staticmethod
    def add_options(parser: argparse.ArgumentParser, name: str) -> None:
        parser.add_argument("--precision", choices=("float32", "mixed_bfloat16"), default="float32")
        parser.add_argument("--results", type=Path, default=Path(f"results/{name}.jsonl"))

    def run(self, jobs: Sequence[Job], train: Rows, held_out: Rows) -> pd.DataFrame:
        """Return a row for each job, with its final `error` and `loss` and its `curve`."""
        records = []
        for job in jobs:
            key = {**job.fields, "updates": job.updates, "seed": job.seed}
            if not self.results.find(**key):
                name = re.sub(r"[^\w.]+", "-", " ".join(map(str, key.values())))
                folder = self.results.path.with_suffix("") / name
                self.results.add(**key, **self._train(job, train, held_out, folder))
                shutil.rmtree(folder)
            records.append(self.results.find(**key)[0])
        return pd.DataFrame(records)

    def _train(self, job: Job, train: Rows, held_out: Rows, folder: Path) -> Record:
        if job.updates % job.checks:
            raise ValueError(f"The number of updates must be a multiple of {job.checks}.")
        folder.mkdir(parents=True, exist_ok=True)
        exact, model = (_built(job, precision) for precision in ("float32", self.precision))
        model.fit(
            _batches(train, job.seed),
            epochs=job.checks,
            steps_per_epoch=job.updates // job.checks,
            shuffle=False,
            verbose=0,
            callbacks=[
                _Score(exact, train, held_out),
                keras_fame.diagnostics.WeightNormLogger(),  # Reads the start before the restore.
                keras.callbacks.CSVLogger(folder / "curve.csv", append=True),
                keras.callbacks.BackupAndRestore(folder / "backup", delete_checkpoint=False),
            ],
        )
        exact.set_weights(model.get_weights())
        curve = pd.read_csv(folder / "curve.csv").drop_duplicates("epoch", keep="last")
        curve = curve.dropna(axis="columns", how="all")
        error, loss = score(keras_fame.collapse(exact), held_out)
        return {
            "precision": self.precision,
            "error": error,
            "loss": loss,
            "seconds": curve.seconds.sum(),
            "curve": curve.to_dict("list"),
            **job.inspect(exact),
        }


def hold_out(rows: Rows, count: int) -> tuple[Rows, Rows]:
    """Split off `count` random validation rows, the same ones in every run."""
    parts = np.split(np.random.default_rng(0).permutation(len(rows[0])), [-count])
    train, validation = ((rows[0][part], rows[1][part]) for part in parts)
    return train, validation


def score(model: keras.Model, rows: Rows) -> tuple[float, float]:
    """Return the error in percent and the log loss."""
    logits = model.predict(rows[0], batch_size=4 * BATCH, verbose=0)
    losses = keras.losses.sparse_categorical_crossentropy(rows[1], logits, from_logits=True)
    return float(100 * np.mean(logits.argmax(1) != rows[1])), float(np.mean(losses))


def mean_and_spread(errors: pd.Series) -> str:
    return f"{errors.mean():.2f}" + (f" ± {errors.std():.2f}" if len(errors) > 1 else "")


def _built(job: Job, precision: str) -> keras.Model:
    keras.utils.set_random_seed(job.seed)
    keras.config.set_dtype_policy(precision)
    model = job.build()
    keras.config.set_dtype_policy("float32")
    return model


def _batches(rows: Rows, seed: int) -> tf.data.Dataset:
    x, y = map(tf.constant, rows)
    order = tf.data.Dataset.range(len(x)).shuffle(len(x), seed).repeat().batch(BATCH, True)
    return order.map(lambda batch: (tf.gather(x, batch), tf.gather(y, batch)))


class _Score(keras.callbacks.Callback):
    """Logs the processor time of training, and the noise-free scores of a float32 copy."""

    def __init__(self, exact: keras.Model, train: Rows, held_out: Rows) -> None:
        super().__init__()
        self.exact, self.held_out = exact, held_out
        self.train = train[0][: len(held_out[0])], train[1][: len(held_out[0])]

    def on_epoch_begin(self, epoch: int, logs: Record | None = None) -> None:
        self.start = time.process_time()

    def on_epoch_end(self, epoch: int, logs: Record) -> None:
        logs["seconds"] = time.process_time() - self.start
        self.exact.set_weights(self.model.get_weights())
        logs["held_out_error"], logs["held_out_loss"] = score(self.exact, self.held_out)
        logs["train_loss"] = score(self.exact, self.train)[1]
