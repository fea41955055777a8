"""A file of newly labelled rows, read in the roles that a model was trained with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from keras_fame_runtime._messages import Remedy, first_cell, quoted, warn
from keras_fame_runtime._reading.cells import read_column
from keras_fame_runtime._reading.files import Layout
from keras_fame_runtime._reading.header import count_names
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._reading.text import MISSING_WORDS
from keras_fame_runtime._reading.votes import with_shown_notation
from keras_fame_runtime._roles import Roles, read_order, read_weights
from keras_fame_runtime._schema import Column
from keras_fame_runtime._spec import TableSpec
from keras_fame_runtime._values import are_wild


@dataclass(frozen=True)
class LabelledRows:
    """Columns by their role, indexed by the file's row numbers.

    Attributes:
        main: The model's input.
        target: Numbers or labels, with a gap in each row that has none.
        weights: `None` if training had none or the file lacks them, like `groups` and `time`.
    """

    main: pd.DataFrame
    target: pd.Series
    weights: pd.Series | None
    groups: pd.Series | None
    time: pd.Series | None

    @classmethod
    def read(
        cls, spec: TableSpec, path: Path, target: str, layout: Layout, notation: Notation
    ) -> Self:
        names = [column.name for column in spec.columns]
        if target in names:
            raise ValueError(f"{quoted(target)} is an input of the model. Name its target.")
        rows, roles = spec.open_file(path, layout, notation), spec.roles or Roles(target)
        kind = (
            Column(target, "category", spec.classes) if spec.classes else Column(target, "number")
        )
        table = rows.select([*spec.columns, kind])
        labels = table.pop(target)
        if spec.classes:
            texts = labels.astype(object)
            is_gap = texts.map(lambda text: str(text).lower() in MISSING_WORDS)
            labels = texts.where(texts.isin(spec.classes) | ~is_gap.astype(bool))
        elif len(wild := labels[are_wild(labels.to_numpy())]):
            cause = f"{first_cell(wild)} lies far outside the other targets, and is scored."
            warn(cause, Remedy.MISSING_CODE, f"{wild.iloc[0]:.12g}")
        if not labels.count():
            raise ValueError(f"No row has a value in {quoted(target)}. Pass labelled rows.")

        def stored(name: str | None, instead: str) -> pd.Series | None:
            if name is None:
                return None
            if not count_names(list(rows.cells.columns), [name]):
                warn(f"The table has no column {quoted(name)}, so {instead}.")
                return None
            return rows.named([name]).iloc[:, 0]

        weights = stored(roles.weight, "all rows count alike, unlike in training")
        groups = stored(roles.group, "rows are taken to err independently")
        time = stored(roles.time, "rows are taken in the file's order")
        if weights is not None:
            shown = with_shown_notation(weights.to_frame(), rows.notation)
            weights = read_weights(weights, shown, labels.notna())
        if groups is not None:
            groups = read_column(groups, rows.notation, "category")
        if time is not None:
            time = read_order(time, with_shown_notation(time.to_frame(), rows.notation))
        return cls(table, labels, weights, groups, time)
