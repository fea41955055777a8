"""Dividing a table's columns into the target, main and auxiliary columns, groups and time."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from keras_fame_runtime._checks import check_classes
from keras_fame_runtime._messages import Remedy, TableError, quoted, warn
from keras_fame_runtime._reading.cells import (
    MISSING_WORDS,
    Kind,
    as_text,
    kind_of,
    read_column,
    read_columns,
    warn_about_spellings,
    with_decimal_mark,
)
from keras_fame_runtime._reading.files import Layout, read_cells
from keras_fame_runtime._reading.names import find_columns
from keras_fame_runtime._reading.notation import Notation
from keras_fame_runtime._schema import check_size, is_identifier

MIN_LABELLED = 10

_FEW_VALUES = 10


@dataclass(frozen=True)
class Roles:
    """Column names as the user typed them. Columns with no role are the main columns.

    Without a `task`, the target's values decide between classification and regression.
    """

    target: str
    aux: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    group: str | None = None
    time: str | None = None
    task: str | None = None

    def names(self) -> list[str]:
        single = [name for name in (self.target, self.group, self.time) if name is not None]
        return [*single, *self.aux, *self.drop, *self.categorical]


@dataclass(frozen=True)
class TrainingTable:
    """The arguments of `compare`, and how the table wrote them."""

    main: pd.DataFrame
    target: pd.Series
    classify: bool
    aux: pd.DataFrame | None
    groups: pd.Series | None
    time: pd.Series | None
    notation: Notation
    layout: Layout
    roles: Roles

    def check(self) -> None:
        """Refuse a table that no model can be trained on."""
        if (labelled := self.target.count()) < MIN_LABELLED:
            raise ValueError(f"Training needs {MIN_LABELLED} rows with a target, not {labelled}.")
        if self.classify:
            check_classes(self.target.dropna().unique())
        check_size(self.main)
        if self.aux is not None:
            check_size(self.aux)


def read_training_table(
    path: Path, roles: Roles, layout: Layout, notation: Notation
) -> TrainingTable:
    """Read a file, and each column for its role."""
    cells, layout = read_cells(path, roles.names(), layout)
    notation = dataclasses.replace(notation, doubt_points=layout.sep == ";")
    cells = _named_only(cells)
    found = cells.columns[find_columns(roles.names(), cells.columns)]
    actual = dict(zip(roles.names(), found, strict=True))
    target = actual[roles.target]
    aux = list(dict.fromkeys(actual[name] for name in roles.aux))
    drop = [actual[name] for name in roles.drop]
    order = [actual[name] for name in (roles.group, roles.time) if name is not None]
    if target in {*aux, *drop, *order}:
        raise ValueError(
            f"The target {quoted(target)} cannot have another role. Name it only once."
        )
    if both := [name for name in aux if name in drop]:
        raise TableError(f"{quoted(*both)} has two roles.", Remedy.ONE_ROLE)
    if cells.empty:
        raise ValueError("The table has a header but no rows.")
    main = [name for name in cells.columns if name not in {target, *aux, *drop, *order}]
    find_columns(main, cells.columns)

    notation = with_decimal_mark(cells[[target, *main, *aux]], notation)
    kinds: dict[str, Kind] = {actual[name]: "category" for name in roles.categorical}
    for name in [*kinds, *([actual[roles.group]] if roles.group else [])]:
        warn_about_spellings(
            read_column(cells[name], notation, "category").dropna().drop_duplicates()
        )
    labels, classify = _read_target(cells[target], notation, kinds.get(target), roles.task)
    main_table = _informative(read_columns(cells[main], notation, kinds))
    if main_table.empty:
        raise TableError("No main column is left to predict from.", Remedy.NO_MAIN)
    aux_table = _informative(read_columns(cells[aux], notation, kinds))

    def optional(name: str | None, kind: Kind | None) -> pd.Series | None:
        return None if name is None else read_column(cells[actual[name]], notation, kind)

    return TrainingTable(
        main_table,
        labels,
        classify,
        None if aux_table.empty else aux_table,
        optional(roles.group, "category"),
        optional(roles.time, None),
        notation,
        layout,
        roles,
    )


def _named_only(cells: pd.DataFrame) -> pd.DataFrame:
    for position, (name, values) in enumerate(cells.items(), 1):
        if name == "" and values.dropna().astype("str").str.strip().ne("").any():
            warn(f"Column {position} has no name and is left out.")
    return cells.loc[:, cells.columns != ""]


def _informative(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that a model would ignore, so that predictions do not need them."""
    useless = []
    for name, values in table.items():
        if values.isna().all():
            warn(f"Column {quoted(name)} is empty and is left out.")
        elif kind_of(values) == "category" and is_identifier(values):
            warn(f"Column {quoted(name)} looks like an identifier and is left out.")
        else:
            continue
        useless.append(name)
    return table.drop(columns=useless)


def _read_target(
    cells: pd.Series, notation: Notation, kind: Kind | None, task: str | None
) -> tuple[pd.Series, bool]:
    values = read_column(cells, notation, "number" if task == "regression" else kind)
    present = values.dropna()
    if kind_of(values) == "date":
        raise ValueError(
            f"The target {quoted(cells.name)} holds dates. Predict a duration instead."
        )
    if kind_of(values) == "number":
        whole = not (present % 1).any() and present.abs().max() < 2**63
        few = present.nunique() <= min(_FEW_VALUES, len(present) / 2)
        if task == "regression" or not (task or (whole and few)):
            return values, False
        # As objects, whole numbers stay integers beside the gaps, and sort as numbers.
        labels = values.astype("Int64") if whole else values.map(as_text, na_action="ignore")
        return labels.astype(object), True

    if kind_of(values) == "boolean":  # Keep the file's spelling, but only one for each value.
        values = (
            read_column(cells, notation, "category")
            .astype("str")
            .groupby(values)
            .transform("first")
        )
    elif is_identifier(values):
        raise TableError(
            f"The target {quoted(cells.name)} is text that hardly repeats, so it is neither "
            "classes nor numbers.",
            Remedy.TARGET,
        )
    for label in values.dropna().unique():
        if label.lower() in (*MISSING_WORDS, "?"):
            warn(f"The target has a class {quoted(label)}.", Remedy.NO_LABEL)
    return values.astype(object), True
