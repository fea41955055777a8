"""One of a trained folder's TFLite files, run by LiteRT."""

import hashlib
import json
import threading
from pathlib import Path

import numpy as np

from keras_fame_runtime._spec import TableSpec

_BATCH_VALUES = 250_000
_MANIFEST_VERSION = 2


class TFLiteFile:
    """A function from the spec's matrix to outputs by name. Threads may share it."""

    def __init__(self, path: Path, spec: TableSpec) -> None:
        from ai_edge_litert.interpreter import Interpreter  # Reading a table does not need it.

        interpreter = Interpreter(model_content=_verified_content(path, spec))
        self._signature = interpreter.get_signature_runner()
        self._lock = threading.Lock()  # An interpreter has one set of tensors.
        [(self._input, details)] = self._signature.get_input_details().items()
        features = sum(len(column.categories) + 1 for column in spec.columns)
        self._fixed_size = max(details["shape_signature"][0], 0)
        self._size = self._fixed_size or max(1, _BATCH_VALUES // max(features, 256))

    def __call__(self, matrix: np.ndarray) -> dict[str, np.ndarray]:
        results: dict[str, np.ndarray] = {}
        for start in range(0, max(len(matrix), 1), self._size):
            rows = matrix[start : start + self._size]
            batch = np.resize(rows, (self._fixed_size or max(len(rows), 1), matrix.shape[1]))
            with self._lock:
                outputs = self._signature(**{self._input: batch})
            for name, values in outputs.items():
                if name not in results:
                    results[name] = np.empty((len(matrix), *values.shape[1:]), values.dtype)
                results[name][start : start + self._size] = values[: len(rows)]
        return results


def _verified_content(path: Path, spec: TableSpec) -> bytes:
    """The file's content, if it and the spec are the ones that its manifest describes."""
    manifest_path = path.with_name(f"{path.name}.json")
    remedy = "Restore the folder, or train again."
    try:
        content, manifest = path.read_bytes(), json.loads(manifest_path.read_bytes())
        is_newer, digest = manifest["format_version"] > _MANIFEST_VERSION, manifest["sha256"]
        described = [column["name"] for column in manifest["metadata"].get("columns", [])]
        fingerprint = manifest["metadata"].get("fingerprint")
    except FileNotFoundError as error:
        raise ValueError(f"{error.filename} is missing. {remedy}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{manifest_path} is damaged. {remedy}") from error
    if is_newer:
        raise ValueError(f"{manifest_path} has a newer format. Upgrade keras-fame to read it.")
    if digest != hashlib.sha256(content).hexdigest():
        raise ValueError(f"{path} is damaged, or is not the file its manifest describes. {remedy}")
    if described and described != [column.name for column in spec.columns]:
        raise ValueError(f"{path} was trained on other columns than table.json lists. {remedy}")
    if described and fingerprint != spec.fingerprint:
        raise ValueError(f"{path} comes from another training than table.json. {remedy}")
    return content
