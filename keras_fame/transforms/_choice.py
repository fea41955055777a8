"""Which layers `factorize` converts, and what it says of those that it leaves."""

import contextlib
import dataclasses
import difflib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import keras

from keras_fame._graph.blocks import replaceable_parts
from keras_fame._graph.layers import DEEP_FORMS, FAME_FORMS, descendants, describe
from keras_fame._graph.walk import is_graph
from keras_fame.layers.internal import KernelAxes

Selection = str | Iterable[str] | Callable[[keras.Layer], bool] | None

_HIDDEN_ACTIVATIONS = ("elu", "silu", "swish", "mish")
_HIDDEN_OPERATIONS = (*_HIDDEN_ACTIVATIONS, "normalization", "pooling", "dropout")
"""Parts of names. A layer with such an activation, or before such an operation, is no head."""


class _NoSuchLayer(ValueError):
    pass


@dataclasses.dataclass
class Choice:
    """The layers to convert.

    Attributes:
        layers: In the model's order.
        skipped: The layers that were selected, but left plain as outputs.
        warnings: What the caller may not expect.
        replaces_outputs: Whether blocks were entered, unasked, in place of output layers.
    """

    layers: list[keras.Layer]
    skipped: list[keras.Layer] = dataclasses.field(default_factory=list)
    warnings: list[str] = dataclasses.field(default_factory=list)
    replaces_outputs: bool = False


def choose(
    model: keras.Model, selection: Selection, deep: bool | None, include_outputs: bool | None
) -> Choice:
    """Resolve `factorize`'s arguments of the same names."""
    if selection is None:
        return _by_default(model, deep, include_outputs)
    if isinstance(selection, Iterator):
        selection = list(selection)
    layers = []
    if deep is None:
        with contextlib.suppress(_NoSuchLayer):
            layers = _select(model, selection, deep=False)
        deep = not layers
    layers = layers or _select(model, selection, deep)
    outputs = dict(_outputs(model, deep)) if include_outputs is False else {}
    return _without(layers, outputs)


def _by_default(model: keras.Model, deep: bool | None, include_outputs: bool | None) -> Choice:
    outside, anywhere = _candidates(model, deep=False), _candidates(model, deep=True)
    inside = [layer for layer in anywhere if layer not in outside]
    is_open = deep is None
    if deep is None:
        has_hidden = bool(_without(outside, dict(_outputs(model, deep=False))).layers)
        deep = not outside or (not has_hidden and any(x.trainable_weights for x in inside))
    layers = anywhere if deep else outside
    outputs = {} if include_outputs else dict(_outputs(model, deep))
    choice = _without(layers, outputs)
    choice.replaces_outputs = is_open and deep and bool(outside)

    if include_outputs is None and layers and not choice.layers:
        choice = Choice(layers)
        choice.warnings.append(
            f"{describe(model)} has only output layers to convert. Noise on them shrinks "
            "the predictions of a regression unless `factors` is well above their width."
        )
    if include_outputs is None and (hidden := [x for x in choice.skipped if outputs[x]]):
        choice.warnings.append(
            f"{describe(model)} ends with {', '.join(map(describe, hidden))}, which was taken for "
            "an output layer and left plain. If the model is a trunk that a head will follow, pass "
            "`include_outputs=True`. To keep it plain without this warning, pass False."
        )
    if is_open and inside and not deep:
        choice.warnings.append(
            f"{describe(model)} has {len(inside)} EinsumDense layer(s) or layer(s) inside "
            "attention and custom blocks, which were left plain. Pass `deep=True` to `factorize` "
            "to convert them, or `deep=False` to keep them plain without this warning."
        )
    return choice


def _without(layers: list[keras.Layer], outputs: Iterable[keras.Layer]) -> Choice:
    skipped = [layer for layer in layers if layer in outputs]
    return Choice([layer for layer in layers if layer not in skipped], skipped)


def _select(model: keras.Model, selection: Selection, deep: bool) -> list[keras.Layer]:
    candidates = _candidates(model, deep)
    # A layer and a layer's class can be called too, but neither is a predicate.
    if callable(selection) and not isinstance(selection, keras.Layer | type):
        return list(filter(selection, candidates))

    within = descendants if deep else reachable
    names: Any = selection if isinstance(selection, Iterable) else [selection]
    known, chosen = within(model), set()
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str):
            raise TypeError(
                "`layers` must be layer names, or a function from a layer to a boolean. "
                f"Received: layers={selection!r}"
            )
        named = [layer for layer in known if layer.name == name]
        if not named:
            close = difflib.get_close_matches(name, [layer.name for layer in known], 1)
            hint = f" Did you mean '{close[0]}'?" if close else ""
            raise _NoSuchLayer(f"{describe(model)} has no layer named {name!r}.{hint}")
        inside = {part for layer in named for part in within(layer)}.intersection(candidates)
        if not inside:
            raise _NoSuchLayer(f"{describe(named[0])} has no FaMe form. {forms(deep)}")
        chosen |= inside
    return [layer for layer in candidates if layer in chosen]


def forms(deep: bool | None) -> str:
    """Say which layers can be converted."""
    limits = "without LoRA, quantization or a `kernel_constraint`"
    if deep is False:
        return (
            f"With `deep=False`, only Dense, Conv1D, Conv2D and Conv3D layers {limits} and outside "
            "attention and custom blocks have one."
        )
    return (
        f"Only Dense, EinsumDense, Conv1D, Conv2D and Conv3D layers {limits} have one, and not "
        "inside a recurrent layer, or a block that ties their weights or holds FaMe layers."
    )


def _candidates(model: keras.Layer, deep: bool) -> list[keras.Layer]:
    return [layer for layer in reachable(model, deep) if _has_fame_form(layer, deep)]


def _has_fame_form(layer: keras.Layer, deep: bool) -> bool:
    if type(layer) not in (DEEP_FORMS if deep else FAME_FORMS):
        return False
    if type(layer) is keras.layers.EinsumDense:
        axes = KernelAxes.of(layer.equation)
        if not (axes.inputs and axes.outputs):
            return False  # Its kernel only scales or sums.
    return not (layer.lora_enabled or layer.quantization_mode or layer.kernel_constraint)


def reachable(layer: keras.Layer, deep: bool = False) -> list[keras.Layer]:
    """Return the layer and those inside it that the walk enters."""
    if is_graph(layer):
        children = layer.layers
    elif type(layer) is keras.layers.TimeDistributed:
        children = [layer.layer]
    else:
        children = replaceable_parts(layer).values() if deep else []
    below = (part for child in children for part in reachable(child, deep))
    return list(dict.fromkeys([layer, *below]))


def _outputs(model: keras.Model, deep: bool) -> Iterator[tuple[keras.Layer, bool]]:
    """Yield each output's last layer with a weight matrix, and whether it may well be hidden."""
    taken: set[keras.Layer] = set()
    for output in model.outputs:
        upstream = keras.Function(model.inputs, output).operations
        is_hidden = False
        for operation in reversed(upstream):
            while type(operation) is keras.layers.TimeDistributed:
                operation = operation.layer
            is_hidden |= _belongs_in_a_trunk(operation)
            if not any(len(weight.shape) > 1 for weight in getattr(operation, "weights", ())):
                continue
            if is_graph(operation):
                yield from ((x, is_hidden or inner) for x, inner in _outputs(operation, deep))
            elif deep and (parts := [x for x in _candidates(operation, deep) if x not in taken]):
                # The order of a block's calls is unknown, so its last layer is a guess.
                fitting = [x for x in parts if x.kernel.shape[-1:] == output.shape[-1:]]
                taken.add(last := (fitting or parts)[-1])
                yield last, is_hidden or last is not operation
            else:
                yield operation, is_hidden
            break


def _belongs_in_a_trunk(operation: keras.Operation) -> bool:
    activation = getattr(operation, "activation", None)
    activation = getattr(activation, "__name__", type(activation).__name__).lower()
    kind = type(operation).__name__.lower()
    return activation.endswith(_HIDDEN_ACTIVATIONS) or any(x in kind for x in _HIDDEN_OPERATIONS)
