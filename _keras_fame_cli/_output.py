"""The folder that a command writes: `--out` and `--overwrite`."""

import argparse
import contextlib
import importlib.util
import os
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

_VERSIONS = "saved_model"
_TFLITE = {"model.tflite", "model.tflite.json"}
_ONNX = {"model.onnx", "model.onnx.json"}
_TABLE = {"model.keras", "table.json", "report.html", "report.json"}
_CHECKED_TFLITE = {"checked.tflite", "checked.tflite.json"}
_CHECKED_ONNX = {"checked.onnx", "checked.onnx.json"}
_RESERVED = {_VERSIONS, *_TFLITE, *_TABLE, *_CHECKED_TFLITE, "checked.keras"}
# With hidden files, these are what a system leaves in a folder that its user sees as empty.
_LITTER = {"thumbs.db", "desktop.ini", "lost+found", "$recycle.bin", "__macosx", "icon\r"}


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the folder to create")
    add("--overwrite", action="store_true", help="replace the model in DIR, adding a version")


def check_output(path: Path, overwrite: bool = False, onnx: bool = False) -> None:
    """Refuse a folder that cannot be written, or only at a loss. This imports no TensorFlow.

    Args:
        path: The value of `--out`.
        overwrite: The value of `--overwrite`.
        onnx: Whether model.onnx will be written, which needs an extra.
    """
    if onnx:
        require_onnx()
    path = path.expanduser()
    nearest = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not nearest.is_dir():
        raise ValueError(f"{nearest} is a file. Choose a folder for --out.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise ValueError(f"You may not write in {nearest}. Choose another --out.")
    if not _content(path):
        return
    if not overwrite:
        raise ValueError(f"{path} already exists. Choose another --out, or pass --overwrite.")
    if not _earlier_export(path):
        raise ValueError(f"{path} holds files but no earlier export. Choose another --out.")
    check_reserved(path, onnx, ", or choose another --out")


def require_onnx() -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "tf2onnx"))):
        raise ValueError('Writing ONNX needs further packages: pip install "keras-fame[onnx]"')


def check_reserved(path: Path, onnx: bool, otherwise: str = "") -> None:
    """Refuse to replace a file of the user's that has the name of one of ours."""
    reserved = _RESERVED | _ONNX | _CHECKED_ONNX if onnx else _RESERVED
    if others := sorted(_content(path) & reserved - _earlier_export(path)):
        raise ValueError(f"{path / others[0]} is no part of an export. Move it{otherwise}.")


@contextlib.contextmanager
def output_folder(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder whose content moves to `path` once the block has succeeded.

    With `overwrite`, the SavedModel becomes the next version, and the other files replace those of
    the earlier export. Nothing else is touched. Entering imports TensorFlow, so a command that
    has quicker checks to make calls `check_output` first.
    """
    path = Path(path).expanduser()
    check_output(path, overwrite)

    from keras_fame.export.internal import add_version, staging_folder

    # An existing folder may be a mount point or the working directory, so it is never renamed.
    with staging_folder(path if path.exists() else path.parent) as staging:
        draft, old = staging / "draft", staging / "old"
        draft.mkdir()
        yield draft
        written = {entry.name for entry in draft.iterdir()}
        check_output(path, overwrite, onnx="model.onnx" in written)
        if not path.exists():
            draft.rename(path)
            return
        old.mkdir()
        stale = (_earlier_export(path) | written) - {_VERSIONS}
        moves = [(path / name, old / name) for name in stale if (path / name).exists()]
        moves += [(draft / name, path / name) for name in sorted(written - {_VERSIONS})]
        with contextlib.ExitStack() as undo:
            for source, target in moves:
                source.rename(target)
                undo.callback(target.rename, source)
            # This comes last, because a server may load it at once.
            for version in _versions(draft):
                add_version(version, path / _VERSIONS)
            undo.pop_all()
    if _VERSIONS not in written and _versions(path):
        print(
            f"keras-fame: warning: {path / latest_version(path)} still holds the earlier model.",
            file=sys.stderr,
        )


def latest_version(path: Path) -> str:
    """Return the newest SavedModel's place in an output folder, such as "saved_model/2"."""
    return f"{_VERSIONS}/{_versions(path.expanduser())[-1].name}"


def exported_files(path: Path) -> set[str]:
    """Return the names of the files beside `saved_model` that belong to a folder's model."""
    return {name for name in _earlier_export(path) if (path / name).is_file()}


def _versions(path: Path) -> list[Path]:
    versions = (entry for entry in path.glob(f"{_VERSIONS}/*") if entry.name.isdecimal())
    return sorted(versions, key=lambda version: int(version.name))


def _content(path: Path) -> set[str]:
    """Return the names in a folder, without litter or a `saved_model` made only to be mounted."""
    return {
        entry.name
        for entry in (path.iterdir() if path.exists() else ())
        if not (entry.name.startswith(".") or entry.name.lower() in _LITTER)
        and not (entry.name == _VERSIONS and entry.is_dir() and not _content(entry))
    }


def _earlier_export(path: Path) -> set[str]:
    """Return the names that the manifests in a folder account for."""
    names: set[str] = set()
    for files in (_TFLITE, _ONNX, _CHECKED_TFLITE, _CHECKED_ONNX):
        [manifest] = (name for name in files if name.endswith(".json"))
        names |= files if (path / manifest).exists() else set()
    if names >= _CHECKED_TFLITE and _has_our_mark(path / "checked.keras"):
        names.add("checked.keras")
    if any((version / "manifest.json").exists() for version in _versions(path)):
        is_bundle = names >= _TFLITE and _wrote_keras_file(path)
        names |= {_VERSIONS, "model.keras"} if is_bundle else {_VERSIONS}
    return names | _TABLE if names and (path / "table.json").exists() else names


def _wrote_keras_file(path: Path) -> bool:
    """Whether model.keras has our mark, or stands beside a manifest from before there was one."""
    if b'"min_runtime_version"' not in (path / "model.tflite.json").read_bytes():
        return True
    return _has_our_mark(path / "model.keras")


def _has_our_mark(path: Path) -> bool:
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as file:
        return file.comment == b"keras-fame"
    return False
