"""Rebuilding a model without what its closed gates hide."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_fame._graph.layers import descendants
from keras_fame._graph.trace import is_symbolic
from keras_fame._graph.walk import Chain
from keras_fame._shrink.graph import Filling, Rebuild
from keras_fame._shrink.groups import Groups
from keras_fame._shrink.kinds import Channels, width_argument
from keras_fame._shrink.split import Pair
from keras_fame._types import Nest, Tensor


class Cut(Rebuild):
    """The cut model. It takes the same inputs, and gathers the entries that it reads.

    Args:
        groups: The groups of the model to cut.
        is_open: The state of each group's gate.
        pairs: Its pairs of factors.
        merged: Whether each of them becomes one layer again.

    Attributes:
        model: The result.
        ranks: The name and rank of each layer that stays split.
        widths: The name and number of outputs of each layer that lost some.
        whole: The copies of the layers that could not be cut.
    """

    def __init__(
        self, groups: Groups, is_open: np.ndarray, pairs: Sequence[Pair], merged: Sequence[bool]
    ) -> None:
        super().__init__()
        self._groups, self._is_open = groups, is_open
        self._pairs = {layer: pair for pair in pairs for layer in (pair.first, pair.second)}
        self._merged = {pair for pair, is_merged in zip(pairs, merged, strict=True) if is_merged}
        self._names = {layer.name for layer in descendants(groups.model)}
        self._selections: dict[int, Chain] = {}
        self._selected: dict[int, Tensor] = {}
        self.ranks: list[tuple[str, int]] = []
        self.widths: list[tuple[str, int]] = []
        self.whole: list[keras.Layer] = []
        self.model = self.run(groups.model)

    def keep(self, channels: Channels) -> np.ndarray:
        return self._is_open[self._groups.of(channels)] > 0

    def input_like(self, x: Any, **kwargs: Any) -> Any:
        if not (layout := self._groups.entries.get(id(x))):
            return super().input_like(x, **kwargs)
        if any(x is entry for entry in self._groups.model.inputs):
            entry = super().input_like(x, **kwargs)
            self._selections[id(entry)] = self._selection(x, layout[1])
            return entry
        shape = list(x.shape)
        shape[layout[0]] = int(self.keep(layout[1]).sum())
        return super().input_like(keras.KerasTensor(shape, x.dtype), **kwargs)

    def chain(self, layer: keras.Layer, x: Nest) -> Chain:
        is_sequential = isinstance(self._groups.model, keras.Sequential)
        return [*self._selections.get(id(x), []) * is_sequential, *super().chain(layer, x)]

    def _call(self, operation: keras.Operation, *args: Any, **kwargs: Any) -> Nest:
        plan = self._groups.plans.get(operation)

        def cut(x: Any) -> Any:
            if self._selections.get(id(x)):
                if id(x) not in self._selected:
                    self._selected[id(x)] = self._selections[id(x)][0](x)
                return self._selected[id(x)]
            is_constant = plan and plan.constants and not is_symbolic(x)
            if plan and is_constant and getattr(x, "shape", ())[-1:] == plan.output.shape:
                return self._frozen(x)[..., self.keep(plan.output)]
            return x

        args, kwargs = keras.tree.map_structure(cut, (args, kwargs))
        return super()._call(operation, *args, **kwargs)

    def copy(self, layer: keras.Layer) -> keras.Layer:
        copy = super().copy(layer)
        self.whole += [copy] * (layer in self._groups.whole)
        return copy

    def replace(self, layer: keras.Layer, x: Nest) -> Chain | None:
        if layer in self._groups.flattened:
            channels = self._groups.flattened[layer]
            return [self.copy(layer), *self._selection(layer.compute_output_spec(x), channels)]
        if (plan := self._groups.plans.get(layer)) is None:
            return None
        pair = self._pairs.get(layer)
        if pair and layer is pair.first:
            return []  # It is made together with the second.
        kept = self.keep(plan.output)
        if plan.weights and plan.weights[0].variable.ndim > 1 and not kept.all():
            self.widths.append((layer.name, int(kept.sum())))
        if pair:
            return self._from_pair(pair)
        changes = plan.settings(self.keep) if plan.settings else {}
        return [self.remade(layer, changes, self._fillings_of(layer))]

    def _fillings_of(self, layer: keras.Layer) -> list[Filling]:
        axes = {id(weight.variable): weight.axes for weight in self._groups.plans[layer].weights}
        fillings = []
        for variable in layer.weights:
            value = variable.numpy()
            for axis, channels in axes.get(id(variable), {}).items():
                value = value.compress(self.keep(channels), axis)
            fillings.append((value, variable))
        return fillings

    def _from_pair(self, pair: Pair) -> Chain:
        (first, kernel), *offset = self._fillings_of(pair.first)
        (second, _), *rest = self._fillings_of(pair.second)
        first, second = (x.astype("float64").reshape(-1, x.shape[-1]) for x in (first, second))
        if offset:
            rest[0] = (rest[0][0] + offset[0][0] @ second, rest[0][1])
        rank, width = second.shape
        if pair in self._merged:
            changes = {width_argument(pair.source): width}
            return [self.remade(pair.source, changes, [(first @ second, kernel), *rest])]
        self.ranks.append((pair.source.name, rank))
        # In int8 the factors share one range, so mix them.
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank))).Q
        thin = {width_argument(pair.first): rank} | ({"use_bias": False} if offset else {})
        wide = {width_argument(pair.second): width}
        return [
            self.remade(pair.first, thin, [(first @ rotation, kernel)]),
            self.remade(pair.second, wide, [(rotation.T @ second, kernel), *rest]),
        ]

    def _selection(self, x: Tensor, channels: Channels) -> Chain:
        """Return a nested model that gathers the open entries, unless they all are."""
        if (kept := self.keep(channels)).all():
            return []
        name = "kept_inputs"
        while name in self._names:
            name += "_2"
        self._names.add(name)
        entry = keras.Input(batch_shape=x.shape, dtype=x.dtype, name=f"{name}_entry")
        indices = np.flatnonzero(kept).astype("int32")
        return [keras.Model(entry, keras.ops.take(entry, indices, axis=-1), name=name)]
