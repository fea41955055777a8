"""New models from the user's `build`, which owe nothing to earlier ones."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_fame._graph.layers import descendants, describe
from keras_fame.percolation import PercolativeModel
from keras_fame.percolation.internal import given_to


class Builder:
    """Calls `build`, and refuses a model through which held-out labels could leak."""

    def __init__(self, build: Callable[[], PercolativeModel]) -> None:
        if isinstance(build, keras.Layer) or not callable(build):
            raise TypeError(
                "`build` must be a function that returns a new, compiled PercolativeModel, since "
                "each run needs its own. For a FaMeClassifier or FaMeRegressor, call "
                f"keras_fame.tabular.compare. Received: {type(build).__name__}"
            )
        self._build = build
        self._last: PercolativeModel | None = None

    def __call__(self) -> PercolativeModel:
        model = self._build()
        if not isinstance(model, PercolativeModel):
            raise TypeError(
                "`build` must return a PercolativeModel. Divide your network into "
                f"`PercolativeModel(main_network, head)`. Received: {type(model).__name__}"
            )
        if not model.compiled or model.optimizer is None or model.loss is None:
            raise ValueError(
                "`build` returned a model that is not compiled. Call its `compile` inside `build`, "
                "with an optimizer and a loss."
            )
        if self._last is not None:
            _check_apart(model, self._last)
        if model.percolated or int(model.optimizer.iterations.numpy()):
            raise ValueError(
                "`build` returned a model or optimizer that has been trained, and may have seen "
                "the held-out rows. Create both inside `build`, and leave `fit` to `compare`."
            )
        self._last = model
        return model


def _check_apart(model: PercolativeModel, earlier: PercolativeModel) -> None:
    if model is earlier:
        raise ValueError(
            "`build` returned the same model twice, so later runs would know the held-out rows. "
            "Create the model and its layers inside `build`."
        )
    shared = _trainable(model).keys() & (parts := _trainable(earlier)).keys()
    if layer := next((part for key, part in parts.items() if key in shared), None):
        raise ValueError(
            f"{describe(layer)} is shared by the models that `build` returns, so later runs would "
            "know the held-out rows. Create or load it inside `build`, or freeze it with "
            "`trainable = False`."
        )
    if _inner(model.optimizer) is _inner(earlier.optimizer):
        raise ValueError(
            "The models that `build` returns share one optimizer, which can train only one of "
            "them. Create it inside `build`."
        )


def _inner(optimizer: Any) -> keras.Optimizer:
    return getattr(optimizer, "inner_optimizer", optimizer)


def _trainable(model: PercolativeModel) -> dict[int, keras.Layer]:
    """The user's layers that training may change, by the identity of a weight or their own."""
    networks = [part for part in given_to(model) if isinstance(part, keras.Layer)]
    found: dict[int, keras.Layer] = {}
    for layer in (layer for network in networks for layer in descendants(network)):
        changing = layer.trainable_weights if layer.built or not layer.trainable else [layer]
        found |= dict.fromkeys(map(id, changing), layer)
    return found


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the generators that layers take their own seeds from, and then put them back."""
    python, numpy = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
