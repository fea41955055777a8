"""The network that is trained: `head(percolative(main(x) + branch(z)))`, and its frozen copy."""

import functools
import math
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from keras_fame._graph.layers import descendants
from keras_fame._noise import force_noise
from keras_fame._types import Nest, Shape, Tensor
from keras_fame.layers import FaMeDense
from keras_fame.percolation._batch import per_row

_NOISE = 0.5
_AUX_UNITS = 64
_QUICK_MOMENTUM = 0.9


class Branch(keras.layers.Layer):
    """Adds gated auxiliary input to the main features, and exactly nothing to a row without any."""

    def __init__(self, aux_network: keras.Layer | None, seed: int | None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.aux_network = aux_network
        self.seed = seed
        self.supports_masking = True

    def build(self, features_shape: Shape, aux_shape: Nest = None) -> None:
        self.hidden = None
        if self.aux_network is None:
            self.hidden = FaMeDense(
                _AUX_UNITS,
                "silu",
                use_bias=False,
                kernel_initializer=_initializer(self.seed, 1, scale=0.1),
                noise_stddev=_NOISE,
                seed=self.seed,
            )
        self.projection = keras.layers.Dense(
            features_shape[-1], use_bias=False, kernel_initializer=_initializer(self.seed, 2)
        )

    def call(
        self, features: Tensor, aux: Nest, shown: Tensor = None, training: bool | None = None
    ) -> Tensor:
        """`shown` is 0 for the rows whose main features are hidden, and 1 for the others."""
        parts = aux if self.aux_network is None else self.aux_network(aux, training=training)
        h = _side_by_side(keras.tree.flatten(parts), tuple(features.shape))
        h = self.projection(h if self.hidden is None else self.hidden(h, training=training))
        present = ops.cast(has_input(aux), features.dtype)
        if shown is not None:
            features = features * per_row(ops.cast(shown, features.dtype), features)
        return features + tf.math.multiply_no_nan(ops.cast(h, features.dtype), per_row(present, h))


class Network(keras.Model):
    """The user's three networks with the auxiliary branch between them."""

    def __init__(
        self,
        main: keras.Layer,
        branch: Branch,
        percolative: keras.Layer | None,
        head: keras.Layer,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.main, self.branch, self.head = main, branch, head
        self.percolative: Any = percolative  # The default needs the main features' width.
        self.autocast = False  # The user's layers choose their own precision.

    def own_input(self) -> Nest:
        """Return the inputs that the main network declares, or `None`."""
        if not (isinstance(self.main, keras.Model) and getattr(self.main, "inputs", None)):
            return None
        x = self.main.inputs[0] if isinstance(self.main, keras.Sequential) else self.main.input
        return x[0] if isinstance(x, list) and len(x) == 1 else x

    def declared_input(self, x: Nest) -> Nest:
        """Return the main network's own inputs if it has any, else `x` under readable names."""
        declared = self.own_input() is not None
        x = self.own_input() if declared else x
        specs, stem = [], self._unused_name("main")
        for path, spec in keras.tree.flatten_with_path(x):
            keys = path if isinstance(x, dict) else (stem, *path)
            # Keras numbers the inputs that it names itself, differently in every process.
            is_named = declared and not spec.name.startswith(("input_layer", "keras_tensor"))
            name = spec.name if is_named and not isinstance(x, dict) else "_".join(map(str, keys))
            specs.append(keras.KerasTensor((None, *spec.shape[1:]), spec.dtype, name=name))
        return keras.tree.pack_sequence_as(x, specs)

    def _unused_name(self, name: str) -> str:
        taken = {part.name for part in (self.main, self.percolative, self.head) if part is not None}
        return f"{name}_1" if name in taken else name

    def main_path(self, specs: Nest, name: str) -> keras.Model:
        """Return `head(percolative(main(x)))` as a Functional model."""
        x = keras.tree.map_structure(
            lambda spec: keras.Input(spec.shape[1:], dtype=spec.dtype, name=spec.name), specs
        )
        return keras.Model(x, self._by_name(self.head(self.percolative(self.main(x)))), name=name)

    def build_main_path(self, x: Nest, seed: int | None) -> tuple[Tensor, Nest]:
        """Build all but the branch on symbolic input. Return the main features and the output."""
        features = _single(self.main(x), "main_network")
        if self.percolative is None:
            width = features.shape[-1]
            self.percolative = FaMeDense(
                width,
                "silu",
                kernel_initializer=_initializer(seed, 3),
                factors=max(64, width // 4),
                noise_stddev=_NOISE,
                seed=seed,
                name=self._unused_name("percolative"),
            )
        fused = _single(self.percolative(features), "percolative_network")
        output = self._by_name(self.head(fused))
        _check_head(output)
        self.main_path(x, self.name)  # Names that clash fail here, and not after training.
        self.built = True
        return features, output

    def call(
        self,
        x: Nest,
        aux: Nest = None,
        shown: Tensor = None,
        frozen: Collection[str] = (),
        training: bool | None = None,
    ) -> tuple[Tensor, Nest]:
        """Return the paper's `f(x, z)` and the prediction.

        The parts named in `frozen` keep their batch statistics, but FaMe noise stays on in them.
        """

        def run(name: str, *args: Any, **kwargs: Any) -> Tensor:
            part = getattr(self, name)
            if not (training and name in frozen):
                return part(*args, training=training, **kwargs)
            with force_noise(True):
                return part(*args, training=False, **kwargs)

        features = run("main", x)
        if aux is not None:
            features = run("branch", features, aux=aux, shown=shown)
        features = run("percolative", features)
        return features, self._by_name(run("head", features))

    def _by_name(self, outputs: Nest) -> Nest:
        """Turn a Functional head's list of outputs into a dict, by the names of their layers."""
        names = getattr(self.head, "output_names", None) or ()
        is_named = isinstance(outputs, list | tuple) and len(set(names)) == len(outputs)
        return dict(zip(names, outputs, strict=True)) if is_named else outputs

    def from_features(self, features: Tensor) -> Nest:
        """Return the prediction without noise, given `f(x, z)`."""
        return self._by_name(self.head(features, training=False))

    def from_main_features(self, features: Tensor, aux: Nest, shown: Tensor) -> Tensor:
        """Return `f(x, z)` without noise, given the main network's output."""
        fused = self.branch(features, aux=aux, shown=shown, training=False)
        return self.percolative(fused, training=False)

    def without_effects(self) -> AbstractContextManager[Any]:
        """Return a scope whose passes leave no trace in batch statistics, seeds or layer losses."""
        regularized = [(w, w) for w in self.trainable_weights if w.regularizer is not None]
        return keras.StatelessScope(regularized, collect_losses=True)

    def with_quick_statistics(self, train: Callable[..., Any]) -> Callable[..., Any]:
        """Return `train` with batch normalization that follows the last ten batches or so.

        The network teaches in inference mode. Under Keras's momentum its statistics lag a hundred
        steps behind its weights, and it then names one class for most rows.
        """
        norms = (x for x in descendants(self) if isinstance(x, keras.layers.BatchNormalization))
        slow = {norm: norm.momentum for norm in norms if norm.momentum > _QUICK_MOMENTUM}

        def quick(*args: Any) -> Any:
            for norm in slow:
                norm.momentum = _QUICK_MOMENTUM
            try:
                return train(*args)
            finally:
                for norm, momentum in slow.items():
                    norm.momentum = momentum

        return quick if slow else train

    def trained_weights(self, frozen: Collection[str]) -> list[keras.Variable]:
        names = [name for name in ("main", "branch", "percolative", "head") if name not in frozen]
        weights = {id(w): w for name in names for w in getattr(self, name).trainable_weights}
        return list(weights.values())


def has_input(aux: Nest) -> Tensor:
    """Return which rows of the gated auxiliary input are not all zero."""
    largest = [ops.max(ops.abs(_flat(z)), axis=1) for z in keras.tree.flatten(aux)]
    return functools.reduce(ops.add, largest) > 0


def _initializer(seed: int | None, offset: int, scale: float = 1.0) -> keras.Initializer:
    return keras.initializers.VarianceScaling(scale, seed=None if seed is None else seed + offset)


def _single(outputs: Nest, name: str) -> Tensor:
    if not isinstance(outputs, keras.KerasTensor) or len(outputs.shape) < 2:
        raise ValueError(
            f"`{name}` must return one tensor with a batch axis and a feature axis. Concatenate "
            f"several outputs into one. Received: {outputs}"
        )
    return outputs


def _check_head(outputs: Nest) -> None:
    named = outputs if isinstance(outputs, dict) and outputs else {"": outputs}
    for name, output in named.items():
        if not (isinstance(name, str) and len(getattr(output, "shape", ())) >= 2):
            raise ValueError(
                "`head` must return one tensor with a batch axis and a feature axis, or a flat "
                f"dict of such tensors by name. Received: {outputs}"
            )


def _flat(x: Tensor) -> Tensor:
    sizes = tuple(x.shape)[1:]
    if len(sizes) == 1:
        return x
    return ops.reshape(x, (ops.shape(x)[0], -1) if None in sizes else (-1, math.prod(sizes)))


def _side_by_side(parts: list[Tensor], features_shape: Shape) -> Tensor:
    """Join `parts` on their last axis, in a shape that broadcasts against the main features.

    Parts with the features' own steps or pixels keep them. Otherwise each row becomes one vector,
    averaged over any axis of varying length.
    """
    if all(tuple(part.shape)[1:-1] == features_shape[1:-1] for part in parts):
        return ops.concatenate(parts, axis=-1)
    rows = []
    for part in parts:
        varying = [axis for axis, size in enumerate(part.shape) if axis and size is None]
        rows.append(_flat(ops.mean(part, axis=varying) if varying else part))
    joined = ops.concatenate(rows, axis=-1)
    return ops.reshape(joined, (-1, *[1] * (len(features_shape) - 2), joined.shape[-1]))
