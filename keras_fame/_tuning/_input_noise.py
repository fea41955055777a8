"""Adding noise to the input of a finished architecture."""

from collections.abc import Callable
from typing import Any

import keras

from keras_fame._types import Nest, Tensor
from keras_fame.layers import MultiplicativeNoise, ZCAWhitening


def with_input_noise(model: keras.Model, multiplied: float, added: float) -> keras.Model:
    """Return a model over the same layers, with noise where the input first meets a weight.

    That place is after any normalization or rescaling. Integer inputs and the indices that go to
    an embedding stay as they are.
    """
    if not multiplied and not added:
        return model

    def noise_layers() -> list[keras.Layer]:
        layers = [MultiplicativeNoise(multiplied)] if multiplied else []
        return [*layers, keras.layers.GaussianNoise(added)] if added else layers

    if isinstance(model, keras.Sequential):
        layers = list(model.layers)
        first = next((i for i, layer in enumerate(layers) if _is_learned(layer)), None)
        if first is None or not (_takes_noise(layers[first]) and _is_float(layers[first].input)):
            return model
        layers[first:first] = noise_layers()
        return keras.Sequential([model.inputs[0], *layers], name=model.name)
    return keras.models.clone_model(
        model, clone_function=lambda layer: layer, call_function=_noisy_calls(noise_layers)
    )


def _noisy_calls(noise_layers: Callable[[], list[keras.Layer]]) -> Callable[..., Nest]:
    """Return a `call_function` that puts new noise layers before each first learned layer."""
    learned: dict[int, Tensor] = {}  # Holds the tensors, so that no id is used twice.

    def add_noise(tensor: Any) -> Any:
        if _is_float(tensor) and id(tensor) not in learned:
            for layer in noise_layers():
                tensor = layer(tensor)
        return tensor

    def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Nest:
        follows_learned = any(id(leaf) in learned for leaf in keras.tree.flatten([args, kwargs]))
        if _is_learned(operation) and _takes_noise(operation):
            args = keras.tree.map_structure(add_noise, args)
        outputs = operation(*args, **kwargs)
        if follows_learned or _is_learned(operation):
            learned.update({id(tensor): tensor for tensor in keras.tree.flatten(outputs)})
        return outputs

    return call


def _is_float(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor) and "float" in value.dtype


def _weight_names(operation: keras.Operation) -> list[str]:
    return [weight.name for weight in getattr(operation, "weights", [])]


def _is_learned(operation: keras.Operation) -> bool:
    if isinstance(operation, ZCAWhitening):
        return False
    return any("kernel" in name or name == "embeddings" for name in _weight_names(operation))


def _takes_noise(layer: keras.Layer) -> bool:
    return "embeddings" not in _weight_names(layer)
