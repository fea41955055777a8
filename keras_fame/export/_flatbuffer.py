"""Reading TFLite files, and joining the files of a model's stages into one."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

_OPERATORS = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}


def operators(content: bytes) -> list[str]:
    """Return the name of each operator in the file, in order."""
    model = schema.ModelT.InitFromPackedBuf(content)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes]
    steps = (step for graph in model.subgraphs for step in graph.operators or ())
    return [_OPERATORS[codes[step.opcodeIndex]] for step in steps]


def runtime_version(content: bytes) -> str | None:
    """Return the oldest TFLite runtime that has the file's operators, as the converter noted it."""
    return _noted_version(schema.ModelT.InitFromPackedBuf(content)) or None


def join(contents: Sequence[bytes], body: int, outputs: Mapping[str, str]) -> bytes:
    """Wire files together by the names in their signatures.

    Args:
        contents: The files, in the order that they run in.
        body: The position of the one file that may have several subgraphs, which takes in the rest.
        outputs: For each output of the result, its name among the files.
    """
    models = [schema.ModelT.InitFromPackedBuf(content) for content in contents]
    result = models[body]
    newest = max(models, key=lambda x: list(map(int, re.findall(r"\d+", _noted_version(x)))))
    _version_buffer(result).data = _version_buffer(newest).data
    tensors: list[Any] = []
    steps: list[Any] = []
    inputs: dict[str, int] = {}
    known: dict[str, int] = {}
    for model in models:
        graph, signature = model.subgraphs[0], model.signatureDefs[0]
        if model is not result:
            _move_resources(model, result)
        fed = {entry.tensorIndex: entry.name.decode() for entry in signature.inputs or ()}
        moved = {-1: -1}  # An optional operand that is left out.
        for index, tensor in enumerate(graph.tensors):
            moved[index] = known.get(fed.get(index, ""), len(tensors))
            if moved[index] == len(tensors):
                tensors.append(tensor)
                if index in fed:
                    inputs[fed[index]] = known[fed[index]] = moved[index]
        for step in graph.operators or ():
            for role in ("inputs", "outputs", "intermediates"):
                if getattr(step, role) is not None:
                    setattr(step, role, [moved[index] for index in getattr(step, role)])
            steps.append(step)
        known |= {entry.name.decode(): moved[entry.tensorIndex] for entry in signature.outputs}

    graph, signature = result.subgraphs[0], result.signatureDefs[0]
    named_outputs = {name: known[source] for name, source in outputs.items()}
    graph.tensors, graph.operators = tensors, steps
    graph.inputs, graph.outputs = list(inputs.values()), list(named_outputs.values())
    signature.inputs, signature.outputs = _entries(inputs), _entries(named_outputs)
    builder = flatbuffers.Builder(sum(map(len, contents)))
    builder.Finish(result.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _version_buffer(model: Any) -> Any:
    entries = (entry for entry in model.metadata or () if entry.name == b"min_runtime_version")
    return next((model.buffers[entry.buffer] for entry in entries), schema.BufferT())


def _noted_version(model: Any) -> str:
    data = _version_buffer(model).data
    return "" if data is None else bytes(data).rstrip(b"\0").decode()


def _move_resources(model: Any, target: Any) -> None:
    """Append a model's constants and operator codes to the target's, and point to them there."""
    graph = model.subgraphs[0]
    for tensor in graph.tensors:
        buffer = model.buffers[tensor.buffer]
        tensor.buffer = 0 if buffer.data is None else len(target.buffers)
        target.buffers += [buffer] * bool(tensor.buffer)
    for step in graph.operators or ():
        step.opcodeIndex += len(target.operatorCodes)
    target.operatorCodes += model.operatorCodes or []


def _entries(indices: Mapping[str, int]) -> list[Any]:
    return [schema.TensorMapT(name=name, tensorIndex=index) for name, index in indices.items()]
