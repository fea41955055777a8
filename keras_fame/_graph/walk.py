"""The walk that `collapse` and `factorize` share: copy a model, replacing some of its layers."""

import collections
import inspect
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fame._graph import compare, trace
from keras_fame._graph.layers import (
    copy_weights,
    descendants,
    describe,
    from_settings,
    live_config,
)
from keras_fame._graph.trace import is_symbolic
from keras_fame._types import Nest, Tensor
from keras_fame.layers.internal import FaMeBlock, Path, install

Chain = list[keras.Layer]
"""What stands in for one layer: none, one or several layers, applied in order."""
Parts = Mapping[Path, keras.Layer]


def is_graph(layer: keras.Layer) -> bool:
    """Whether this is a Sequential or Functional model whose `call` is Keras's own."""
    is_model = isinstance(layer, keras.Model) and hasattr(layer, "inputs")
    return is_model and type(layer).call.__module__.startswith("keras.")


def _is_known(layer: keras.Layer) -> bool:
    modules = (type(part).__module__ for part in descendants(layer))
    return all(module.startswith(("keras.", "keras_fame.")) for module in modules)


def _takes_the_same_call(old: keras.Layer, new: keras.Layer) -> bool:
    return type(new) is type(old) or is_graph(new) or FaMeBlock in (type(old), type(new))


class Walk:
    """Copies one model. Subclasses say which layers to replace and which blocks to trace.

    Args:
        dtypes: Floating-point types to replace, such as `{"float16": "float32"}`.
    """

    def __init__(self, dtypes: Mapping[str, str] | None = None) -> None:
        self.dtypes = dtypes or {}
        self.traced: collections.Counter[keras.Layer] = collections.Counter()
        self._chains: dict[Any, Chain] = {}
        self._copies: list[tuple[keras.Layer, keras.Layer]] = []
        self._refits: list[tuple[keras.Layer, keras.Layer, Parts, Parts]] = []
        self._containers: list[tuple[keras.Layer, keras.Layer]] = []

    def replace(self, layer: keras.Layer, x: Nest) -> Chain | None:
        """Return the built layers that stand in for `layer` on input `x`, or `None` to copy it."""
        raise NotImplementedError

    def must_trace(self, block: keras.Layer) -> bool:
        """Whether a custom layer or subclassed model is to be opened rather than copied whole."""
        return False

    def run(self, model: keras.Model) -> keras.Model:
        """Return the changed copy of a Sequential or Functional model."""
        result = self._graph(model)
        # Setting `trainable` reaches every layer inside, so go from the outside in.
        for source, container in reversed(self._containers):
            if not source.trainable:
                inside = [(layer, layer.trainable) for layer in descendants(container)[1:]]
                container.trainable = False
                for layer, trainable in inside:
                    layer.trainable = trainable
        for source, copy in self._copies:
            copy_weights(source, copy)
            for old, new in zip(descendants(source), descendants(copy), strict=False):
                if type(old) is type(new):
                    self._match_policy(old, new)
        for refit in self._refits:
            self._finish_refit(*refit)
        return result

    def refit(self, block: keras.Layer, parts: Parts) -> tuple[keras.Layer, Parts]:
        """Return an unbuilt copy of a block, and the layers that will stand in for these parts."""
        copy = from_settings(block, self.settings)
        for shared in set(descendants(block)).intersection(descendants(copy)):
            if shared.weights and shared not in parts.values():
                raise ValueError(
                    f"{describe(block)} cannot be copied, because its config holds "
                    f"{describe(shared)} itself. Use `keras.saving.serialize_keras_object` in its "
                    "`get_config`, and `deserialize_keras_object` in its `from_config`."
                )
        new = {}
        for path, part in parts.items():
            x = (
                None
                if is_graph(part)
                else keras.KerasTensor(part.get_build_config()["input_shape"])
            )
            [new[path]] = self.chain(part, x)
        self._refits.append((block, copy, parts, new))
        return copy, new

    def _finish_refit(self, block: keras.Layer, copy: keras.Layer, old: Parts, new: Parts) -> None:
        if not install(copy, new):
            raise ValueError(
                f"{describe(block)} has other layers when it is rebuilt from its config. Make its "
                "`get_config` return every constructor argument."
            )
        parts = [layer for part in (*old.values(), *new.values()) for layer in descendants(part)]
        # Setting `trainable` reaches every layer inside, and the new parts have theirs already.
        flags = [(x, x.trainable) for p in new.values() for x in (*descendants(p), *p.weights)]
        others = ([x for x in descendants(whole) if x not in parts] for whole in (block, copy))
        for source, layer in zip(*others, strict=False):
            layer.trainable = source.trainable
            self._match_policy(source, layer)
        for item, trainable in flags:
            item.trainable = trainable
        copy_weights(block, copy, without=parts)

    def check_custom_copies(self, model: keras.Model, result: keras.Model) -> None:
        """Refuse a result that predicts otherwise because a config left out a layer's state."""
        custom = [old for old, _ in self._copies if not _is_known(old)]
        custom += [block for block, *_ in self._refits]
        if not custom:
            return
        batch = compare.probe_for(result)
        expected, again = (compare.attempt(model, batch) for _ in range(2))
        if expected is None or not compare.agree(again, expected, model):
            return  # The source needs particular inputs, or is random.
        if not compare.agree(compare.attempt(result, batch), expected, model):
            advice = " A block must call its layers through the attributes that hold them."
            raise ValueError(
                f"The copy gives other predictions. Make the `get_config` of "
                f"{', '.join(map(describe, custom))} return all state that is not in a weight."
                f"{advice if self._refits else ''}"
            )

    def settings(self, layer: keras.Layer) -> dict[str, Any]:
        """Return the constructor arguments for a copy of `layer`."""
        config = live_config(layer)
        if layer.compute_dtype in self.dtypes and "dtype" in config:
            config["dtype"] = self.dtypes[layer.compute_dtype]
        if isinstance(config.get("activation"), keras.Layer):
            config["activation"] = self.copy(config["activation"])
        return config

    def copy(self, layer: keras.Layer) -> keras.Layer:
        """Return an unbuilt copy, which gets its weights at the end of the walk."""
        try:
            copy = from_settings(layer, self.settings)
        except ValueError:
            if layer.weights:
                raise
            return layer  # Without weights it is safe to share.
        self._copies.append((layer, copy))
        return copy

    def input_like(self, x: Any, **kwargs: Any) -> Any:
        """Return a new `keras.Input` in place of a symbolic tensor, and anything else as it is."""
        if not is_symbolic(x):
            return x
        dtype = self.dtypes.get(x.dtype, x.dtype)
        return keras.Input(
            batch_shape=x.shape, dtype=dtype, sparse=x.sparse, ragged=x.ragged, **kwargs
        )

    def _match_policy(self, old: keras.Layer, new: keras.Layer) -> None:
        """Layers that a custom block creates take the global policy, whatever its config says."""
        policy = self.dtypes.get(old.compute_dtype, old.dtype_policy.name)
        if new.dtype_policy.name != policy:
            new.dtype_policy = policy

    def chain(self, layer: keras.Layer, x: Nest) -> Chain:
        """Return what stands in for a layer. A shared layer gets the same answer each time."""
        if layer not in self._chains:
            chain = self.replace(layer, x)
            self._chains[layer] = self._rebuild(layer, x) if chain is None else chain
        return self._chains[layer]

    def _rebuild(self, layer: keras.Layer, x: Nest) -> Chain:
        if is_graph(layer):
            return [self._graph(layer)]
        if type(layer) is keras.layers.TimeDistributed:
            return self._time_distributed(layer, x)
        return [self.copy(layer)]

    def _needs_tracing(self, layer: keras.Layer) -> bool:
        is_entered = is_graph(layer) or type(layer) is keras.layers.TimeDistributed
        return not is_entered and self.must_trace(layer)

    def _graph(self, model: keras.Model) -> keras.Model:
        if not isinstance(model, keras.Sequential):
            result = self._functional(model)
        elif any(map(self._needs_tracing, model.layers)):
            entry = self.input_like(model.inputs[0], name=model.inputs[0].name)
            result = self._functional(trace.trace(model, (entry,), {}, model.name))
        else:
            result = self._sequential(model)
        result.supports_masking = model.supports_masking
        self._containers.append((model, result))
        return result

    def _sequential(self, model: keras.Sequential) -> keras.Sequential:
        x = entry = self.input_like(model.inputs[0], name=model.inputs[0].name)
        layers = []
        for layer in model.layers:
            layers += self.chain(layer, x)
            x = layer.compute_output_spec(x)
        layers = layers or [keras.layers.Identity(dtype=entry.dtype)]
        return keras.Sequential([entry, *layers], name=model.name)

    def _functional(self, model: keras.Model) -> keras.Model:
        entries = [layer for layer in model.layers if isinstance(layer, keras.layers.InputLayer)]
        optional = {layer.output.name for layer in entries if layer.optional}
        inputs = keras.tree.map_structure(
            lambda x: self.input_like(x, name=x.name, optional=x.name in optional), model.input
        )
        # A bare view of the graph, since `clone_model` would compile and subclass like its source.
        view = keras.Model(model.input, model.output, name=model.name)
        return keras.models.clone_model(
            view, inputs, clone_function=lambda operation: operation, call_function=self._call
        )

    def _call(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Nest:
        """Replay one node of a Functional model."""
        args, kwargs = keras.tree.map_structure(self._frozen, (args, kwargs))
        if not isinstance(operation, keras.Layer):
            return trace.replay(operation, args, kwargs)
        if self._needs_tracing(operation):
            return self._call_block(operation, args, kwargs)
        x = args[0] if args else next(iter(kwargs.values()))
        chain = self.chain(operation, x)
        if len(chain) == 1 and _takes_the_same_call(operation, chain[0]):
            return chain[0](*args, **kwargs)
        for layer in chain:
            x = layer(x, **{key: kwargs[key] for key in kwargs.keys() & {"training"}})
        return x

    def _frozen(self, value: Any) -> Any:
        """Return a weight that a traced block uses directly as a constant."""
        if not (isinstance(value, keras.Variable) or ops.is_tensor(value)):
            return value
        array = np.array(ops.convert_to_numpy(value))
        return array.astype(self.dtypes.get(array.dtype.name, array.dtype))

    def _time_distributed(self, wrapper: keras.layers.TimeDistributed, x: Tensor) -> Chain:
        step = keras.KerasTensor((x.shape[0], *x.shape[2:]), x.dtype)
        if self._needs_tracing(wrapper.layer):
            chain = [self._block(wrapper.layer, (step,), {})]
        else:
            chain = self.chain(wrapper.layer, step)
        dtype = self.dtypes.get(wrapper.compute_dtype, wrapper.dtype_policy)
        names = [*(f"{wrapper.name}_{layer.name}" for layer in chain[:-1]), wrapper.name]
        wrappers = [
            keras.layers.TimeDistributed(layer, name=name, dtype=dtype)
            for layer, name in zip(chain, names, strict=False)
        ]
        self._containers += [(wrapper, new) for new in wrappers]
        return wrappers

    def _call_block(self, block: keras.Layer, args: Nest, kwargs: dict[str, Any]) -> Nest:
        """Call a block's traced model, and do for masks what the block's `__call__` would."""
        mask = kwargs.get("mask")
        if mask is None and args and is_symbolic(args[0]):
            mask = trace.mask_of(args[0])
        if mask is not None and "mask" in inspect.signature(block.call).parameters:
            kwargs = {**kwargs, "mask": mask}
        nested = self._block(block, args, kwargs)
        keeps_mask = mask is not None and block.supports_masking and len(nested.outputs) == 1
        mask = block.compute_mask(args[0], mask) if keeps_mask else None
        nested.supports_masking = mask is not None
        outputs = nested(trace.model_inputs(args, kwargs))
        return outputs if mask is None else trace.with_mask(outputs, mask)

    def _block(self, block: keras.Layer, args: Nest, kwargs: dict[str, Any]) -> keras.Model:
        """Return a block as a nested model, one for each kind of arguments it is called with."""
        kinds = keras.tree.map_structure(
            lambda x: f"{x.shape} {x.dtype}" if is_symbolic(x) else x, (args, kwargs)
        )
        key = (block, repr(kinds))
        if key not in self._chains:
            name = f"{block.name}_{self.traced[block]}" if self.traced[block] else block.name
            self.traced[block] += 1
            outside = self._chains
            if name != block.name:
                self._chains = {}  # Keras cannot load a layer that two nested models share.
            args, kwargs = keras.tree.map_structure(self.input_like, (args, kwargs))
            dtype = self.dtypes.get(block.input_dtype, block.input_dtype)
            view = trace.trace(block, args, kwargs, name, dtype if block.autocast else None)
            outside[key] = [self._functional(view)]
            self._chains = outside
            self._containers.append((block, outside[key][0]))
        return self._chains[key][0]
