"""ONNX forms of the TensorFlow operators that tf2onnx lacks, or translates to other values."""

from collections.abc import Callable
from typing import Any

import numpy as np


class _Builder:
    """Adds the nodes that replace one node of tf2onnx's graph. Tensors are names."""

    def __init__(self, graph: Any, node: Any) -> None:
        from onnx.helper import tensor_dtype_to_np_dtype

        self._graph, self._scope = graph, node.name
        self.dtype = tensor_dtype_to_np_dtype(graph.get_dtype(node.output[0]))

    def __call__(self, operator: str, *inputs: str | float, **attributes: Any) -> str:
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        return self._graph.make_node(operator, names, attributes, op_name_scope=self._scope).output[
            0
        ]

    def _constant(self, value: float) -> str:
        from tf2onnx.utils import make_name

        return self._graph.make_const(make_name("constant"), np.array(value, self.dtype)).output[0]


def _select(op: _Builder, condition: str, x: str, y: str) -> str:
    """tf2onnx multiplies by the condition, so a NaN that is not chosen would spread."""
    if op.dtype == bool:  # ONNX Runtime's Where takes no booleans.
        return op("Or", op("And", condition, x), op("And", op("Not", condition), y))
    return op("Where", condition, x, y)


def _floor_mod(op: _Builder, x: str, y: str) -> str:
    """tf2onnx divides and multiplies back, which moves a Unix time by up to a minute."""
    if op.dtype.kind != "f":
        return op("Mod", x, y)
    rest = op("Mod", x, y, fmod=1)
    return op("Where", op("Less", op("Mul", rest, op("Sign", y)), 0), op("Add", rest, y), rest)


def _log1p(op: _Builder, x: str) -> str:
    """Near zero, 1 + x loses the digits of x, and the series keeps them."""
    series = op("Mul", x, op("Add", 1, op("Mul", x, op("Sub", op("Div", x, 3), 0.5))))
    return op("Where", op("Less", op("Abs", x), 0.01), series, op("Log", op("Add", 1, x)))


def _expm1(op: _Builder, x: str) -> str:
    series = op("Mul", x, op("Add", 1, op("Mul", x, op("Add", op("Div", x, 6), 0.5))))
    return op("Where", op("Less", op("Abs", x), 0.01), series, op("Sub", op("Exp", x), 1))


def _erfc(op: _Builder, x: str) -> str:
    return op("Sub", 1, op("Erf", x))


def _handler(formula: Callable[..., str]) -> tuple[Callable[..., None], list[str]]:
    def replace(graph: Any, node: Any, *_: Any) -> None:
        result = formula(_Builder(graph, node), *node.input)
        node.type = "Identity"
        node.attr.clear()
        graph.replace_inputs(node, [result])

    return replace, []


HANDLERS = {
    "Erfc": _handler(_erfc),
    "Expm1": _handler(_expm1),
    "FloorMod": _handler(_floor_mod),
    "Log1p": _handler(_log1p),
    "SelectV2": _handler(_select),
}
