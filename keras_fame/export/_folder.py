"""The output folder that the commands share."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_fame.export._saved_model import to_saved_model
from keras_fame.export._serving import ClassNames
from keras_fame.export._staging import PREFIX, local_path, staging_folder
from keras_fame.export._tflite import to_tflite
from keras_fame.transforms import collapse

_TFLITE = {"model.tflite", "model.tflite.json"}
_TABLE = {"model.keras", "table.json", "report.html", "report.json"}
_OUTPUTS = {"saved_model", *_TFLITE, *_TABLE}


@contextlib.contextmanager
def output_folder(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield an empty folder whose content moves to `path` once the block has succeeded.

    `overwrite` replaces what a command wrote there before. Other files stay.
    """
    path = local_path(path)
    _check_free(path, overwrite)
    # An existing folder may be a mount point or the working directory, so it is never renamed.
    with staging_folder(path if path.exists() else path.parent) as staging:
        draft, old = staging / "draft", staging / "old"
        draft.mkdir()
        yield draft
        _check_free(path, overwrite)
        if not path.exists():
            draft.rename(path)
            return
        old.mkdir()
        written = sorted(entry.name for entry in draft.iterdir())
        stale = [name for name in {*_OUTPUTS, *written} if (path / name).exists()]
        moves = [(path / name, old / name) for name in stale]
        moves += [(draft / name, path / name) for name in written]
        with contextlib.ExitStack() as undo:
            for source, target in moves:
                source.rename(target)
                undo.callback(target.rename, source)
            undo.pop_all()


def write_bundle(
    model: keras.Model,
    folder: Path,
    *,
    sample: Any = None,
    class_names: ClassNames = None,
    metadata: Mapping[str, Any] | None = None,
    preprocessing: keras.Layer | None = None,
    raw_sample: Any = None,
) -> None:
    """Write model.keras, saved_model/1 and model.tflite.

    `preprocessing` goes into the SavedModel alone, which is then verified on `raw_sample`.
    """
    to_saved_model(
        model,
        folder / "saved_model",
        sample=sample if preprocessing is None else raw_sample,
        class_names=class_names,
        preprocessing=preprocessing,
        metadata=metadata,
    )
    to_tflite(
        model, folder / "model.tflite", sample=sample, class_names=class_names, metadata=metadata
    )
    collapse(model).save(folder / "model.keras")


def _check_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is a file. Choose a folder for --out.")
    names = [entry.name for entry in path.iterdir()] if path.exists() else []
    if all(name.startswith(PREFIX) for name in names):
        return
    if not overwrite:
        raise ValueError(f"{path} already exists. Choose another --out, or pass --overwrite.")
    if not (earlier := _earlier_export(path)):
        raise ValueError(f"{path} holds files but no earlier export. Choose another --out.")
    if others := sorted(_OUTPUTS.intersection(names) - earlier):
        raise ValueError(
            f"{path / others[0]} is no part of an export. Move it, or choose another --out."
        )


def _earlier_export(path: Path) -> set[str]:
    """Return the names that the manifests in a folder account for."""
    versions = list(path.glob("saved_model/[0-9]*"))
    names = set(_TFLITE) if (path / "model.tflite.json").exists() else set()
    if versions and all((version / "manifest.json").exists() for version in versions):
        names |= {"saved_model", "model.keras"} if names else {"saved_model"}
    return names | _TABLE if names and (path / "table.json").exists() else names
