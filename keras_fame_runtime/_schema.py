"""The columns that a model was trained on, and the float matrix that stands for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from keras_fame_runtime._messages import quoted
from keras_fame_runtime._personal import shared_texts
from keras_fame_runtime._reading.cells import as_floats, kind_of, read_columns
from keras_fame_runtime._reading.frames import to_pandas
from keras_fame_runtime._reading.kinds import Kind
from keras_fame_runtime._reading.names import find_columns
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._reading.text import value_key

MAX_CATEGORIES = 1_000
MAX_VALUES = 200_000_000


@dataclass(frozen=True)
class Column:
    """One column of a model's input.

    Attributes:
        name: Its name in the training table.
        kind: `"number"`, `"boolean"` (0 or 1), `"date"` (Unix seconds), `"time"` (seconds since
            midnight) or `"category"` (its position).
        categories: The texts that enough training rows shared, sorted. A category column with none
            is ignored.
    """

    name: str
    kind: Kind
    categories: Sequence[str] = ()


def describe(table: pd.DataFrame, groups: np.ndarray | None = None) -> list[Column]:
    """The columns of a table that `read_columns` returned."""

    def column(name: str, values: pd.Series) -> Column:
        if kind_of(values) == "category":
            return Column(name, "category", shared_texts(values, groups))
        return Column(name, kind_of(values) if values.notna().any() else "category")

    return [column(name, values) for name, values in table.items()]


def check_size(table: pd.DataFrame) -> None:
    """Refuse a table with too many categories, or too many values once they are one-hot."""
    columns = describe(table)
    for column in columns:
        if len(column.categories) > MAX_CATEGORIES:
            raise ValueError(
                f"Column {quoted(column.name)} has {len(column.categories):,} categories, beyond "
                f"the limit of {MAX_CATEGORIES:,}. Merge the rare ones, or drop the column."
            )
    features = sum(len(column.categories) or 1 for column in columns)
    if len(table) * features > MAX_VALUES:
        raise ValueError(
            f"{len(table):,} rows of {features:,} features, one for each category, are beyond the "
            f"limit of {MAX_VALUES:,} values. Merge rare categories, or use fewer rows."
        )


def select(cells: pd.DataFrame, columns: Sequence[Column], notation: Notation) -> pd.DataFrame:
    """Find the columns by name, and read each as the kind it had in training."""
    cells, names = to_pandas(cells), [column.name for column in columns]
    chosen = cells.iloc[:, find_columns(names, cells.columns)].set_axis(names, axis="columns")
    kinds = {column.name: column.kind for column in columns}
    table = read_columns(chosen, notation, kinds)
    for column in columns:
        if column.categories:
            table[column.name] = _in_trained_spelling(table[column.name], column.categories)
    return table


def to_matrix(table: pd.DataFrame, columns: Sequence[Column]) -> np.ndarray:
    """Float32 `[rows, columns]`, with NaN for a missing value or an unseen category."""
    matrix = np.empty((len(table), len(columns)), "float32")
    for position, column in enumerate(columns):
        values = table[column.name]
        if is_ignored(column):
            matrix[:, position] = np.nan
        elif column.kind == "category":
            codes = values.cat.set_categories(list(column.categories)).cat.codes.to_numpy()
            matrix[:, position] = np.where(codes < 0, np.nan, codes)
        else:
            matrix[:, position] = as_floats(values)
    return matrix


def is_ignored(column: Column) -> bool:
    return column.kind == "category" and not column.categories


def _in_trained_spelling(values: pd.Series, categories: Sequence[str]) -> pd.Series:
    """Take "2.0" for "2" and "TRUE" for "true", where just one category has that value."""
    if not (unseen := set(values.cat.categories) - set(categories)):
        return values
    spellings: dict[object, list[str]] = {}
    for category in categories:
        spellings.setdefault(value_key(category), []).append(category)
    found = {text: spellings.get(value_key(text), []) for text in unseen}
    trained = {text: same[0] for text, same in found.items() if len(same) == 1}
    texts = pd.Categorical([trained.get(text, text) for text in values.cat.categories])
    return pd.Series(texts.take(values.cat.codes, allow_fill=True), values.index, name=values.name)
