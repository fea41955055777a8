"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame_runtime._cells import as_floats, kind_of, numeric_codes, read_column, read_columns
from keras_fame_runtime._files import read_cells, warn_about_empty_rows
from keras_fame_runtime._names import TableWarning, find_columns, quoted, warn
from keras_fame_runtime._notation import Notation
from keras_fame_runtime._roles import Roles, TrainingTable, assign_roles
from keras_fame_runtime._schema import (
    Column,
    check_size,
    describe,
    is_identifier,
    select,
    to_matrix,
    warn_about_unseen,
)

__all__ = [
    "Column",
    "Notation",
    "Roles",
    "TableWarning",
    "TrainingTable",
    "as_floats",
    "assign_roles",
    "check_size",
    "describe",
    "find_columns",
    "is_identifier",
    "kind_of",
    "numeric_codes",
    "quoted",
    "read_cells",
    "read_column",
    "read_columns",
    "select",
    "to_matrix",
    "warn",
    "warn_about_empty_rows",
    "warn_about_unseen",
]
