"""The whole recipe: percolation and selection, the committee, the student and its checks."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_fame.tabular._data import Data
from keras_fame.tabular._encoder import Encoder, in_batches
from keras_fame.tabular._training.auxiliary import gated_input, teachers_view
from keras_fame.tabular._training.committee import Committee, Sitting, View
from keras_fame.tabular._training.made_up import made_up_rows
from keras_fame.tabular._training.network import Network, fit_network
from keras_fame.tabular._training.out_of_fold import OutOfFold, share_of
from keras_fame.tabular._training.recipe import Choices, NetworkSettings, Recipe
from keras_fame.tabular._training.rows import FOLDS, Rows, at_most
from keras_fame.tabular._training.search import search, space
from keras_fame.tabular._training.served import Served, serve
from keras_fame.tabular._training.splits import clusters, training_folds
from keras_fame.tabular._training.student import fit_student
from keras_fame.tabular._training.traces import Traces
from keras_fame_runtime.internal import Column, describe, to_matrix

Progress = Callable[[str, float], None]
"""Receives the name of a stage and the share of it that is done."""

_NETWORK_PRIOR, _WORTH_A_REFIT = 0.3, 0.45
_LEAST_VALIDATED = 10
_COMMITTEE_ROWS, _STUDENT_ROWS, _MADE_UP_ROWS = 40_000, 60_000, 8_000
_MOST_VALUES = 6_000_000
_STUDENT_STEPS, _MOST_STUDENT_STEPS = 1.5, 9_600
_TRIAL_FOLDS, _TRIAL_STEPS = 3, 1 / 3


@dataclass(frozen=True)
class Trained:
    """The outcome of training.

    Attributes:
        columns: Those of the served models' matrix.
        served: The models that ship.
        network: The percolated network.
        committee: Each member's out-of-fold error and weight.
        choices: What validation chose.
    """

    columns: Sequence[Column]
    served: Served
    network: Network
    committee: pd.DataFrame
    choices: Choices


class Trainer:
    """Trains one model after another, reusing the training steps that it has traced."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress or (lambda stage, share: None)
        self._traces = Traces()

    def train(self, data: Data, recipe: Recipe, seed: int) -> Trained:
        with full_precision():
            return self._train(data, recipe, seed)

    def _train(self, data: Data, recipe: Recipe, seed: int) -> Trained:
        table = _Table(data, seed)
        rows, task = table.rows, table.rows.task
        labels = int(rows.has_label.sum())
        settings = recipe.network_settings(labels)
        tuned = self._tune(rows, settings, recipe.tune, seed) if recipe.tune else {}
        settings = dataclasses.replace(settings, **tuned)
        held_out = (rows.folds == 0) & (labels >= _LEAST_VALIDATED)
        network = self._network(rows.take(~held_out), settings, seed, "percolating")

        self._progress("convening the committee", 0)
        real, queries = table.queries(seed)
        committee = table.committee(queries, network.selected_aux, recipe, seed)
        unseen = committee.unseen()
        calibrated = task.calibration(unseen.answers, unseen.truth, unseen.weights)
        unseen, answers = (
            unseen.answering(calibrated(unseen.answers)),
            calibrated(committee.answer()),
        )

        members, share = dict(committee.members), 0.0
        if held_out.any():
            others = unseen.take(held_out[unseen.rows])
            members["network"] = others.answering(network.predict(rows.features[others.rows]))
            share = share_of(members["network"], others, _NETWORK_PRIOR, 1 - rows.is_ordered / 2)
        if share > _WORTH_A_REFIT and rows.fold_count <= FOLDS:
            refitted = self._network(rows, settings, seed, "percolating on all rows")
            network = dataclasses.replace(network, model=refitted.model)
        if share:
            answers = (1 - share) * answers + share * network.predict(queries)

        student = fit_student(
            task,
            queries,
            answers.astype("float32"),
            table.encoder.is_discrete,
            labels,
            min(round(_STUDENT_STEPS * settings.steps), _MOST_STUDENT_STEPS),
            seed,
            lambda done: self._progress("teaching the student", done),
        )
        # The student has seen these rows, so its errors are the committee's plus those of copying.
        some = np.random.default_rng(seed).integers(real, size=len(unseen.rows))
        copied = task.answers(in_batches(student, queries[some], queries.shape[1]))
        unseen = dataclasses.replace(unseen, truth=unseen.truth - (copied - answers[some]))

        weights = [*((1 - share) * committee.weights), share]
        return Trained(
            table.columns,
            table.serve(student, unseen),
            network,
            _roll(members, weights),
            Choices(settings, tuned, share),
        )

    def _network(self, rows: Rows, settings: NetworkSettings, seed: int, stage: str) -> Network:
        return fit_network(
            rows, settings, seed, self._traces, lambda done: self._progress(stage, done)
        )

    def _tune(
        self, rows: Rows, defaults: NetworkSettings, trials: int, seed: int
    ) -> dict[str, float]:
        """Score each trial by short runs of the network on the first folds."""
        parts, numbers = rows.validation_parts()[:_TRIAL_FOLDS], itertools.count(1)
        steps = max(round(defaults.steps * _TRIAL_STEPS), 1)

        def losses(trial: dict[str, Any]) -> np.ndarray:
            settings = dataclasses.replace(defaults, **trial, steps=steps)
            stage, found = f"trial {next(numbers)} of {trials}", []
            for part in parts:
                network = self._network(rows.take(~part), settings, seed, stage)
                new = rows.take(part & rows.has_label)
                found.append(
                    new.weights * new.task.row_losses(network.predict(new.features), new.truth)
                )
            return np.concatenate(found)

        return search(space(defaults, has_aux=rows.aux is not None), losses, trials, seed)


class _Table:
    """The rows that training can learn from, encoded."""

    def __init__(self, data: Data, seed: int) -> None:
        every_column = describe(data.main)
        self.data = data = data.informative()
        # A category that only an uninformative row has is as good as unseen.
        self.columns = [
            dataclasses.replace(column, categories=seen.categories)
            for column, seen in zip(every_column, describe(data.main), strict=True)
        ]
        self.matrix = to_matrix(data.main, self.columns)
        self.encoder = Encoder(self.columns, self.matrix)
        if not len(self.encoder.sources):
            raise ValueError(
                "Every main column is constant or an identifier. Add a column to predict from."
            )
        task = data.task.scaled_to(data.targets[data.has_label])
        folds, is_ordered = training_folds(data, seed)
        self.rows = Rows(
            task,
            self.encoder.transform(self.matrix),
            (task.encode(data.targets) * data.has_label[:, None]).astype("float32"),
            data.has_label,
            (data.weights / data.weights[data.has_label].mean()).astype("float32"),
            folds,
            None if data.aux is None else gated_input(data.aux),
            is_ordered,
        )

    def _room(self, most: int) -> int:
        width = self.rows.features.shape[1] + 10 * self.rows.task.outputs
        return int(np.clip(_MOST_VALUES // width, 2_000, most))

    def queries(self, seed: int) -> tuple[int, np.ndarray]:
        """The rows on which the student learns, and how many of them, the first, are real."""
        features, encoder = self.rows.features, self.encoder
        real = features[at_most(self._room(_STUDENT_ROWS), np.ones(len(features), bool), seed)]
        count = min(self._room(_MADE_UP_ROWS), 100 * len(real))
        made_up = made_up_rows(real, encoder.sources, encoder.is_discrete, count, seed)
        return len(real), np.concatenate([real, made_up])

    def committee(
        self, queries: np.ndarray, selected: np.ndarray, recipe: Recipe, seed: int
    ) -> Committee:
        has_label, room = self.rows.has_label, self._room(_COMMITTEE_ROWS)
        scored = has_label & (self.rows.folds == 0)
        pools = (scored, room), (has_label & ~scored, room), (~has_label, room // 4)
        sample = np.sort(np.concatenate([at_most(most, pool, seed) for pool, most in pools]))
        rows, sources = dataclasses.replace(self.rows, aux=None).take(sample), self.encoder.sources
        aux, measured = None, np.zeros(len(rows))
        if self.data.aux is not None and selected.any():
            aux, measured = teachers_view(self.data.aux.iloc[sample, selected], rows)
        sitting = Sitting(rows, queries, recipe.teachers, recipe.n_jobs, seed)
        main = View(rows.features, sources, np.zeros(len(sources), bool))
        committee = sitting.convene(main, aux, measured)
        members = {
            name: dataclasses.replace(each, rows=sample[each.rows])
            for name, each in committee.members.items()
        }
        return dataclasses.replace(committee, members=members)

    def serve(self, student: keras.Model, unseen: OutOfFold) -> Served:
        scored = self.data.take(unseen.rows)
        units = clusters(len(unseen.rows), scored.groups, scored.time)
        observations = len(np.unique(units))
        return serve(
            student, self.columns, self.encoder, self.matrix, self.rows, unseen, observations
        )


def _roll(members: Mapping[str, OutOfFold], weights: Sequence[float]) -> pd.DataFrame:
    entries = [
        (name, unseen.error(), float(weight), len(unseen.rows))
        for (name, unseen), weight in zip(members.items(), weights, strict=False)
    ]
    table = pd.DataFrame(entries, columns=["member", "error", "weight", "scored_rows"])
    return table.set_index("member").sort_values("weight", ascending=False, kind="stable")


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Raw columns overflow half precision, so table models are float32 under any global policy."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
