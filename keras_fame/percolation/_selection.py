"""The two rules that move the gate probabilities θ (Kobayashi, Shirakawa and Nagao 2022, 3.3.2).

Each row draws its own gates, so one batch tries as many combinations as it has rows.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from keras import ops

from keras_fame._types import Tensor

Objective = Callable[[list[Tensor]], list[Tensor]]
"""From draws of gates, each `[rows, gates]`, to each draw's loss `L(g)` on the same rows."""

_SAMPLES = 2  # The paper's λ.
_MAX_CHANGE = 0.1
_MARGIN = 0.03


def simple_gradient(objective: Objective, theta: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    """Return `∂L/∂g`, which stands in for `∂L/∂θ`."""
    g = draw()
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(g)
        loss = ops.mean(objective([g])[0])
    return ops.sum(tape.gradient(loss, g), axis=0)


def natural_gradient(objective: Objective, theta: Tensor, draw: Callable[[], Tensor]) -> Tensor:
    """Return the mean of `L(g) (g - θ)` over λ draws, with each row's losses centred."""
    draws = [draw() for _ in range(_SAMPLES)]
    losses = ops.stack(objective(draws))
    centred = losses - ops.mean(losses, axis=0)
    return ops.mean(centred[..., None] * (ops.stack(draws) - theta), axis=(0, 1))


class Rule(NamedTuple):
    gradient: Callable[[Objective, Tensor, Callable[[], Tensor]], Tensor]
    rate: float
    """The natural gradient is about an eighth of the simple one, so it takes longer steps."""
    price: float
    """The slope at an open gate understates what closing it costs, so that rule pays less."""


RULES = {
    "natural_gradient": Rule(natural_gradient, 2.5, 1.0),
    "simple_gradient": Rule(simple_gradient, 0.3, 0.5),
}


def descend(theta: Tensor, change: Tensor) -> Tensor:
    """Return θ after one step, kept inside (0, 1) so that every gate is still tried both ways."""
    change = ops.where(ops.isfinite(change), ops.clip(change, -_MAX_CHANGE, _MAX_CHANGE), 0)
    return ops.clip(theta - change, _MARGIN, 1 - _MARGIN)
