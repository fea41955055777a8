"""Replacing the model in a folder so that the earlier one is kept, however the run ends."""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from _keras_fame_cli._output import check_reserved, exported_files, latest_version

EARLIER = "earlier"

_LOCK = ".update.lock"


def replace_model(folder: Path, source: Path) -> tuple[int, int]:
    """Put the model of `source` in force. Return its version, and the replaced one's number."""
    from keras_fame.export.internal import add_version, staging_folder
    from keras_fame_runtime.internal import BACKUP, last_version, numbered

    with _locked(folder), staging_folder(folder) as staging:
        _settle(folder)
        check_replaceable(folder, onnx="model.onnx" in exported_files(source))
        backup = staging / "backup"
        backup.mkdir()
        for name in exported_files(folder):
            shutil.copy(folder / name, backup)
        if last_version(folder):
            shutil.copytree(folder / latest_version(folder), backup / latest_version(folder))
        try:
            backup.rename(folder / BACKUP)
            _take_files(source, folder)
            version = add_version(source / latest_version(source), folder / "saved_model")
        finally:
            _settle(folder)
        return int(version.name), numbered(folder / EARLIER)[-1]


def check_replaceable(folder: Path, onnx: bool) -> None:
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ValueError(f"You may not write in {folder}. Change that, or work on a copy.")
    check_reserved(folder, onnx)
    if (folder / EARLIER).is_file():
        raise ValueError(f"{folder / EARLIER} stands where earlier models are kept. Move it.")


def recover(folder: Path) -> None:
    """Clear up after a run that was killed while it replaced the files."""
    from keras_fame_runtime.internal import BACKUP

    if (folder / BACKUP).exists():
        with _locked(folder):
            _settle(folder)


def _settle(folder: Path) -> None:
    """Make the backup an earlier model if the replacement counts, or else put its files back."""
    from keras_fame.export.internal import staging_folder
    from keras_fame_runtime.internal import BACKUP, in_force, last_version, numbered

    if not (backup := folder / BACKUP).exists():
        return
    if in_force(folder) == folder:
        (earlier := folder / EARLIER).mkdir(exist_ok=True)
        number = max(last_version(backup), max(numbered(earlier), default=0) + 1)
        backup.rename(earlier / str(number))
    else:
        _take_files(backup, folder)
        with staging_folder(folder) as staging:
            backup.rename(staging / "undone")


def _take_files(source: Path, folder: Path) -> None:
    """Give a folder the files of another's model, each in one step, and none of its own."""
    from keras_fame.export.internal import staging_folder

    wanted, stale = exported_files(source), exported_files(folder)
    with staging_folder(folder) as staging:
        for name in sorted(wanted):
            # On a full disk, putting back files that never left must not fail too.
            if not (name in stale and filecmp.cmp(source / name, folder / name, shallow=False)):
                shutil.copyfile(source / name, staging / name)
        for name in sorted(wanted):
            if (staging / name).exists():
                (staging / name).replace(folder / name)
    for name in stale - wanted:
        (folder / name).unlink()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Another run would take this one's backup for that of a killed one."""
    import filelock

    with filelock.FileLock(folder / _LOCK):
        yield
