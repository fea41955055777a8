"""Writing under a temporary name, so that no reader sees half of an export."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

PREFIX = ".keras-fame-"


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise ValueError(
            f"Export writes to local folders only; upload the result. Received: {path}"
        )
    return Path(path).expanduser()


@contextlib.contextmanager
def staging_folder(parent: Path) -> Iterator[Path]:
    """Yield a hidden folder in `parent`, and remove any new parents that are left empty."""
    created = [folder for folder in (parent, *parent.parents) if not folder.exists()]
    parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=PREFIX, dir=parent) as staging:
            yield Path(staging)
    finally:
        for folder in created:
            with contextlib.suppress(OSError):
                folder.rmdir()
