"""Which model is in force in a folder that may be in the middle of an update.

Several files cannot be replaced in one step. So an update first copies the whole model to `BACKUP`,
and counts from the moment at which its SavedModel version appears, for a server as for us.
"""

from pathlib import Path

BACKUP = ".before-update"


def numbered(folder: Path) -> list[int]:
    """The numbers that name this folder's entries, in ascending order."""
    return sorted(int(entry.name) for entry in folder.glob("*") if entry.name.isdecimal())


def last_version(folder: Path) -> int:
    """The number of the newest SavedModel, or 0."""
    return max(numbered(folder / "saved_model"), default=0)


def in_force(folder: Path) -> Path:
    """The folder itself, or its backup while an update has not come to count."""
    backup = folder / BACKUP
    return backup if backup.is_dir() and last_version(folder) <= last_version(backup) else folder
