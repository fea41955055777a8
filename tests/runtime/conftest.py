import argparse
import warnings

import pytest

from _keras_fame_cli._messages import in_flags
from _keras_fame_cli._tables import add_role_arguments, add_table_arguments, read_for_training


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Read bytes, text or a file as `train` would with these flags, and in its words."""
    parser, default = argparse.ArgumentParser(), tmp_path_factory.mktemp("files") / "table.csv"
    add_role_arguments(parser)
    add_table_arguments(parser)

    def read(content, *flags, target="yield", check=False):
        if isinstance(content, str | bytes):
            default.write_bytes(content.encode() if isinstance(content, str) else content)
            content = default
        args = parser.parse_args([str(content), "--target", target, *flags])
        try:
            with warnings.catch_warnings(record=True, action="always") as caught:
                [table] = read_for_training(args)
                if check:
                    table.check()
        except ValueError as error:
            raise ValueError(in_flags(error)) from error
        for warning in caught:
            warnings.warn(in_flags(warning.message), warning.category, stacklevel=2)
        return table

    return read
