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
from keras_fame_runtime.internal import Target, as_auxiliary, can_teach, quoted, to_pandas


@dataclass(frozen=True)
class Share:
    """Those columns of `y` that one network learns.

    Attributes:
        names: Their names, or `y0`, `y1`, ... if they had none.
        positions: Their places in `y`.
        y: The argument for a fit on them alone, like `has_label`.
    """

    names: list[str]
    positions: list[int]
    y: Any
    has_label: Any

    @property
    def name(self) -> str:
        return ", ".join(self.names)


def shares(y: Any, has_label: Any, *, singly: bool) -> list[Share]:
    """Divide `y`, or return nothing if that leaves one share.

    Unless they go `singly`, columns that are known in the same rows stay together.
    """
    y = to_pandas(y)
    if not isinstance(y, pd.DataFrame):
        y = as_targets(y)
    if y.ndim != 2 or y.shape[1] < 2:
        return []
    frame = pd.DataFrame(y)
    names = [str(name) if has_names(y) else f"y{name}" for name in frame.columns]
    for name in pd.Index(names)[pd.Index(names).duplicated()]:
        raise ValueError(f"y has two columns named {quoted(name)}. Rename one.")
    present = frame.notna().to_numpy()
    together: dict[Any, list[int]] = {}
    for position, rows in enumerate(present.T):
        together.setdefault(position if singly else rows.tobytes(), []).append(position)

    def own_rows(position: int) -> Any:
        given = np.ravel(has_label)
        if has_label is None or len(given) != len(frame):
            return has_label
        # A row that is said to have a label and has none stays as it is, to be refused.
        return np.where(present[:, position] | ~present.any(axis=1), given, False)

    found = [
        Share(
            [names[position] for position in positions],
            positions,
            frame.iloc[:, positions if len(positions) > 1 else positions[0]],
            own_rows(positions[0]),
        )
        for positions in together.values()
    ]
    return found if len(found) > 1 else []


def as_one_column(y: Any) -> Any:
    """A table of one column as that column. Anything else stays as it is."""
    y = to_pandas(y)
    if np.ndim(y) != 2 or np.shape(y)[1] != 1:
        return y
    return y.iloc[:, 0] if isinstance(y, pd.DataFrame) else as_targets(y)[:, 0]


def with_each_other(every: Sequence[Data], several: Sequence[Share], classify: bool) -> list[Data]:
    """Each share's data, with the targets that can teach it after its auxiliary columns."""

    def labels(data: Data, share: Share) -> dict[str, pd.Series]:
        columns = data.targets.reshape(len(data.targets), -1).T
        return {
            name: as_auxiliary(pd.Series(values).where(data.has_label), classify)
            for name, values in zip(share.names, columns, strict=True)
        }

    def taught(own: Data) -> Data:
        aux = {} if own.aux is None else dict(own.aux.reset_index(drop=True).items())
        for data, columns in zip(every, targets, strict=True):
            if data is own or not can_teach(data.has_label.sum(), own.has_label.sum()):
                continue
            for name, values in columns.items():
                while name in aux:
                    name += " (target)"
                aux[name] = values
        return dataclasses.replace(own, aux=pd.DataFrame(aux) if aux else None)

    targets = [labels(*pair) for pair in zip(every, several, strict=True)]
    return [taught(data) for data in every]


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
