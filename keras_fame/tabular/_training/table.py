"""One table's rows, encoded, and the share of them that each stage of training can afford."""

import dataclasses
from collections.abc import Callable

import joblib
import keras
import numpy as np

from keras_fame.tabular._data import Data
from keras_fame.tabular._encoder import Encoder
from keras_fame.tabular._training.auxiliary import gated_input, teachers_view
from keras_fame.tabular._training.committee import Committee, Sitting, View
from keras_fame.tabular._training.components import Components
from keras_fame.tabular._training.envelope import Envelope
from keras_fame.tabular._training.families import families_for
from keras_fame.tabular._training.made_up import made_up_rows
from keras_fame.tabular._training.members import MANY_LABELS
from keras_fame.tabular._training.out_of_fold import OutOfFold
from keras_fame.tabular._training.recipe import Recipe
from keras_fame.tabular._training.rows import Rows, at_most
from keras_fame.tabular._training.served import Served, serve
from keras_fame.tabular._training.splits import check_room, clusters, training_folds
from keras_fame.tabular._training.tails import choose_caps, choose_logs, choose_tails
from keras_fame_runtime.internal import describe, to_matrix

_COMMITTEE_ROWS, _STUDENT_ROWS, _MADE_UP_ROWS = 40_000, 60_000, 8_000
_COMMITTEE_VALUES, _STUDENT_VALUES = 4_000_000, 20_000_000
_FRESH_ROWS = 300


class Table:
    """The rows that training can learn from, encoded."""

    def __init__(self, data: Data, seed: int) -> None:
        every_column = describe(data.main)
        self.data = data = data.informative()
        # A category that only an uninformative row has is as good as unseen.
        self.columns = [
            dataclasses.replace(column, categories=seen.categories)
            for column, seen in zip(every_column, describe(data.main, data.groups), strict=True)
        ]
        self.matrix = to_matrix(data.main, self.columns)
        task = data.task.scaled_to(data.targets[data.has_label])
        truth = task.encode(data.targets).astype("float32", copy=False)
        truth[~data.has_label] = 0
        caps = choose_caps(self.columns, self.matrix, truth, data.has_label, seed)
        logs = choose_logs(self.columns, self.matrix, truth, data.has_label, seed)
        logs = {column: sign for column, sign in logs.items() if column not in caps}
        self.encoder = Encoder(self.columns, self.matrix, logs, caps | data.without_trends())
        if not len(self.encoder.sources):
            raise ValueError(
                "Every main column is constant or an identifier. Add a column to predict from."
            )
        folds, is_ordered = training_folds(data, seed)
        choose_tails(self.encoder, self.matrix, truth, data.has_label, seed)
        self.encoder.learn_gaps(self.matrix)
        self.rows = Rows(
            task,
            self.encoder.transform(self.matrix),
            truth,
            data.has_label,
            (data.weights / data.weights[data.has_label].mean()).astype("float32"),
            folds,
            None if data.aux is None else gated_input(data.aux),
            is_ordered,
            is_ordered and data.groups is not None,
            data.time,
            data.gap if is_ordered else 0,
            data.targets,
        )
        self.envelope = Envelope(self.rows.features, self.encoder.is_continuous)
        self.components = Components.of(self.rows.features, self.encoder.is_reading)
        for part in self.rows.validation_parts():
            check_room(self.rows.apart_from(part), data)

    def _room(self, most: int, values: int) -> int:
        width = self.rows.features.shape[1] + self.rows.task.outputs
        return int(np.clip(values // width, 2_000, most))

    def queries(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows on which the student learns, real and made up, and fresh ones to test it on."""
        features, layout = self.rows.features, (self.encoder.sources, self.encoder.is_discrete)
        every = np.ones(len(features), bool)
        real = features[at_most(self._room(_STUDENT_ROWS, _STUDENT_VALUES), every, seed)]
        wanted = _MADE_UP_ROWS * np.clip(self.rows.task.free_outputs / 3, 1, 3)  # More to copy.
        count = min(self._room(round(wanted), _STUDENT_VALUES), 100 * len(real))
        made_up = self.envelope.held(made_up_rows(real, *layout, count + _FRESH_ROWS, seed))
        return np.concatenate([real, made_up[:count]]), made_up[count:]

    def committee(
        self,
        queries: np.ndarray,
        selected: np.ndarray,
        recipe: Recipe,
        seed: int,
        untaught: dict[str, Committee] | None = None,
        progress: Callable[[float], None] = lambda done: None,
    ) -> Committee:
        """`untaught` keeps the last committee without teachers, which a comparison needs thrice."""
        has_label, room = self.rows.has_label, self._room(_COMMITTEE_ROWS, _COMMITTEE_VALUES)
        scored = has_label & (self.rows.folds == 0)
        pools = (scored, room), (has_label & ~scored, room), (~has_label, room // 4)
        sample = np.sort(np.concatenate([at_most(most, pool, seed) for pool, most in pools]))
        rows, sources = dataclasses.replace(self.rows, aux=None).take(sample), self.encoder.sources
        aux, measured = None, np.zeros(len(rows))
        if self.data.aux is not None and selected.any():
            aux, measured = teachers_view(self.data.aux.iloc[sample, selected], rows)
        labels, spare = rows.has_label.sum(), (~rows.has_label & (measured > 0)).sum()
        if labels >= MANY_LABELS and spare < labels / 10:
            aux = None  # Teachers would have next to nothing to add to the labels.
        families = families_for(rows, self.components)
        sitting = Sitting(rows, queries, families, recipe.teachers, recipe.n_jobs, seed, progress)
        main = View(
            rows.features, sources, self.encoder.is_continuous, np.zeros(len(sources), bool)
        )
        kept = untaught if aux is None and untaught is not None else {}
        key = joblib.hash((rows, sources, queries, list(recipe.teachers), seed))
        committee = kept.get(key) or sitting.convene(main, aux, measured)
        kept.clear()
        kept[key] = committee
        members = {
            name: dataclasses.replace(each, rows=sample[each.rows])
            for name, each in committee.members.items()
        }
        return dataclasses.replace(committee, members=members)

    def serve(self, student: keras.Model, unseen: OutOfFold) -> Served:
        scored = self.data.take(unseen.rows)
        units = clusters(len(unseen.rows), scored.groups, scored.time)
        observations = len(np.unique(units))
        stages = self.encoder, self.envelope, student
        return serve(*stages, self.columns, self.matrix, self.rows, unseen, observations)
