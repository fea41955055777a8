"""Finding columns by the names people type."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from keras_fame_runtime._messages import quoted


def name_key(name: object) -> str:
    """What is left of a name without its case, spacing and Unicode form."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", str(name))).strip().casefold()


def find_columns(wanted: Sequence[str], available: Iterable[object]) -> list[int]:
    """The position of each wanted name: its exact match, or else its match by `name_key`."""
    names = [str(name) for name in available]
    exact: dict[str, list[int]] = {}
    loose: dict[str, list[int]] = {}
    claimed = set(wanted)
    for position, name in enumerate(names):
        exact.setdefault(name, []).append(position)
        if name not in claimed:
            loose.setdefault(name_key(name), []).append(position)

    matches = [exact.get(name) or loose.get(name_key(name), []) for name in wanted]
    if absent := [name for name, match in zip(wanted, matches, strict=True) if not match]:
        close = difflib.get_close_matches(name_key(absent[0]), list(loose), n=1, cutoff=0.5)
        hint = (
            f"Did you mean {quoted(names[loose[close[0]][0]])}?"
            if close and len(absent) == 1
            else f"Its columns are {quoted(*names, limit=12)}."
        )
        raise ValueError(f"The table has no column {quoted(*absent)}. {hint}")
    for name, match in zip(wanted, matches, strict=True):
        if len(match) > 1:
            raise ValueError(
                f"Columns {match[0] + 1} and {match[1] + 1} are both named {quoted(name)}. "
                "Rename one of them."
            )
    return [match[0] for match in matches]
