"""The layer through which auxiliary input enters a model."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_fame import _noise
from keras_fame._batches import input_batches
from keras_fame._types import Nest, Tensor
from keras_fame.layers._column_scales import ColumnScales

_CLIP = 5.0


@keras.saving.register_keras_serializable("keras_fame")
class AuxGate(keras.layers.Layer):
    """Standardizes auxiliary input and multiplies it by gates that are 0 or 1.

    The input is an array, with one gate for each entry of its last axis, or a dict of arrays, with
    one gate for each key in sorted order. Standardized values are clipped at ±5. NaN means "not
    measured" and becomes 0, as does an entry whose gate is closed.

    In training each row draws its gates, `g ~ Bernoulli(θ)`; otherwise `g = θ > 0.5`. No optimizer
    moves `θ`: `PercolativeModel` does, in its selection phase.

    Args:
        initial_probability: Where every `θ` starts.
        seed: An integer that makes the draws repeatable.

    Attributes:
        probabilities: The variable `θ`.
        names: The dict's keys, or the positions on the last axis as strings.

    Example:
        >>> gate = AuxGate(initial_probability=1.0)
        >>> z = np.array([[10.0, np.nan], [30.0, 7.0]])
        >>> gate.adapt(z)
        >>> keras.ops.convert_to_numpy(gate(z)).tolist()
        [[-1.0, 0.0], [1.0, 0.0]]
    """

    def __init__(
        self, initial_probability: float = 0.5, seed: int | None = None, **kwargs: Any
    ) -> None:
        if not 0 <= initial_probability <= 1:
            raise ValueError(
                "`initial_probability` must lie between 0 and 1. "
                f"Received: initial_probability={initial_probability!r}"
            )
        # Raw measurements overflow float16.
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.initial_probability = initial_probability
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def build(self, inputs_shape: Nest) -> None:
        self._widths = [shape[-1] if len(shape) > 1 else 1 for shape in _arrays(inputs_shape)]
        if None in self._widths or not sum(self._widths):
            raise ValueError(
                "Auxiliary input needs at least one column, and a last axis of known size. "
                f"Received shape: {inputs_shape}"
            )
        self._named = isinstance(inputs_shape, dict)
        columns = sum(self._widths)
        self.names = tuple(sorted(inputs_shape) if self._named else map(str, range(columns)))

        def constant(name: str, size: int, value: float) -> keras.Variable:
            initializer = keras.initializers.Constant(value)
            return self.add_weight((size,), initializer, trainable=False, name=name)

        self.probabilities = constant("probabilities", len(self.names), self.initial_probability)
        self.mean = constant("mean", columns, 0)
        self.inverse_stddev = constant("inverse_stddev", columns, 1)

    def adapt(self, data: Any, batch_size: int = 8192) -> None:
        """Measure each column's mean and spread in arrays, or a dataset or generator of them.

        A few values far from all the others, such as 9999 among values near 50, are left out.
        """
        scales: list[ColumnScales] = []
        for batch in input_batches(data, batch_size):
            if not self.built:
                self.build(keras.tree.map_structure(np.shape, batch))
            scales = scales or [ColumnScales(width) for width in self._widths]
            for scale, z, width in zip(scales, _arrays(batch), self._widths, strict=True):
                scale.add(np.reshape(np.asarray(z), (-1, width)))
        if not scales:
            return
        mean, stddev = np.concatenate([scale.result() for scale in scales], axis=1)
        varies = stddev > 1e-7 * np.abs(mean)
        self.mean.assign(mean)
        self.inverse_stddev.assign(varies / np.where(varies, stddev, 1))

    def sample(self, rows: Tensor) -> Tensor:
        """Return gates drawn from `θ`, `[rows, gates]`."""
        uniform = _noise.uniform((rows, len(self.names)), self.seed_generator)
        return ops.cast(uniform < self.probabilities, "float32")

    def call(self, inputs: Nest, gates: Tensor = None, training: bool | None = None) -> Nest:
        if gates is None and training:
            gates = self.sample(ops.shape(_arrays(inputs)[0])[0])
        return apply_gates(self, standardize(self, inputs), gates)

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        _noise.save_stream(self.seed_generator, store)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(_noise.load_stream(self.seed_generator, store, self.seed))

    def get_config(self) -> dict[str, Any]:
        config = {"initial_probability": self.initial_probability, "seed": self.seed}
        return {**super().get_config(), **config}


def standardize(gate: AuxGate, inputs: Nest) -> Nest:
    """Return the first half of the gate's `call`, which many draws of gates can share."""
    outputs, start = [], 0
    for z in _arrays(inputs):
        z = ops.cast(z, "float32")
        z = z[:, None] if len(z.shape) == 1 else z
        mean, scale = gate.mean, gate.inverse_stddev
        if isinstance(inputs, dict):
            columns = slice(start, start + z.shape[-1])
            mean, scale, start = mean[columns], scale[columns], columns.stop
        scaled = ops.clip((z - mean) * scale, -_CLIP, _CLIP)
        outputs.append(ops.where(ops.isfinite(z), scaled, ops.zeros_like(z)))
    return dict(zip(gate.names, outputs, strict=True)) if isinstance(inputs, dict) else outputs[0]


def apply_gates(gate: AuxGate, standardized: Nest, gates: Tensor = None) -> Nest:
    """Multiply by `gates`, `[rows or 1, gates]`. The default is `θ > 0.5`."""
    if gates is None:
        gates = ops.cast(gate.probabilities > 0.5, "float32")[None]

    def multiply(z: Tensor, g: Tensor) -> Tensor:
        inner = [1] * (len(z.shape) - 2)
        return z * (ops.reshape(g, (-1, *inner, g.shape[-1])) if inner else g)

    if not isinstance(standardized, dict):
        return multiply(standardized, gates)
    return {k: multiply(standardized[k], gates[:, i : i + 1]) for i, k in enumerate(gate.names)}


def _arrays(inputs: Nest) -> list[Any]:
    return [inputs[key] for key in sorted(inputs)] if isinstance(inputs, dict) else [inputs]
