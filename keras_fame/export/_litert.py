"""Running a TFLite file in LiteRT, in the model's own units."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from keras_fame.export._rows import Rows
from keras_fame.export._serving import in_batches

Signature: TypeAlias = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""What a manifest says about each of the "inputs" and "outputs"."""


def run(content: bytes, rows: Rows, batch_size: int | None) -> Rows:
    try:
        runner = Interpreter(model_content=content).get_signature_runner()
        return in_own_units(
            lambda coded: in_batches(lambda batch: runner(**batch), coded, batch_size),
            rows,
            signature(content),
        )
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"LiteRT cannot run the converted model, so it was discarded. A fixed `batch_size` may "
            f"help. The failure was: {error}"
        ) from error


def in_own_units(function: Callable[[Rows], Rows], rows: Rows, ends: Signature) -> Rows:
    """Call a function of a file's tensors, where an integer may stand for a real number."""

    def encode(x: np.ndarray, about: Mapping[str, Any]) -> np.ndarray:
        if "scale" not in about:
            return x
        return np.clip(np.round(x / about["scale"]) + about["zero_point"], -128, 127).astype("int8")

    def decode(y: np.ndarray, about: Mapping[str, Any]) -> np.ndarray:
        if "scale" not in about:
            return y
        return (y.astype("float32") - about["zero_point"]) * about["scale"]

    outputs = function({name: encode(rows[name], x) for name, x in ends["inputs"].items()})
    return {name: decode(outputs[name], y) for name, y in ends["outputs"].items()}


def signature(content: bytes) -> Signature:
    """Describe the inputs and the outputs, each in the order of their positions."""
    interpreter = Interpreter(model_content=content)
    runner = interpreter.get_signature_runner()
    return {
        "inputs": _described(runner.get_input_details(), interpreter.get_input_details()),
        "outputs": _described(runner.get_output_details(), interpreter.get_output_details()),
    }


def _described(by_name: Mapping[str, Any], by_position: list[Any]) -> dict[str, Any]:
    described: dict[str, Any] = {}
    for position, tensor in enumerate(by_position):
        # Two outputs may be one tensor.
        name = next(
            name
            for name, other in by_name.items()
            if other["index"] == tensor["index"] and name not in described
        )
        scale, zero_point = tensor["quantization"]
        described[name] = {
            "index": position,
            "dtype": np.dtype(tensor["dtype"]).name,
            "shape": [None if size < 0 else int(size) for size in tensor["shape_signature"]],
        } | ({"scale": scale, "zero_point": zero_point} if scale else {})
    return described
