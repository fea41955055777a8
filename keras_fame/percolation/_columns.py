"""Matching auxiliary columns by name to those that the model was built for."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_fame._frames import as_array, column_names
from keras_fame._types import Nest


def names_of(aux: Any) -> list[str] | None:
    """Return a frame's column names, which must differ, or `None` for anything else."""
    names = column_names(aux)
    if names is not None and len(set(names)) < len(names):
        repeated = sorted({name for name in names if names.count(name) > 1})
        raise ValueError(f'The columns of "aux" need distinct names. Rename these: {repeated}')
    return names


def arrange(aux: Any, columns: Sequence[str] | None, known: Nest) -> Any:
    """Return named `aux` in the form that the model knows. Arrays are matched by position.

    Args:
        aux: The auxiliary input of a `fit`.
        columns: The names of the frame that the model was first fitted on, if it was.
        known: The symbolic auxiliary input that the model was built for, or `None`.
    """
    names = names_of(aux)
    if names is not None and isinstance(known, dict):
        table = as_array(aux)
        return {key: table[:, i] for key, i in zip(known, _find(known, names), strict=True)}
    if names is not None and columns is not None:
        return as_array(aux)[:, _find(columns, names)]
    if isinstance(aux, dict) and columns is not None:
        arrays = list(aux.values())
        return np.column_stack([as_array(arrays[i]) for i in _find(columns, [*map(str, aux)])])
    return aux


def _find(wanted: Iterable[Any], names: list[str]) -> list[int]:
    wanted = [str(name) for name in wanted]
    if set(wanted) != set(names):
        raise ValueError(
            f'The model was built for "aux" with the columns {wanted}. Pass those, with NaN in any '
            f"that was not measured, or create a new model. Received: {names}"
        )
    return [names.index(name) for name in wanted]
