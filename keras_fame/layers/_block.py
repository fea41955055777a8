"""A layer that holds other layers, with FaMe layers put in the place of some."""

import functools
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_fame._types import Nest, Shape

Path = tuple[str | int, ...]
"""The attribute names, indices and keys that lead from a block to a layer inside it."""


@keras.saving.register_keras_serializable("keras_fame")
class FaMeBlock(keras.layers.Layer):
    """Runs an attention layer or a custom block in which FaMe layers stand for stock ones.

    `factorize` makes these. The block's own `call` runs, so its masks, dropout and weights work as
    before. Its config would rebuild stock layers, so this layer saves the replacements beside it,
    and puts them in once the block is built.

    Attributes:
        block: The attention layer or custom block.
        parts: The replacements: FaMe layers, and nested models that hold some.
    """

    def __init__(self, block: keras.Layer, parts: Mapping[Path, keras.Layer], **kwargs: Any):
        # Keras reads from the signature which masks and modes to pass, so it must be the block's.
        self.call = functools.wraps(block.call)(lambda *args, **kwargs: self._run(args, kwargs))
        super().__init__(**kwargs | {"autocast": False})
        self.block = block
        self.parts = list(parts.values())
        self._paths = tuple(parts)
        self._is_installed = False
        self.supports_masking = True
        self.built = True

    @property
    def parts_by_path(self) -> dict[Path, keras.Layer]:
        return dict(zip(self._paths, self.parts, strict=True))

    def _run(self, args: Nest, kwargs: dict[str, Any]) -> Nest:
        if not self._is_installed:
            symbolic, options = keras.tree.map_structure(_as_symbolic, (args, kwargs))
            self.compute_output_spec(*symbolic, **options)
        return self.block(*args, **kwargs)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Nest:
        outputs = self.block(*args, **kwargs)  # Many blocks create their layers only now.
        if not self._is_installed:
            self._is_installed = install(self.block, self.parts_by_path)
        return outputs

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.compute_output_spec(keras.KerasTensor(input_shape, self.compute_dtype)).shape

    def compute_mask(self, inputs: Nest, previous_mask: Nest) -> None:
        """Add no mask to those that the block has put on its outputs."""

    def get_config(self) -> dict[str, Any]:
        layers = {"block": self.block, "parts": list(self.parts)}
        # Keras marks a layer that nested layers share only from its second sighting on.
        keras.saving.serialize_keras_object(layers)
        return {
            **super().get_config(),
            **keras.saving.serialize_keras_object(layers),
            "paths": [list(path) for path in self._paths],
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "FaMeBlock":
        config = dict(config)
        block, parts = keras.saving.deserialize_keras_object(
            [config.pop("block"), config.pop("parts")]
        )
        paths = map(tuple, config.pop("paths"))
        return cls(block, dict(zip(paths, parts, strict=True)), **config)


def install(block: keras.Layer, parts: Mapping[Path, keras.Layer]) -> bool:
    """Put each part in place of the layer at its path. Return whether every path led to one."""
    found = {path: _layer_at(block, path) for path in parts}
    _substitute(block, {id(old): parts[path] for path, old in found.items() if old}, set())
    return all(found.values())


def _layer_at(value: Any, path: Path) -> keras.Layer | None:
    for key in path:
        value = _entries(value).get(key)
    return value if isinstance(value, keras.Layer) else None


def _entries(value: Any) -> dict[Any, Any]:
    if isinstance(value, keras.Layer):
        return dict(vars(value))
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, dict) else {}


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


def _as_symbolic(x: Any) -> Any:
    if not ops.is_tensor(x):
        return x
    return keras.KerasTensor((None, *x.shape[1:]) if len(x.shape) else (), ops.dtype(x))
