"""Turning a subclassed model or a custom block into the graph of layers that its `call` uses."""

import inspect
from typing import Any

import keras
from keras import ops

from keras_fame._graph.layers import describe
from keras_fame._types import Nest, Tensor


def is_symbolic(value: Any) -> bool:
    return isinstance(value, keras.KerasTensor)


def trace(
    block: keras.Layer, args: Nest, kwargs: dict[str, Any], name: str, dtype: str | None = None
) -> keras.Model:
    """Return the block's inference path as a Functional model that shares its layers.

    Args:
        block: The layer or model.
        args: Positional arguments of `call`. Their tensors are `keras.Input`s.
        kwargs: Keyword arguments of `call`, likewise.
        name: The name of the result.
        dtype: What to cast floating-point inputs to, as the block's `__call__` would.
    """
    inputs = model_inputs(args, kwargs)

    def autocast(x: Any) -> Any:
        is_other_float = is_symbolic(x) and "float" in x.dtype and x.dtype != dtype
        return ops.cast(x, dtype) if dtype and is_other_float else x

    args, kwargs = keras.tree.map_structure(autocast, (args, kwargs))
    # A loss is no part of the prediction, and Keras refuses a symbolic one.
    vars(block)["add_loss"] = lambda loss: None
    try:
        if isinstance(block, keras.Sequential):
            outputs = args[0]
            for layer in block.layers:
                outputs = layer(outputs)
        else:
            parameters = inspect.signature(block.call).parameters
            kwargs = {key: value for key, value in kwargs.items() if key != "training"}
            if "training" in parameters:
                kwargs["training"] = False
            outputs = block.call(*args, **kwargs)
        if outputs is inputs:  # Keras 3.13 refuses a model without a layer.
            outputs = keras.layers.Identity(autocast=False)(outputs)
        return keras.Model(inputs, outputs, name=name)
    except Exception as error:
        raise ValueError(
            f"{describe(block)} cannot be rebuilt from stock layers, because its `call` fails on "
            "symbolic inputs. Write it with layers and `keras.ops`, with no Python branch on a "
            "tensor's value and no arithmetic on the batch size, or move that code into a layer of "
            f"its own that holds no FaMe layer. The failure was: {type(error).__name__}: {error}"
        ) from error
    finally:
        vars(block).pop("add_loss", None)


def replay(operation: keras.Operation, args: Nest, kwargs: dict[str, Any]) -> Nest:
    """Apply a copy of an operation. A batch size that was traced as `None` becomes the real one."""
    config = operation.get_config()
    shape = config.get("newshape")
    if isinstance(shape, tuple | list) and shape and shape[0] is None:
        row = [-1 if size is None else size for size in shape[1:]]
        if row.count(-1) < 2:
            return keras.layers.Reshape(row, autocast=False)(args[0])
    return type(operation).from_config(config)(*args, **kwargs)


def model_inputs(args: Nest, kwargs: dict[str, Any]) -> Nest:
    """Return the tensors among a call's arguments, in the form that its traced model takes."""
    tensors = [x for x in keras.tree.flatten((args, kwargs)) if is_symbolic(x)]
    return args[0] if args and len(tensors) == len(keras.tree.flatten(args[0])) else tensors


def mask_of(x: Tensor) -> Tensor | None:
    """Return the symbolic mask that Keras would hand to a layer called on `x`."""
    masks = []

    class Reader(keras.Layer):
        def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
            return inputs

        def compute_output_spec(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
            masks.append(mask)
            return keras.KerasTensor(inputs.shape, inputs.dtype)

        def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
            return None

    Reader(autocast=False)(x)
    return masks[0]


def with_mask(x: Tensor, mask: Tensor) -> Tensor:
    """Attach a mask with stock layers: a nested model puts the mask it is given on its input."""
    entry = keras.Input(batch_shape=x.shape, dtype=x.dtype)
    carrier = keras.Sequential([entry, keras.layers.Identity(dtype=x.dtype)])
    carrier.supports_masking = True
    return carrier(x, mask=mask)
