"""Reading the rows that `shrink` learns from and checks on."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_fame._batches import input_batches
from keras_fame._frames import as_array, column_names
from keras_fame._types import Nest, Tensor

Rows = list[np.ndarray]
"""An array for each of a model's inputs."""

_FEWEST_ROWS = 10
_ROW_LIMITS = (256, 5000)
_SAMPLE_VALUES = 2**25
_BATCH_VALUES = 2**19
_BATCH_ROWS = 512
_HELD_OUT_ONE_IN = 5
_REMEDY = "Pass a few thousand typical inputs."
_FORMS = "Pass NumPy arrays or data frames, or a dataset that yields batches of them."


class Sample(NamedTuple):
    """Batches to learn from, others to check on, and the number of distinct rows in those."""

    learning: list[Nest]
    held_out: list[Nest]
    held_out_rows: int


def first_rows(sample: Any) -> tuple[Iterator[Nest], Nest]:
    """Return the sample's parts, each of whole rows, and the first of them."""
    is_one_part = keras.tree.is_nested(sample) or hasattr(sample, "shape")
    if isinstance(sample, keras.utils.PyDataset):
        indices = itertools.count() if sample.num_batches is None else range(sample.num_batches)
        sample = map(sample.__getitem__, indices)
    parts = iter([sample]) if is_one_part else input_batches(sample, _BATCH_ROWS)
    first = None if sample is None else next(parts, None)
    if first is None:
        raise ValueError(f"`sample` has no rows. {_REMEDY}")
    return itertools.chain([first], parts), first


def read_batches(parts: Iterator[Nest], model: keras.Model) -> Sample:
    """Divide the rows into batches in the form that the model takes."""
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
    inputs = keras.tree.flatten(structure)
    fixed_size = next(filter(None, (x.shape[0] for x in inputs)), None)
    by_shape: dict[Any, list[Rows]] = {}  # Batches may be padded to different lengths.
    count = 0
    for part in parts:
        rows = _by_input(part, structure)
        room = int(np.clip(_SAMPLE_VALUES // _row_values(rows, model), *_ROW_LIMITS)) - count
        if room <= 0:
            break
        # Spread over the array, which may be sorted by class.
        index = np.linspace(0, len(rows[0]) - 1, min(len(rows[0]), room)).round().astype(int)
        rows = [_typed(array[index], x) for array, x in zip(rows, inputs, strict=True)]
        by_shape.setdefault(tuple(array.shape[1:] for array in rows), []).append(rows)
        count += len(index)
    groups = [list(map(np.concatenate, zip(*group, strict=True))) for group in by_shape.values()]
    _check_enough(groups, count)

    learning: list[Nest] = []
    held_out: list[Nest] = []
    seen = held_out_rows = 0
    for rows in groups:
        size = fixed_size or int(np.clip(_BATCH_VALUES // _row_values(rows, model), 1, _BATCH_ROWS))
        order = np.random.default_rng(0).permutation(len(rows[0]))
        seen += len(order)
        shares = np.split(order, [seen // _HELD_OUT_ONE_IN - held_out_rows])
        held_out_rows += len(shares[0])
        for batches, share in zip((held_out, learning), shares, strict=True):
            for start in range(0, len(share), size):
                index = np.resize(share[start:], size) if fixed_size else share[start:][:size]
                batches.append(keras.tree.pack_sequence_as(structure, [x[index] for x in rows]))
    return Sample(learning, held_out, held_out_rows)


def _check_enough(groups: list[Rows], count: int) -> None:
    if count < _FEWEST_ROWS:
        raise ValueError(f"`sample` has {count} rows, and needs at least {_FEWEST_ROWS}. {_REMEDY}")
    if len(groups) == 1 and all((array == array[:1]).all() for array in groups[0]):
        raise ValueError(
            f"All rows of `sample` are the same, so they cannot show what matters. {_REMEDY}"
        )


def _row_values(rows: Rows, model: keras.Model) -> int:
    """Return about how many numbers a row and its outputs hold. A vocabulary makes those many."""
    length = max(size for array in rows for size in (1, *array.shape[1:]))
    outputs = (math.prod(size or length for size in y.shape[1:]) for y in model.outputs)
    return sum(array[:1].size for array in rows) + sum(outputs)


def _by_input(part: Nest, structure: Nest) -> Rows:
    inputs = keras.tree.flatten(structure)
    names = [x.name for x in inputs]
    if isinstance(structure, Mapping):
        names = [path[0] for path, _ in keras.tree.flatten_with_path(structure)]
    found = list(part) if isinstance(part, Mapping) else column_names(part) or []
    if set(found) == set(positions := [f"inputs_{i}" for i in range(len(inputs))]):
        names = positions  # What exports call inputs that have no name.
    if set(names) <= set(found):
        arrays = keras.tree.flatten([part[name] for name in dict.fromkeys(names)])
    elif isinstance(part, Mapping) and "main" in part:  # What a PercolativeModel is fitted on.
        return _by_input(part["main"], structure)
    else:
        arrays = [] if isinstance(part, Mapping) else keras.tree.flatten(part)
    if len(arrays) != len(inputs):
        raise ValueError(
            f"`sample` must hold an array for each of the model's inputs, {names}, and no targets. "
            f"{_FORMS} Received: {found or f'{len(arrays)} items'}"
        )
    rows = [_shaped(array, x) for array, x in zip(arrays, inputs, strict=True)]
    if len(sizes := {len(array) for array in rows}) > 1:
        raise ValueError(f"The inputs in `sample` differ in their number of rows: {sorted(sizes)}.")
    return rows


def _shaped(values: Any, x: Tensor) -> np.ndarray:
    array = ops.convert_to_numpy(values) if ops.is_tensor(values) else as_array(values)
    for candidate in (array, array[..., None]):
        sizes = zip(x.shape[1:], candidate.shape[1:], strict=False)
        if array.ndim and candidate.ndim == x.ndim and all(a in (None, b) for a, b in sizes):
            return candidate
    raise ValueError(
        f"Input '{x.name}' has the shape {x.shape}, but in `sample` it has {array.shape}. {_FORMS}"
    )


def _typed(array: np.ndarray, x: Tensor) -> np.ndarray:
    if x.dtype == "string":
        return array.astype(object)
    try:
        with np.errstate(invalid="ignore"):
            typed = array.astype(x.dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Input '{x.name}' in `sample` must be numbers: {error}") from None
    if "float" not in x.dtype and (typed != array).any():
        raise ValueError(f"Input '{x.name}' in `sample` has values that {x.dtype} cannot hold.")
    return typed
