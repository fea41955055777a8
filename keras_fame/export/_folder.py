"""The output folder that the commands share."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras

from keras_fame.export._manifest import ExportResult
from keras_fame.export._saved_model import to_saved_model
from keras_fame.export._serving import ClassNames
from keras_fame.export._staging import PREFIX, local_path, staging_folder
from keras_fame.export._tflite import to_tflite
from keras_fame.transforms import collapse

_MODELS = ("model.keras", "model.tflite", "saved_model")
_DESCRIPTIONS = ("model.tflite.json", "table.json", "report.html", "report.json")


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
        stale = [name for name in {*_MODELS, *_DESCRIPTIONS, *written} if (path / name).exists()]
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
) -> tuple[ExportResult, ExportResult]:
    """Write model.keras, saved_model/1 and model.tflite, and return the results of the last two.

    `preprocessing` goes into the SavedModel alone, which is then verified on `raw_sample`.
    """
    saved_model = to_saved_model(
        model,
        folder / "saved_model",
        sample=sample if preprocessing is None else raw_sample,
        class_names=class_names,
        preprocessing=preprocessing,
        metadata=metadata,
    )
    tflite = to_tflite(
        model, folder / "model.tflite", sample=sample, class_names=class_names, metadata=metadata
    )
    collapse(model).save(folder / "model.keras")
    return saved_model, tflite


def _check_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is a file. Choose a folder for --out.")
    names = [entry.name for entry in path.iterdir()] if path.exists() else []
    if all(name.startswith(PREFIX) for name in names):
        return
    if not overwrite:
        raise ValueError(f"{path} already exists. Choose another --out, or pass --overwrite.")
    if not {"saved_model", "model.tflite.json"} & set(names):
        raise ValueError(f"{path} holds files but no earlier export. Choose another --out.")
