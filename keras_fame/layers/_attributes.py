"""Reading what a layer holds in its attributes, and putting other layers there.

Keras has no public way to do either. Only a model lists its layers, `clone_model` does not enter a
custom layer, and a built layer refuses a new one, even in the place of an old. Wrapping the old
layer's `call` instead would leave it a stale kernel, which the block could read and every file
would hold. So this module works on `vars(layer)`, but names none of Keras's private attributes.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import keras

Path = tuple[str | int, ...]
"""The attribute names, indices and keys that lead from a block to a layer inside it."""


def _entries(value: Any) -> dict[Any, Any]:
    if isinstance(value, keras.Layer):
        return dict(vars(value))
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, dict) else {}


def leaves(holder: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield a layer's attributes by path, with lists, tuples and dicts opened."""
    for key, value in _entries(holder).items():
        if isinstance(value, dict | list | tuple):
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


def install(block: keras.Layer, parts: Mapping[Path, keras.Layer]) -> bool:
    """Put each part in place of the layer at its path. Return whether every path led to one."""
    found = {path: _layer_at(block, path) for path in parts}
    _substitute(block, {id(old): parts[path] for path, old in found.items() if old}, set())
    return all(found.values())


def _layer_at(value: Any, path: Path) -> keras.Layer | None:
    for key in path:
        value = _entries(value).get(key)
    return value if isinstance(value, keras.Layer) else None


def _substitute(value: Any, new: dict[int, keras.Layer], seen: set[int]) -> Any:
    """Return `value` with the new layers wherever it held the old, Keras's own lists included."""
    if id(value) in new:
        return new[id(value)]
    if isinstance(value, tuple):
        items = [_substitute(item, new, seen) for item in value]
        is_same = all(item is old for item, old in zip(items, value, strict=True))
        return value if is_same else getattr(value, "_make", tuple)(items)
    if id(value) in seen:
        return value
    seen.add(id(value))
    # Dicts go last: TensorFlow keeps one of the attributes, and follows a change only against it.
    entries = _entries(value)
    for key in sorted(entries, key=lambda key: isinstance(entries[key], dict)):
        old = _entries(value)[key]
        if (item := _substitute(old, new, seen)) is old:
            continue
        # A built layer and its containers refuse additions, so a replacement goes to their bases.
        if isinstance(value, keras.Layer):
            _set_attribute(value, key, item)
        elif isinstance(value, list):
            list.__setitem__(value, key, item)
        else:
            dict.__setitem__(value, key, item)
    return value


def _set_attribute(layer: keras.Layer, name: str, value: Any) -> None:
    attributes = vars(layer)
    for key, record in list(attributes.items()):
        if isinstance(record, dict) and name in record:
            attributes[key] = dict(record)  # TensorFlow's record of attributes refuses them too.
    super(keras.Layer, layer).__setattr__(name, value)
