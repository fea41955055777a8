"""One served model from those that were trained for different targets."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import keras
import numpy as np
from keras import ops

from keras_fame._types import Tensor
from keras_fame.tabular._training.served import CHECKED
from keras_fame.tabular._training.trainer import full_precision
from keras_fame_runtime.internal import Column, Target, plain_names


@dataclass(frozen=True)
class Part:
    """A plain and a checked model, and the columns of the matrix that they take."""

    columns: Sequence[Column]
    model: keras.Model
    checked_model: keras.Model


def merged(
    parts: Sequence[Part], targets: Sequence[Target], names: Sequence[str]
) -> tuple[Part, list[Target]]:
    """The models with one input, and each target with the suffix that its outputs now have.

    A single part stays as it is.
    """
    if len(parts) == 1:
        return parts[0], list(targets)
    columns = [
        dataclasses.replace(
            same[0], categories=tuple(sorted({text for each in same for text in each.categories}))
        )
        for same in zip(*(part.columns for part in parts), strict=True)
    ]
    endings = plain_names(names, as_endings=True)
    targets = [
        dataclasses.replace(target, name=name, suffix=f"_{ending}", unseen=_unseen(part, columns))
        for part, target, name, ending in zip(parts, targets, names, endings, strict=True)
    ]
    with full_precision():
        inputs, plain = keras.Input((len(columns),), name="features"), {}
        checked: dict[str, Tensor] = {}
        for part, target in zip(parts, targets, strict=True):
            own = recoded(inputs, columns, part.columns)
            plain[target.output()] = _renamed(part.model, target.output())(own)
            outputs = _renamed(part.checked_model, CHECKED + target.suffix)(own)
            checked |= {target.output(stem): values for stem, values in outputs.items()}
        model = keras.Model(inputs, plain, name="table_model")
        return Part(columns, model, keras.Model(inputs, checked, name=CHECKED)), targets


def recoded(matrix: Tensor, shared: Sequence[Column], own: Sequence[Column]) -> Tensor:
    """The matrix for a model that knows fewer categories. It takes the others for gaps.

    A lookup table would be shorter, but quantization takes one for weights.
    """
    pairs = list(zip(shared, own, strict=True))
    changed = [i for i, (x, y) in enumerate(pairs) if len(x.categories) != len(y.categories)]
    if not changed:
        return matrix
    levels = max(len(shared[column].categories) for column in changed)
    positions = np.zeros((len(changed), levels), "float32")  # From 1, so that 0 is none.
    for row, column in zip(positions, changed, strict=True):
        kept = np.flatnonzero(np.isin(shared[column].categories, own[column].categories))
        row[kept] = np.arange(len(kept)) + 1
    values = ops.expand_dims(ops.take(matrix, np.array(changed, "int32"), axis=1), 2)
    is_level = ops.equal(values, np.arange(levels, dtype="float32"))
    found = ops.max(ops.where(is_level, positions, 0.0), axis=2)
    codes = ops.where(ops.equal(found, 0.0), np.nan, ops.subtract(found, 1.0))
    order = np.arange(len(shared), dtype="int32")
    order[changed] = len(shared) + np.arange(len(changed))
    return ops.take(ops.concatenate([matrix, codes], axis=1), order, axis=1)


def _unseen(part: Part, shared: Sequence[Column]) -> dict[str, list[str]]:
    pairs = zip(shared, part.columns, strict=True)
    lacking = {x.name: sorted(set(x.categories) - set(own.categories)) for x, own in pairs}
    return {name: categories for name, categories in lacking.items() if categories}


def _renamed(model: keras.Model, name: str) -> keras.Model:
    return keras.Model(model.input, model.output, name=name)
