"""Giving a new file the readers of the one that it succeeds."""

import contextlib
import os
import shutil
import stat
from pathlib import Path


def copy_permissions(source: Path, target: Path) -> None:
    """Copy the mode and any access list, and the group and owner as far as the system allows."""
    old = source.stat()
    mode = stat.S_IMODE(old.st_mode) | (stat.S_IRWXU if target.is_dir() else 0)
    if hasattr(os, "chown"):
        for owner in (-1, old.st_uid):
            with contextlib.suppress(OSError):
                os.chown(target, owner, old.st_gid)
    if target.stat().st_gid != old.st_gid:  # Another group gets no more than everyone does.
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with contextlib.suppress(OSError):  # Some file systems have no permissions to set.
        shutil.copystat(source, target)
        target.chmod(mode)
    os.utime(target)


def follow_version(earlier: Path, version: Path) -> None:
    """Give a SavedModel the permissions of an earlier one, file by file."""
    for path in (version, *version.rglob("*")):
        counterpart = earlier / path.relative_to(version)
        if not counterpart.exists():
            counterpart = earlier if path.is_dir() else earlier / "saved_model.pb"
        if counterpart.exists():
            copy_permissions(counterpart, path)
