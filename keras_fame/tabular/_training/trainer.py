"""The whole recipe: percolation and selection, the committee, the student and its checks."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd

from keras_fame.tabular._data import Data
from keras_fame.tabular._encoder import in_batches
from keras_fame.tabular._training.committee import Committee
from keras_fame.tabular._training.members import MANY_LABELS
from keras_fame.tabular._training.network import Network, fit_network
from keras_fame.tabular._training.panel import Panel
from keras_fame.tabular._training.recipe import Choices, NetworkSettings, Recipe
from keras_fame.tabular._training.rows import Rows
from keras_fame.tabular._training.search import search, space
from keras_fame.tabular._training.served import Served
from keras_fame.tabular._training.student import fit_student
from keras_fame.tabular._training.table import Table
from keras_fame.tabular._training.traces import Traces
from keras_fame_runtime.internal import Column

Progress = Callable[[str, float], None]
"""Receives the name of a stage and the share of it that is done."""

_SHORT_RUN, _ONLY_RUN = 1 / 3, 2 / 3
_LEAST_VALIDATED = 10
_WORTH_A_FULL_RUN, _LITTLE_NOISE, _ENOUGH_LABELS = 0.35, 0.5, 1_000
_HOPELESS, _SELF_TEACHING_BONUS = 0.15, 0.3
_DIVERGED = 1.5
_LEADING = 0.5
"""Above this weight, a user's teachers get a student that could copy trees."""
_STUDENT_STEPS, _MOST_STUDENT_STEPS = 0.75, 4_800
_TRIAL_FOLDS = 3


@dataclass(frozen=True)
class Trained:
    """The outcome of training.

    Attributes:
        columns: Those of the served models' matrix.
        served: The models that ship.
        network: The percolated network's first run, which selected the auxiliary columns.
        committee: Each member's out-of-fold error and weight.
        choices: What validation chose.
    """

    columns: Sequence[Column]
    served: Served
    network: Network
    committee: pd.DataFrame
    choices: Choices


class Trainer:
    """Trains one model after another, reusing its traces and any committee that repeats."""

    def __init__(self, progress: Progress | None = None) -> None:
        self._progress = progress or (lambda stage, share: None)
        self._traces = Traces()
        self._untaught: dict[str, Committee] = {}

    def train(self, data: Data, recipe: Recipe, seed: int) -> Trained:
        with full_precision():
            return self._train(data, recipe, seed)

    def _train(self, data: Data, recipe: Recipe, seed: int) -> Trained:
        table = Table(data, seed)
        rows, labels = table.rows, int(table.rows.has_label.sum())
        settings = recipe.network_settings(labels)
        tuned = self._tune(rows, settings, recipe.tune, seed) if recipe.tune else {}
        settings = settings.changed(tuned)
        network, held_out = self.first_run(rows, settings, seed)

        queries, fresh = table.queries(seed)
        asked = np.concatenate([queries, fresh])
        committee = table.committee(
            asked,
            network.selected_aux,
            recipe,
            seed,
            self._untaught,
            functools.partial(self._progress, "convening the committee"),
        )
        panel = self.finished(Panel.of(committee, network, rows, held_out), rows, settings, seed)
        answers, expected = np.split(panel.answer(asked), [len(queries)])
        has_bins = labels >= MANY_LABELS or panel.weight_of(recipe.teachers) > _LEADING
        student = self.student(table, queries, answers, has_bins, settings, seed)

        # The student has seen the labels. Its errors are its teachers' plus those of copying.
        slips = rows.task.answers(in_batches(student, fresh, fresh.shape[1])) - expected
        unseen = panel.unseen_together()
        unseen = unseen.answering(unseen.answers + np.resize(slips, unseen.answers.shape))
        choices = Choices(settings, tuned, panel.share)
        return Trained(table.columns, table.serve(student, unseen), network, panel.roll(), choices)

    def first_run(
        self, rows: Rows, settings: NetworkSettings, seed: int
    ) -> tuple[Network, np.ndarray]:
        """Select the auxiliary columns. Return the network, and the rows that it did not see."""
        held_out = (rows.folds == 0) & (rows.has_label.sum() >= _LEAST_VALIDATED)
        seen = rows.take(rows.apart_from(held_out))
        settings = _shortened(settings, _ONLY_RUN if rows.can_spare_a_fold else _SHORT_RUN)
        return self._network(seen, settings, seed, "percolating"), held_out

    def finished(self, panel: Panel, rows: Rows, settings: NetworkSettings, seed: int) -> Panel:
        """Train in full a network that has earned it, unless it would memorize noisy labels."""
        if rows.can_spare_a_fold:
            return panel
        share = panel.share
        if rows.task.teaches_itself and share > _HOPELESS and not rows.has_label.all():
            share += _SELF_TEACHING_BONUS * (1 - share)  # That gain needs more than a short run.
        is_safe = panel.explained() > _LITTLE_NOISE or rows.has_label.sum() >= _ENOUGH_LABELS
        if share <= _WORTH_A_FULL_RUN or not is_safe:
            return panel
        network = self._network(rows, settings, seed, "percolating on all rows")
        # No row is left to validate it, but it must fit the labels that it has seen.
        if panel.loss_of(network, rows) <= _DIVERGED * panel.loss_of(panel.network, rows):
            return dataclasses.replace(panel, network=network, share=share)
        return panel

    def student(
        self,
        table: Table,
        queries: np.ndarray,
        answers: np.ndarray,
        has_bins: bool,
        settings: NetworkSettings,
        seed: int,
    ) -> keras.Model:
        return fit_student(
            table.rows.task,
            queries,
            answers,
            table.encoder.is_discrete,
            has_bins,
            table.components,
            min(round(_STUDENT_STEPS * settings.steps), _MOST_STUDENT_STEPS),
            seed,
            lambda done: self._progress("teaching the student", done),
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

        def losses(trial: dict[str, Any]) -> np.ndarray:
            settings = _shortened(defaults.changed(trial), _SHORT_RUN)
            stage, found = f"trial {next(numbers)} of {trials}", []
            for part in parts:
                network = self._network(rows.take(rows.apart_from(part)), settings, seed, stage)
                new = rows.take(part & rows.has_label)
                found.append(
                    new.weights * new.task.row_losses(network.predict(new.features), new.truth)
                )
            return np.concatenate(found)

        return search(space(defaults, has_aux=rows.aux is not None), losses, trials, seed)


def _shortened(settings: NetworkSettings, share: float) -> NetworkSettings:
    return dataclasses.replace(settings, steps=math.ceil(settings.steps * share))


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Raw columns overflow half precision, so table models are float32 under any global policy."""
    policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(policy)
