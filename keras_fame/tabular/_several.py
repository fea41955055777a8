"""A `y` of several columns, each with its own gaps, and the one model that serves them."""

import copy
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd
from keras import ops
from sklearn.base import is_classifier

from keras_fame._types import Tensor
from keras_fame.tabular._data import Data, as_targets
from keras_fame.tabular._frames import has_names
from keras_fame.tabular._merged import Part
from keras_fame.tabular._training.trainer import full_precision
from keras_fame_runtime.internal import Target, quoted, to_pandas

AS_TARGET = " (target)"
"""What tells a target, as an auxiliary column, from a column of the same name."""


class Arguments(NamedTuple):
    """Those of `fit`, as they were given, and `Data.cyclic`."""

    X: Any
    y: Any
    aux: Any = None
    has_label: Any = None
    groups: Any = None
    time: Any = None
    sample_weight: Any = None
    cyclic: Sequence[str] = ()


@dataclass(frozen=True)
class Share:
    """Those targets that one network learns.

    Attributes:
        estimator: One for them alone, like the `arguments`.
        names: Their names, or `y0`, `y1`, ... if they had none.
        positions: Their places among all targets.
    """

    estimator: Any
    arguments: Arguments
    names: list[str]
    positions: list[int]

    @property
    def name(self) -> str:
        return ", ".join(self.names)


def shares(estimator: Any, given: Arguments, *, singly: bool) -> list[Share]:
    """Divide the columns of `y`, or return nothing if it is no table.

    Unless they go `singly`, columns that are known in the same rows stay together.
    """
    y, has_label = to_pandas(given.y), given.has_label
    if not isinstance(y, pd.DataFrame):
        y = as_targets(y)
    if y.ndim != 2:
        return []
    names, present = target_names(y), ~np.asarray(pd.isna(y))
    for name in pd.Index(names)[pd.Index(names).duplicated()]:
        raise ValueError(f"y has two columns named {quoted(name)}. Rename one.")
    together: dict[Any, list[int]] = {}
    for position, rows in enumerate(present.T):
        together.setdefault(position if singly else rows.tobytes(), []).append(position)

    def share(positions: list[int]) -> Share:
        own = positions if len(positions) > 1 else positions[0]
        arguments = given._replace(y=(y.iloc if isinstance(y, pd.DataFrame) else y)[:, own])
        if has_label is not None and np.size(has_label) == len(y):
            # A row that is said to have a label and has none stays as it is, to be refused.
            stays = present[:, positions[0]] | ~present.any(axis=1)
            arguments = arguments._replace(has_label=np.where(stays, np.ravel(has_label), False))
        copy = _for_target(estimator, positions[0], len(names))
        return Share(copy, arguments, [names[position] for position in positions], positions)

    return list(map(share, together.values()))


def target_names(y: Any) -> list[str]:
    """Those of a table's columns, or `y0`, `y1`, ... if it has none."""
    if has_names(y):
        return [str(name) for name in y.columns]
    return [f"y{position}" for position in range(y.shape[1])]


def _for_target(estimator: Any, position: int, count: int) -> Any:
    copied = copy.copy(estimator)
    if not isinstance(weights := getattr(estimator, "class_weight", None), list):
        return copied
    if len(weights) != count:
        raise ValueError(
            f"class_weight has {len(weights)} entries for {count} targets. Give one for each, or "
            "one for all."
        )
    return copied.set_params(class_weight=weights[position])


def with_each_other(every: Sequence[Data], several: Sequence[Share]) -> list[Data]:
    """Each share's data, with the targets that can teach it after its auxiliary columns."""

    def labels(data: Data, share: Share) -> dict[str, pd.Series]:
        columns = pd.DataFrame(data.targets.reshape(len(data.targets), -1), columns=share.names)
        if is_classifier(share.estimator):
            columns = columns.astype(str).astype("category")
        return {name: values.where(data.has_label) for name, values in columns.items()}

    def taught(own: Data) -> Data:
        aux = {} if own.aux is None else dict(own.aux.reset_index(drop=True).items())
        for data, columns in zip(every, targets, strict=True):
            # A much rarer target has next to nothing to teach, and can disturb the training.
            if data is own or 2 * data.has_label.sum() < own.has_label.sum():
                continue
            for name, values in columns.items():
                while name in aux or name in own.main:
                    name += AS_TARGET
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
