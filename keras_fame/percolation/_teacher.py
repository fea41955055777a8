"""The teacher: an average of the network's recent weights, frozen once percolation begins."""

from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from keras_fame._types import Tensor
from keras_fame.percolation._network import Network


class Teacher(keras.layers.Layer):
    """A copy of a network's weights. Copying no layers, it serves any kind of layer.

    Attributes:
        copies: One variable for each of the network's weights, in the network's order.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.copies: list[keras.Variable] = []
        self._originals: list[int] = []

    def make_room(self, network: Network) -> None:
        """Add a variable for each weight that has none: the branch is built after the rest."""
        known = dict(zip(self._originals, self.copies, strict=True))
        self.copies = [
            known[id(w)]
            if id(w) in known
            else self.add_weight(w.shape, "zeros", w.dtype, trainable=False, autocast=False)
            for w in network.weights
        ]
        self._originals = [id(w) for w in network.weights]
        self.built = True

    def start_from(self, network: Network) -> None:
        """Copy the network's weights, unless that has been done."""
        if self.built and not any(copy.numpy().any() for copy in self.copies):
            self.follow(network)

    def follow(self, network: Network, rate: Tensor = None) -> None:
        """Move the copies this share of the way to the network's weights, or else all of it."""
        for copy, weight in zip(self.copies, network.weights, strict=True):
            if rate is None or not tf.as_dtype(copy.dtype).is_floating:
                copy.assign(weight)
            else:
                copy.assign_add(tf.cast(rate, copy.dtype) * (weight.value - copy.value))

    def standing_in(self, network: Network) -> AbstractContextManager[Any]:
        """Return a scope in which `network` computes with the copied weights."""
        return keras.StatelessScope(
            list(zip(network.weights, self.copies, strict=True)), collect_losses=True
        )

    def save_own_variables(self, store: Any) -> None:
        for index, copy in enumerate(self.copies):
            store[str(index)] = copy

    def load_own_variables(self, store: Any) -> None:
        saved = len(store.keys())
        if not saved:  # The model was saved before its first `fit`.
            return
        if saved != len(self.copies):
            raise ValueError(
                f"The file holds a teacher with {saved} weights, and this model's has "
                f'{len(self.copies)}. Build the model as the saved one was: with "aux" or without.'
            )
        for index, copy in enumerate(self.copies):
            copy.assign(store[str(index)])
