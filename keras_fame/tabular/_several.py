"""A `y` of several columns, each with its own gaps, and the one model that serves them."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import ops

from keras_fame._types import Tensor
from keras_fame.tabular._data import Data, as_targets
from keras_fame.tabular._frames import has_names
from keras_fame.tabular._merged import Part
from keras_fame.tabular._training.trainer import full_precision
from keras_fame_runtime.internal import Target, as_auxiliary, to_pandas


@dataclass(frozen=True)
class Share:
    """Those columns of `y` that one network learns.

    Attributes:
        name: Their names, or `y0`, `y1`, ... if they had none.
        positions: Their places in `y`.
        y: The argument for a fit on them alone, like `has_label`.
    """

    name: str
    positions: list[int]
    y: Any
    has_label: Any


def shares(y: Any, has_label: Any, classify: bool) -> list[Share]:
    """Numbers that are known in the same rows stay together. Nothing, if that leaves one share."""
    y = to_pandas(y)
    if not isinstance(y, pd.DataFrame):
        y = as_targets(y)
    if y.ndim != 2 or y.shape[1] < 2:
        return []
    frame = pd.DataFrame(y)
    names = [str(name) if has_names(y) else f"y{name}" for name in frame.columns]
    present = frame.notna().to_numpy()
    together: dict[Any, list[int]] = {}
    for position, rows in enumerate(present.T):
        together.setdefault(position if classify else rows.tobytes(), []).append(position)

    def own_rows(position: int) -> Any:
        given = np.ravel(has_label)
        if has_label is None or len(given) != len(frame):
            return has_label
        # A row that is said to have a label and has none stays as it is, to be refused.
        return np.where(present[:, position] | ~present.any(axis=1), given, False)

    found = [
        Share(
            ", ".join(names[position] for position in positions),
            positions,
            frame.iloc[:, positions if len(positions) > 1 else positions[0]],
            own_rows(positions[0]),
        )
        for positions in together.values()
    ]
    return found if len(found) > 1 else []


def taught_by_the_others(own: Data, every: Sequence[Data], classify: bool) -> Data:
    """The data with the other targets after its auxiliary columns, which are all numbered."""
    columns = [
        as_auxiliary(pd.Series(values).where(data.has_label), classify)
        for data in every
        if data is not own
        for values in data.targets.reshape(len(data.targets), -1).T
    ]
    given = [] if own.aux is None else [own.aux.reset_index(drop=True)]
    aux = pd.concat([*given, *columns], axis="columns", ignore_index=True).rename(columns=str)
    return dataclasses.replace(own, aux=aux)


def side_by_side(whole: Part, targets: Sequence[Target], positions: Sequence[list[int]]) -> Part:
    """Merged regressors with the outputs of a single one: a column for each of `y`'s."""
    order = np.argsort(np.concatenate(positions)).astype("int32")

    def joined(model: keras.Model, stem: str) -> Tensor:
        values = ops.concatenate([model.output[target.output(stem)] for target in targets], axis=1)
        return keras.layers.Identity(name=stem)(ops.take(values, order, axis=1))

    plain, checked = whole.model, whole.checked_model
    with full_precision():
        outputs = {stem: joined(checked, stem) for stem in ("prediction", "lower", "upper")}
        for stem in ("reasons", "unfamiliar"):
            flags = [checked.output[target.output(stem)] for target in targets]
            outputs[stem] = keras.layers.Maximum(name=stem)(flags)
        return Part(
            whole.columns,
            keras.Model(plain.input, joined(plain, "prediction"), name=plain.name),
            keras.Model(checked.input, outputs, name=checked.name),
        )
