"""A layer that holds other layers, with FaMe layers put in the place of some."""

import functools
from collections.abc import Mapping
from typing import Any

import keras
from keras import ops

from keras_fame._types import Nest, Shape
from keras_fame.layers._attributes import Path, install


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


def _as_symbolic(x: Any) -> Any:
    if not ops.is_tensor(x):
        return x
    return keras.KerasTensor((None, *x.shape[1:]) if len(x.shape) else (), ops.dtype(x))
