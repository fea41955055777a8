"""Reading the rows that calibrate and verify an export."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from keras_fame._frames import is_sparse
from keras_fame._types import Nest

Rows: TypeAlias = dict[str, np.ndarray]
"""One array for each input or output of a signature, by name."""

MAX_ROWS = 512

_MAX_CALIBRATION_ROWS = 2**18
_CALIBRATION_WORK = 2**36
_MAX_BATCHES, _MAX_VALUES = 2**16, 2**28
_BATCH_ROWS = 64
_BATCH_VALUES = 2**22


def count(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def batch_rows(rows: Rows) -> int:
    """Return how many of these rows to run at once: fewer if they are large images."""
    values = sum(array[:1].size for array in rows.values())
    most = max(_BATCH_ROWS, count(rows) // _BATCH_ROWS)
    return int(np.clip(_BATCH_VALUES // max(values, 1), 1, most))


def calibration_limit(model: keras.Model, specs: Mapping[str, tf.TensorSpec]) -> int:
    """Return how many rows to calibrate on: all that is affordable, as the rare ones set ranges."""
    sizes = (math.prod(size or _BATCH_ROWS for size in spec.shape[1:]) for spec in specs.values())
    work = sum(sizes) * max(sum(math.prod(weight.shape) for weight in model.weights), 1024)
    return int(np.clip(_CALIBRATION_WORK // work, MAX_ROWS, _MAX_CALIBRATION_ROWS))


def take(rows: Rows, index: Any) -> Rows:
    return {name: array[index] for name, array in rows.items()}


def full_batches(rows: Rows, size: int) -> Iterator[Rows]:
    """Yield batches of exactly this size. The last is filled up with the first rows."""
    for start in range(0, count(rows), size):
        yield take(rows, np.arange(start, start + size) % count(rows))


def join(parts: list[Rows]) -> Rows:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def read_rows(
    data: Any, specs: Mapping[str, tf.TensorSpec], argument: str, limit: int = MAX_ROWS
) -> Rows:
    """Return up to `limit` rows: spread evenly over an array, or drawn from a whole dataset."""
    random, held, values = np.random.default_rng(0), 0, 0
    parts: list[Rows] = []
    keys: list[np.ndarray] = []

    def drawn() -> tuple[Rows, np.ndarray]:
        lots = np.concatenate(keys)
        index = np.sort(np.argsort(lots)[:limit])
        return take(join(parts), index), lots[index]

    for batch in itertools.islice(batches(data), _MAX_BATCHES if _ends(data) else MAX_ROWS):
        arrays = _by_name(batch, specs, argument)
        sizes = {name: len(array) for name, array in arrays.items()}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"The inputs in `{argument}` differ in their number of rows: {sizes}.")
        size = count(arrays)
        part = take(arrays, np.linspace(0, size - 1, min(size, limit)).round().astype(int))
        part = {name: _typed(part[name], spec, argument) for name, spec in specs.items()}
        # Batches that are padded to different lengths cannot be joined.
        if parts and any(part[name].shape[1:] != parts[0][name].shape[1:] for name in part):
            continue
        parts.append(part)
        keys.append(random.random(count(part)))
        if (held := held + count(part)) > 2 * limit:
            rows, lots = drawn()
            parts, keys, held = [rows], [lots], limit
        if (values := values + sum(x.size for x in part.values())) > _MAX_VALUES and held >= limit:
            break
    if not held:
        raise ValueError(f"`{argument}` has no rows. Pass a few hundred typical inputs.")
    return drawn()[0]


def _ends(data: Any) -> bool:
    """Whether it is a dataset that is not known to go on for ever."""
    if isinstance(data, tf.data.Dataset):
        return bool(data.cardinality() != tf.data.INFINITE_CARDINALITY)
    return isinstance(data, keras.utils.PyDataset) and data.num_batches is not None


def batches(data: Any) -> Iterator[Nest]:
    """Yield the inputs of each batch, without the targets that a training dataset carries."""
    if isinstance(data, keras.utils.PyDataset):
        indices = itertools.count() if data.num_batches is None else range(data.num_batches)
        data = map(data.__getitem__, indices)
    elif callable(data):
        data = data()
    if not isinstance(data, tf.data.Dataset | Iterator):
        yield data[0] if isinstance(data, tuple) and data else data
        return
    for batch in data:
        yield batch[0] if isinstance(batch, tuple | list) else batch


def as_array(values: Any, argument: str) -> np.ndarray:
    if isinstance(values, tf.SparseTensor) or is_sparse(values):
        raise ValueError(f"`{argument}` is sparse, and an export takes dense arrays. Convert it.")
    values = values.to_list() if isinstance(values, tf.RaggedTensor) else values
    with contextlib.suppress(ValueError):
        array = np.asarray(values)
        if not (array.dtype == object and array.size and np.ndim(array.flat[0])):
            return array
        return np.array(array.tolist())
    raise ValueError(
        f"The rows of `{argument}` differ in length, and an export takes no ragged input. Pad them "
        "to one length, as with `keras.utils.pad_sequences`, and mask the padding in the model."
    )


def _by_name(batch: Nest, specs: Mapping[str, tf.TensorSpec], argument: str) -> Rows:
    columns = getattr(batch, "columns", batch if isinstance(batch, Mapping) else ())
    if not all(name in columns for name in specs):
        if isinstance(batch, Mapping) and "main" in batch:  # What a PercolativeModel is fitted on.
            return _by_name(batch["main"], specs, argument)
        if len(specs) > 1 or isinstance(batch, Mapping):
            found = list(columns) or type(batch).__name__
            raise ValueError(
                f"`{argument}` must hold the model's inputs by name: {list(specs)}. "
                f"Received: {found}"
            )
        batch = dict.fromkeys(specs, batch)
    return {
        name: _shaped(as_array(batch[name], argument), x, argument) for name, x in specs.items()
    }


def _shaped(array: np.ndarray, spec: tf.TensorSpec, argument: str) -> np.ndarray:
    for candidate in (array, array[..., None], array[None]):
        if spec.shape.is_compatible_with(candidate.shape):
            return candidate
    raise ValueError(
        f"Input '{spec.name}' has the shape {spec.shape}, but in `{argument}` it has {array.shape}."
    )


def _typed(array: np.ndarray, spec: tf.TensorSpec, argument: str) -> np.ndarray:
    if spec.dtype == tf.string:
        return array.astype(object)
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            typed = array.astype(spec.dtype.as_numpy_dtype)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Input '{spec.name}' in `{argument}` must be numbers: {error}") from None
    if np.isinf(typed).any() if spec.dtype.is_floating else (typed != array).any():
        raise ValueError(
            f"Input '{spec.name}' in `{argument}` has values that are infinite or that "
            f"{spec.dtype.name} cannot hold. Remove or rescale them."
        )
    return typed
