"""What selection remembers, and the rows on which it tells knowledge from memory.

Given enough steps, a network recognizes a labelled row by its columns of noise, and on that row
they then look useful. So a long run keeps some rows' auxiliary input from the network, and there
the same columns do harm. The main path learns from those rows all along.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_fame._types import Nest, Tensor

LEAST_DISTINCT_ROWS = 64
"""Fewer rows cannot be spared, and holding out some of a few patterns would hide a whole class."""

_SHORT_RUN = 300
"""The steps of pre-training and selection within which little is memorized."""
_HELD_SHARE = 0.25
_JUDGED_SHARE = 0.75
"""The share of selection after which the gates rest, and the held rows join the others."""
_LONG_RUN_PRICE = 2.0
_PRIME = 1009


class Judge(keras.layers.Layer):
    """The state of selection, other than θ.

    Attributes:
        surplus: For each gate, the evidence that θ's bounds keep it from showing.
        holds_out: 1 if this run holds rows out, and otherwise 0.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs, dtype="float32")

    def make_room(self, gates: int) -> None:
        self.surplus = self.add_weight((gates,), "zeros", trainable=False, name="surplus")
        self.holds_out = self.add_weight((), "zeros", trainable=False, name="holds_out")
        self.built = True

    def plan(self, steps: int, distinct_rows: int) -> None:
        """Decide from the steps until selection ends, and the distinct labelled auxiliary rows."""
        self.holds_out.assign(float(steps > _SHORT_RUN and distinct_rows >= LEAST_DISTINCT_ROWS))

    def held(self, aux: Nest) -> Tensor:
        """Return 1.0 for the rows that are held out, by their values: a batch has no row number."""
        columns = []
        for z in keras.tree.flatten(aux):
            bits = tf.cast(tf.bitcast(tf.cast(z, "float32"), "int32"), "int64")
            inner = list(range(1, len(z.shape) - 1))
            columns.append(bits[:, None] if len(z.shape) == 1 else tf.reduce_sum(bits, inner))
        row = tf.concat(columns, axis=1)
        factors = np.random.RandomState(0).randint(1, _PRIME, row.shape[1], "int64")
        lot = tf.reduce_sum(row * factors, axis=1) % _PRIME
        return self.holds_out * tf.cast(lot >= round(_PRIME * (1 - _HELD_SHARE)), "float32")

    def row_weights(self, held: Tensor) -> Tensor:
        """Return weights with a mean of 1, under which a held row counts twice."""
        return (1 + held) / (1 + _HELD_SHARE * self.holds_out)

    def span(self) -> Tensor:
        """Return the share of selection in which the gates move."""
        return 1 - (1 - _JUDGED_SHARE) * self.holds_out

    def price(self, otherwise: float) -> Tensor:
        """Return the share of `gate_cost` that a gate pays. A long run's evidence varies more."""
        return ops.where(self.holds_out > 0, _LONG_RUN_PRICE, otherwise)

    def load_own_variables(self, store: Any) -> None:
        if len(store.keys()):  # Earlier versions saved none, and held no row out.
            super().load_own_variables(store)
