"""What the benchmark scripts share: a resumable results file, tables and the MNIST file format."""

import gzip
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class Results:
    """A JSON Lines file with one record for each finished run, so that a script can resume."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path

    def find(self, **fields: Any) -> list[dict[str, Any]]:
        """Return the records that have all these values."""
        records = map(json.loads, self.path.read_text().splitlines())
        return [record for record in records if fields.items() <= record.items()]

    def add(self, **fields: Any) -> None:
        with self.path.open("a") as file:
            file.write(json.dumps(fields) + "\n")


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def read_mnist(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """Return flat images in [0, 1] and labels for "train" or "t10k". Reads Fashion-MNIST too."""

    def read(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    images = read("images-idx3", 16).reshape(-1, 784).astype("float32") / 255
    return images, read("labels-idx1", 8).astype("int32")
