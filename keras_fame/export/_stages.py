"""Cutting a model around its weight layers, so that quantization leaves both ends in float.

Left to itself, the converter folds input scaling into the first kernel, or quantizes raw columns on
one scale, and either way a column in pascals erases one in pH. Output scaling fares the same.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import tensorflow as tf

from keras_fame._types import Tensor
from keras_fame.export._serving import Named, Serving

_INPUT, _BEFORE, _BODY, _AFTER = range(4)
_WEIGHTED = ("MatMul", "Conv", "Einsum", "PartitionedCall", "While", "If")
_AXES = ("ExpandDims", "Reshape", "Squeeze", "Transpose", "Unpack")
_LAYOUT = (*_AXES, "Identity", "Pad", "SpaceToBatchND")
_FUSED = ("BatchToSpaceND", "BiasAdd", "Identity", "Relu", "Relu6", "Reshape", "Squeeze")
_FLOAT_PRODUCT = re.compile(r"_float32(_\d+)*/MatMul")
"""The product of a `Dense` layer whose name asks to be treated as scaling."""


@dataclass
class Stage:
    """A part of the model. Its inputs are the model's, or outputs of earlier stages, by name."""

    graph: tf.types.experimental.ConcreteFunction
    specs: dict[str, tf.TensorSpec]
    outputs: list[str]
    is_body: bool

    def __call__(self, inputs: Named) -> Named:
        outputs = self.graph(*(tf.convert_to_tensor(inputs[name]) for name in self.specs))
        return dict(zip(self.outputs, outputs, strict=True))


def split(serving: Serving, specs: dict[str, tf.TensorSpec]) -> tuple[list[Stage], dict[str, str]]:
    """Return up to three stages in order, and the name among them of each model output."""

    def flat(*inputs: Tensor) -> list[Tensor]:
        return list(map(tf.identity, serving(dict(zip(specs, inputs, strict=True))).values()))

    whole = tf.compat.v1.wrap_function(flat, list(specs.values()))
    inputs, outputs = whole.inputs[: len(specs)], whole.outputs
    level = _levels(whole.graph.get_operations(), inputs)
    names = {x.name: name for x, name in zip(inputs, specs, strict=True)}

    def name_of(x: Tensor) -> str:
        return names.setdefault(x.name, f"stage_tensor_{len(names)}")

    stages: list[Stage] = []
    needed = {x.name: x for x in outputs}
    for current in (_AFTER, _BODY, _BEFORE):
        fetches = [x for x in needed.values() if level.get(x.op, _BODY) == current]
        feeds = _feeds(fetches, level, current)
        if current == _BODY:  # An input that nothing uses is still part of the signature.
            feeds |= {x.name: x for x in inputs if not x.consumers()}
        if fetches:
            needed |= feeds
            fed = {name_of(x): tf.TensorSpec(x.shape, x.dtype, name_of(x)) for x in feeds.values()}
            graph = whole.prune(list(feeds.values()), fetches)
            stages.insert(0, Stage(graph, fed, list(map(name_of, fetches)), current == _BODY))
    return stages, dict(zip(serving.output_names, map(name_of, outputs), strict=True))


def _levels(operations: list[tf.Operation], inputs: list[Tensor]) -> dict[tf.Operation, int]:
    """Place each operation that depends on the values of the inputs."""
    level = {x.op: _INPUT for x in inputs}
    weighted = set()
    for operation in operations:
        sources = [level[x.op] for x in operation.inputs if x.op in level]
        if sources and operation.type != "Shape":
            if _is_weighted(operation, level):
                weighted.add(operation)
            level[operation] = _BODY if operation in weighted else max(_BEFORE, *sources)

    leads_to_weights = set(weighted)
    for operation in reversed(operations):
        consumers = [user for x in operation.outputs for user in x.consumers()]
        if leads_to_weights.intersection(consumers):
            leads_to_weights.add(operation)
            is_layout = level.get(operation) == _BEFORE and operation.type in _LAYOUT
            if is_layout and all(level.get(user, _BODY) == _BODY for user in consumers):
                level[operation] = _BODY

    for operation in operations:
        if level.get(operation) == _BODY and operation not in leads_to_weights:
            is_late = any(level.get(x.op) == _AFTER for x in operation.inputs)
            if is_late or operation.type not in _FUSED:
                level[operation] = _AFTER
    return level


def _is_weighted(operation: tf.Operation, level: dict[tf.Operation, int]) -> bool:
    """Whether it multiplies by or looks up weights, or is control flow, which cannot be cut."""
    if _FLOAT_PRODUCT.search(operation.name):
        return False
    if operation.type == "GatherV2":
        return operation.inputs[0].op not in level
    has_handle = any(
        x.dtype in (tf.resource, tf.variant) for x in (*operation.inputs, *operation.outputs)
    )
    return has_handle or any(word in operation.type for word in _WEIGHTED)


def _feeds(fetches: Iterable[Tensor], level: dict[tf.Operation, int], current: int) -> Named:
    """Return the tensors of earlier stages that these are computed from."""
    feeds, seen, pending = {}, set(), list(fetches)
    while pending:
        x = pending.pop()
        if level.get(x.op, current) < current:
            feeds[x.name] = x
        elif x.op not in seen:
            seen.add(x.op)
            pending += x.op.inputs
    return feeds
