"""A REST client for TF Serving that needs only Python's standard library.

python client.py NAME rows.json       # [{"input": value, ...}, ...], one entry for each row
python client.py NAME columns.json    # {"input": [value, ...], ...}, one entry for each input
python client.py NAME rows.json --checks    # with bounds and flags, from `keras-fame train`
python client.py NAME --images a.png b.jpg
"""

import argparse
import base64
import json
import math
import sys
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Any

DEFAULT_URL = "http://localhost:8501"
CHECKED = "serving_checked"

_PANDAS_MISSING = ("NAType", "NaTType")
_TEXT_OF_A_TARGET = ("label_", "flagged_")


class ServingError(RuntimeError):
    """The server refused a request or could not be reached. `status` is the HTTP status, if any."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Sends lists, NumPy arrays, text and bytes to one model.

    The server takes only the exact JSON type of each input, so the client asks it for the types and
    converts: `None`, NaN and `""` mean a missing value, and keys that are no input are left out.
    """

    def __init__(
        self, model: str, url: str = DEFAULT_URL, version: int | None = None, timeout: float = 30
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise ValueError(f"The URL must start with http:// or https://. Received: {url}")
        self.url = f"{url.rstrip('/')}/v1/models/{urllib.parse.quote(model, safe='')}"
        self.url += "" if version is None else f"/versions/{version}"
        self.timeout = timeout
        self._types: dict[str, dict[str, str]] = {}

    def predict_rows(self, rows: Any, signature: str = "serving_default") -> list[Any]:
        """Return one prediction for each row. With several inputs or outputs, a row is a dict."""
        return self._predict(signature, "instances", rows)

    def predict_columns(self, columns: Any, signature: str = "serving_default") -> Any:
        """Return the outputs for one batch. Several inputs or outputs are a dict of batches."""
        return self._predict(signature, "inputs", columns)

    def check_rows(self, rows: Any) -> list[dict[str, Any]]:
        """Like `predict_rows`, for a model from `keras-fame train`, with bounds and flags.

        Each row's dict also has `unfamiliar`, the names of its `flagged` columns, and for numbers
        `lower` and `upper`. With several targets, each has these with `_TARGET` at the end.
        """
        return self.predict_rows(rows, CHECKED)

    def predict_images(self, files: list[bytes]) -> list[Any]:
        """Return one prediction for each file, from a model exported with `encoded_images`."""
        return self.predict_rows(files, "serving_images")

    def _predict(self, signature: str, form: str, values: Any) -> Any:
        is_fresh = signature not in self._types
        if is_fresh:
            self._types[signature] = self._input_types(signature)
        body = {"signature_name": signature, form: _conformed(values, self._types[signature])}
        data = json.dumps(body, default=_as_json).encode()
        try:
            key = "outputs" if form == "inputs" else "predictions"
            return _decoded(self._ask(":predict", data, key))
        except ServingError as error:
            self._types.pop(signature, None)  # A new version may have other inputs.
            if is_fresh or error.status != 400:
                raise
        return self._predict(signature, form, values)

    def _input_types(self, signature: str) -> dict[str, str]:
        """Return each input's type, or nothing if the server does not tell."""
        try:
            signatures = self._ask("/metadata", None, "metadata")["signature_def"]["signature_def"]
            if signature == CHECKED and signature not in signatures:
                raise ServingError(
                    "This model has no bounds or flags. Train it again with `keras-fame train`."
                )
            return {name: x["dtype"] for name, x in signatures[signature]["inputs"].items()}
        except KeyError:
            return {}
        except ServingError as error:
            if error.status is None:
                raise
            return {}

    def _ask(self, route: str, data: bytes | None, key: str) -> Any:
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(self.url + route, data, headers)
        try:
            try:
                response = urllib.request.urlopen(request, timeout=self.timeout)
            except urllib.error.HTTPError as refusal:
                response = refusal
            with response:
                status, text = response.status, response.read().decode(errors="replace")
        except (OSError, HTTPException) as error:
            reason = getattr(error, "reason", error)
            raise ServingError(f"No answer from {self.url}: {reason}") from error
        try:
            answer = dict(json.loads(text))
        except (TypeError, ValueError):
            answer = {}
        if key not in answer:
            raise ServingError(f"HTTP {status}: {answer.get('error', text[:200])}", status)
        return answer[key]


def _conformed(value: Any, types: dict[str, str]) -> Any:
    """Return rows or columns in the inputs' types. The server refuses what does not fit."""
    if isinstance(value, Mapping) and "b64" not in value:
        if not (types and types.keys() <= value.keys()):
            return value
        return {name: _conformed(value[name], {name: kind}) for name, kind in types.items()}
    kind = next(iter(types.values())) if len(types) == 1 else ""
    if hasattr(value, "tolist"):
        if kind == "DT_FLOAT" and getattr(getattr(value, "dtype", None), "char", "") in ("f", "d"):
            return value
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_conformed(item, types) for item in value]
    try:
        return _converted(value, kind)
    except (TypeError, ValueError, OverflowError):
        return value


def _converted(value: Any, kind: str) -> Any:
    is_missing = value is None or type(value).__name__ in _PANDAS_MISSING or value != value
    if kind == "DT_STRING" and is_missing:
        return ""
    if kind == "DT_STRING" and isinstance(value, int | float):
        return str(value).removesuffix(".0")
    if kind in ("DT_FLOAT", "DT_DOUBLE"):
        return math.nan if is_missing or not str(value).strip() else float(value)
    if kind == "DT_BOOL" and value in (0, 1):
        return bool(value)
    return int(value) if "INT" in kind and int(value) == value else value


def _decoded(value: Any, name: str = "") -> Any:
    """Undo the base64 in which the server returns a string output whose name ends in `_bytes`."""
    if isinstance(value, list):
        is_plain = not (value and isinstance(value[0], list | dict))
        return value if is_plain else [_decoded(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) != ["b64"]:
        return {key: _decoded(item, key) for key, item in value.items()}
    content = base64.b64decode(value["b64"])
    return content.decode() if name.startswith(_TEXT_OF_A_TARGET) else content


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if type(value).__name__ in _PANDAS_MISSING:
        return None
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"Cannot send a {type(value).__name__}. Use lists, dicts or NumPy arrays.")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", help="the model's name in models.config")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("inputs", nargs="?", type=Path, help="a JSON file of rows or columns")
    source.add_argument("--images", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--checks", action="store_true", help="add bounds and flags")
    parser.add_argument("--url", default=DEFAULT_URL, help="default: %(default)s")
    parser.add_argument("--version", type=int, help="default: the latest")
    args = parser.parse_args(argv)
    if args.checks and args.images:
        parser.error("--checks is for the rows of a table, not for --images")
    try:
        client = Client(args.model, args.url, args.version)
        if args.images:
            answer = client.predict_images([path.read_bytes() for path in args.images])
        else:
            data = json.loads(args.inputs.read_bytes())
            predict = client.predict_columns if isinstance(data, dict) else client.predict_rows
            answer = predict(data, CHECKED if args.checks else "serving_default")
    except (ServingError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(json.dumps(answer, default=_as_json))


if __name__ == "__main__":
    main()
