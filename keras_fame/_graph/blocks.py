"""Finding the layers that an attention layer or a custom block holds in its attributes."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import keras

from keras_fame._graph.layers import descendants, is_ours
from keras_fame._graph.walk import is_graph
from keras_fame.layers.internal import Path, leaves


def replaceable_parts(block: keras.Layer) -> dict[Path, keras.Layer]:
    """Return the layers and nested graphs in a block that others could stand in for.

    Left out are those whose weights the block also holds directly, and those that a nested graph
    shares with the rest of the block: a replacement would untie them.
    """
    if any(map(is_ours, descendants(block))):
        return {}
    held: dict[int, tuple[Path, keras.Layer]] = {}
    owners: collections.Counter[int] = collections.Counter()
    for path, layer in _held(block, ()):
        held.setdefault(id(layer), (path, layer))
    for layer in (block, *(layer for _, layer in held.values())):
        owners.update(set(map(id, _own_weights(layer))))
    return {
        path: layer
        for path, layer in held.values()
        if layer.weights and (is_graph(layer) or not any(_held(layer, ())))
        if all(owners[id(weight)] == 1 for weight in layer.weights)
    }


def _is_closed(layer: keras.Layer) -> bool:
    """A graph calls its layers through its nodes, and a recurrent layer from inside a loop."""
    has_nodes = isinstance(layer, keras.Model) and hasattr(layer, "inputs")
    return has_nodes or isinstance(layer, keras.layers.RNN)


def _held(layer: keras.Layer, path: Path) -> Iterator[tuple[Path, keras.Layer]]:
    """Yield every layer inside this one with a path to it, parents first."""
    if _is_closed(layer):
        return
    for place, value in _attributes(layer):
        if isinstance(value, keras.Layer):
            yield path + place, value
            yield from _held(value, path + place)


def _own_weights(layer: keras.Layer) -> list[keras.Variable]:
    if _is_closed(layer):
        return layer.weights
    return [value for _, value in _attributes(layer) if isinstance(value, keras.Variable)]


def _attributes(layer: keras.Layer) -> Iterator[tuple[Path, Any]]:
    """Yield what the layer's own code put in it, under paths that a config can hold."""
    for path, value in leaves(layer):
        if path[0] not in _bookkeeping() and all(isinstance(key, str | int) for key in path):
            yield path, value


@functools.cache
def _bookkeeping() -> frozenset[str]:
    """Return the attributes that every layer has. Their layout is Keras's to change."""
    probe = keras.Layer(name="outer")
    probe.inner = keras.Layer(name="inner")
    return frozenset(vars(probe)) - {"inner"}
