"""Runs an exported TFLite file with LiteRT and NumPy alone, and prints a JSON line for each row.

python run_tflite.py model.tflite inputs.npy    # or .npz, with an array for each input
python run_tflite.py model.tflite table.csv     # or .json rows, for a model from `keras-fame train`
python run_tflite.py checked.tflite table.csv   # the same, with bounds and flags
"""

import argparse
import csv
import datetime
import decimal
import hashlib
import json
import math
import re
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

FORMAT_VERSION = 1

_BATCH_ROWS = 256
_MISSING = {"na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>"}
_TRUTH = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
_EXPECTED = {
    "number": "a number",
    "boolean": "true or false",
    "date": "an ISO date or Unix time",
    "time": "a time of day such as 18:30",
}


class Runner:
    """One model, with the manifest beside it if there is one. Use one `Runner` for each thread."""

    def __init__(self, path: str | Path, threads: int | None = None) -> None:
        content, manifest_path = Path(path).read_bytes(), Path(f"{path}.json")
        self.manifest = json.loads(manifest_path.read_bytes()) if manifest_path.exists() else {}
        if self.manifest.get("format_version", 0) > FORMAT_VERSION:
            raise ValueError(f"{manifest_path} has a newer format. Use a newer run_tflite.py.")
        if self.manifest and self.manifest.get("sha256") != hashlib.sha256(content).hexdigest():
            raise ValueError(f"{manifest_path} describes another file. Copy the two together.")
        try:
            interpreter = Interpreter(model_content=content, num_threads=threads)
        except ValueError as error:
            needed = self.manifest.get("min_runtime_version") or "2.17"
            raise ValueError(
                f"{path} is damaged, or needs a newer runtime: TFLite {needed} or later, as in "
                f"`pip install --upgrade ai-edge-litert`. The failure was: {error}".strip()
            ) from error
        self._signature = interpreter.get_signature_runner()
        self._inputs = self._signature.get_input_details()

    def predict(self, inputs: Any) -> dict[str, np.ndarray]:
        """Return the outputs by name, with labels if the classes have names.

        A table's checked.tflite also gives `flagged`: the names behind each row's `reasons`.
        With several targets, each name ends in a `suffix` of the manifest's `metadata.targets`.

        Args:
            inputs: An array of rows, or for several inputs a dict of them by name.
        """
        if not isinstance(inputs, Mapping) and len(self._inputs) == 1:
            inputs = dict.fromkeys(self._inputs, inputs)
        if not (isinstance(inputs, Mapping) and self._inputs.keys() <= inputs.keys()):
            raise ValueError(f"The model takes arrays with the names {list(self._inputs)}.")
        arrays = {name: self._checked(name, inputs[name]) for name in self._inputs}
        rows, *others = {len(array) for array in arrays.values()}
        if others or not rows:
            raise ValueError("Every input needs the same number of rows, and at least one.")

        fixed_size = max(next(iter(self._inputs.values()))["shape_signature"][0], 0)
        parts = []
        for start in range(0, rows, fixed_size or _BATCH_ROWS):
            index = np.arange(start, start + (fixed_size or min(_BATCH_ROWS, rows - start))) % rows
            parts.append(self._signature(**{name: x[index] for name, x in arrays.items()}))
        outputs = {name: np.concatenate([part[name] for part in parts])[:rows] for name in parts[0]}
        return self._labels(outputs) | outputs | self._flagged(outputs)

    def predict_rows(self, rows: Iterable[Mapping[str, Any]]) -> dict[str, np.ndarray]:
        """Like `predict`, for rows of a table: dicts from a column's name to its raw value."""
        table = self.manifest.get("metadata", {})
        if "columns" not in table:
            raise ValueError("No manifest beside the model lists columns, so it takes arrays only.")
        matrix = []
        for number, row in enumerate(rows, 1):
            try:
                matrix.append(_encode_row(row, table["columns"], table.get("missing", [])))
            except ValueError as error:
                raise ValueError(f"Row {number}: {error}") from None
        return self.predict(np.reshape(matrix, (-1, len(table["columns"]))))

    def _checked(self, name: str, values: Any) -> np.ndarray:
        array, details = np.asarray(values), self._inputs[name]
        shape = [None if size < 0 else int(size) for size in details["shape_signature"][1:]]
        sizes = zip(shape, array.shape[1:], strict=False)
        if array.ndim != len(shape) + 1 or any(size not in (None, found) for size, found in sizes):
            raise ValueError(f"Input '{name}' takes rows of shape {shape}. Received: {array.shape}")
        typed = array.astype(details["dtype"], copy=False)
        if typed.dtype.kind != "f" and (typed != array).any():
            raise ValueError(f"Input '{name}' takes {typed.dtype}, which cannot hold these values.")
        return typed

    def _labels(self, outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        labels, of_targets = {}, {f"probabilities{end}": f"label{end}" for end in self._suffixes()}
        for name, classes in self.manifest.get("class_names", {}).items():
            scores = outputs[name]
            chosen = scores[..., 0] > 0.5 if scores.shape[-1] < len(classes) else scores.argmax(-1)
            is_plain = len(outputs) == 1 and name != "label"
            key = "label" if is_plain else of_targets.get(name, f"{name}_label")
            labels[key] = np.take(classes, chosen.astype(int))
        return labels

    def _suffixes(self) -> list[str]:
        """For each target of a table's model, what the names of its outputs end in."""
        table = self.manifest.get("metadata", {})
        if not ("columns" in table and "fingerprint" in table):
            return []
        return [target["suffix"] for target in table.get("targets", [])] or [""]

    def _flagged(self, outputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        def text(flags: np.ndarray) -> str:
            columns = zip(self.manifest["metadata"]["columns"], flags, strict=False)
            names = "; ".join(column["name"] for column, is_flagged in columns if is_flagged)
            return names or ("(combination)" if flags[-1] else "")

        return {
            f"flagged{end}": np.array(list(map(text, outputs[f"reasons{end}"] > 0.5)))
            for end in self._suffixes()
            if f"reasons{end}" in outputs
        }


def _encode_row(row: Mapping[str, Any], columns: list[Any], missing: list[str]) -> list[float]:
    """Return the numbers that stand for a row. NaN is a missing value or an unseen category."""
    spellings = {_key(name): name for name in row}
    numbers = []
    for column in columns:
        names = (column["name"], spellings.get(_key(column["name"])), column.get("input"))
        name = next((name for name in names if name is not None and name in row), None)
        if name is None:
            raise ValueError(f"there is no column {column['name']!r}.")
        value = row[name]
        text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
        text = unicodedata.normalize("NFC", text.strip())
        is_missing = value is None or text in ("", *missing)
        try:
            numbers.append(math.nan if is_missing else _encode(text, column))
        except (KeyError, ValueError):
            raise ValueError(f"{text!r} in {name!r} is not {_EXPECTED[column['kind']]}.") from None
    return numbers


def _encode(text: str, column: dict[str, Any]) -> float:
    if column["kind"] == "category":
        return _position(text, column["categories"])
    if text.lower() in _MISSING:
        return math.nan
    if column["kind"] == "boolean":
        return _TRUTH[text.lower()]
    if column["kind"] == "time":
        return _seconds_since_midnight(text)
    # Eight digits are a date such as 20240131.
    if column["kind"] == "date" and not re.fullmatch(r"-?\d{9,11}(\.\d*)?", text):
        moment = datetime.datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    if not abs(float(text)) <= float(np.finfo("float32").max):
        raise ValueError(text)
    return float(text)


def _position(text: str, categories: list[str]) -> float:
    """A category's position. "2.0" is "2", where just one category has that value."""
    if text in categories:
        return categories.index(text)

    def value(text: str) -> object:
        if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?", text):
            return decimal.Decimal(text)
        return text.lower() if text.lower() in ("true", "false") else text

    same = [position for position, other in enumerate(categories) if value(other) == value(text)]
    return same[0] if len(same) == 1 else math.nan


def _seconds_since_midnight(text: str) -> float:
    clock = re.fullmatch(r"([01]?\d|2[0-3])([:.])([0-5]\d)(?:\2([0-5]\d(?:\.\d+)?))?", text)
    if not clock or (clock[2] == "." and not clock[4]):
        raise ValueError(text)
    return 3600 * int(clock[1]) + 60 * int(clock[3]) + float(clock[4] or 0)


def _key(name: Any) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", str(name))).strip().casefold()


def _read_table(path: Path, separator: str) -> list[dict[str, Any]]:
    if path.suffix.lower() == ".json":
        rows = json.loads(path.read_bytes())
        if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
            raise ValueError(f"{path} must hold a list with one object for each row.")
        return rows
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, delimiter=separator))
    for number, row in enumerate(rows, 1):
        if None in row or None in row.values():
            raise ValueError(f"Row {number} and the header differ in length. Check --sep.")
    return rows


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--sep", default=",", choices=",;|\t", metavar="SEP", help="default: ,")
    args = parser.parse_args(argv)
    try:
        runner = Runner(args.model)
        if args.inputs.suffix.lower() in (".npy", ".npz"):
            outputs = runner.predict(np.load(args.inputs))
        else:
            outputs = runner.predict_rows(_read_table(args.inputs, args.sep))
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"error: {error}")
    for values in zip(*(array.tolist() for array in outputs.values()), strict=True):
        print(json.dumps(dict(zip(outputs, values, strict=True))))


if __name__ == "__main__":
    main()
