"""Matching the columns of a frame by name to those that the model was built for."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keras_fame._frames import as_array, column_names
from keras_fame._types import Nest
from keras_fame.percolation._batch import is_bundle

INPUTS = ("main", "aux")


def names_of(x: Any) -> dict[str, list[str] | None]:
    """Return the column names of each input that is a frame."""
    inputs = x if is_bundle(x) else {"main": x}
    return {key: _names(key, inputs.get(key)) for key in INPUTS}


def arrange(x: Any, columns: Mapping[str, Sequence[str] | None], specs: Mapping[str, Nest]) -> Any:
    """Return `x` with its named columns in the form that the model knows. Arrays go by position.

    Args:
        x: The main input, or the dict around it.
        columns: The names of the frames that the model was first fitted on.
        specs: The symbolic inputs that the model was built for.
    """
    if not is_bundle(x):
        return _arranged("main", x, columns.get("main"), None)
    known = {"aux": specs.get("aux")}
    given = [key for key in INPUTS if key in x]
    return {**x, **{k: _arranged(k, x[k], columns.get(k), known.get(k)) for k in given}}


def _names(key: str, values: Any) -> list[str] | None:
    names = column_names(values)
    if names is not None and len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f'The columns of "{key}" need distinct names. Rename these: {repeated}')
    return names


def _arranged(key: str, values: Any, columns: Sequence[str] | None, known: Nest) -> Any:
    names = _names(key, values)
    if names is not None and isinstance(known, dict):
        table = as_array(values)
        return {name: table[:, i] for name, i in zip(known, _find(key, known, names), strict=True)}
    if names is not None and columns is not None:
        return as_array(values)[:, _find(key, columns, names)]
    if isinstance(values, dict) and columns is not None:
        arrays, order = list(values.values()), _find(key, columns, [*map(str, values)])
        return np.column_stack([as_array(arrays[i]) for i in order])
    return values


def _find(key: str, wanted: Iterable[Any], names: list[str]) -> list[int]:
    wanted = [str(name) for name in wanted]
    if set(wanted) != set(names):
        gaps = ", with NaN in any that was not measured" if key == "aux" else ""
        raise ValueError(
            f'The model was built for "{key}" with the columns {wanted}. Pass those{gaps}, or '
            f"create a new model. Received: {names}"
        )
    return [names.index(name) for name in wanted]
