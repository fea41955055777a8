"""The two rules that move the gate probabilities θ (Kobayashi, Shirakawa and Nagao 2022, 3.3.2).

Each row draws its own gates, so one batch tries as many combinations as it has rows.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import tensorflow as tf
from keras import ops

from keras_fame import _noise
from keras_fame._types import Tensor
from keras_fame.layers import AuxGate

Objective = Callable[[list[Tensor]], list[Tensor]]
"""From draws of gates, each `[rows, gates]`, to each draw's loss `L(g)` on the same rows."""

_MAX_CHANGE = 0.1
_MARGIN = 0.03
"""θ stays inside (0, 1), so that every gate is still tried both ways."""


def simple_gradient(objective: Objective, drawn: Tensor, gate: AuxGate) -> Tensor:
    """Return `∂L/∂g`, which stands in for `∂L/∂θ`."""
    g = tf.identity(drawn)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(g)
        loss = ops.mean(objective([g])[0])
    return ops.sum(tape.gradient(loss, g), axis=0)


def natural_gradient(objective: Objective, drawn: Tensor, gate: AuxGate) -> Tensor:
    """Return the mean of `L(g) (g - θ)` over λ = 2 draws, with each row's losses centred."""
    draws, theta = [drawn, gate.sample(ops.shape(drawn)[0])], gate.probabilities.value
    losses = ops.stack(objective(draws))
    centred = losses - ops.mean(losses, axis=0)
    return ops.mean(centred[..., None] * (ops.stack(draws) - theta), axis=(0, 1))


def difference(objective: Objective, drawn: Tensor, gate: AuxGate) -> Tensor:
    """Return `∂L/∂θ`, the mean of `L(g)` with a gate open less that with it closed.

    A row's two draws differ in one gate. Independent draws credit every gate with the others'
    effects, so that chance decides the fate of the columns that do nothing.
    """
    rows, gates = ops.shape(drawn)[0], drawn.shape[-1]
    chosen = tf.cast(_noise.uniform((rows,), gate.seed_generator) * gates, "int32")
    flipped = ops.abs(drawn - tf.one_hot(chosen, gates))
    loss, flipped_loss = objective([drawn, flipped])
    return gates * ops.mean((loss - flipped_loss)[:, None] * (drawn - flipped), axis=0)


def descend(theta: Tensor, surplus: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
    """Return θ after one bounded step, and the surplus as it was."""
    change = ops.where(ops.isfinite(change), ops.clip(change, -_MAX_CHANGE, _MAX_CHANGE), 0)
    return ops.clip(theta - change, _MARGIN, 1 - _MARGIN), surplus


def gather(
    theta: Tensor, surplus: Tensor, change: Tensor, on_log_odds: bool = False
) -> tuple[Tensor, Tensor]:
    """Return θ after one step, and how far beyond its bounds all the steps would have gone.

    Without that surplus, a gate at a bound forgets its evidence, and the last few batches decide.
    """
    to_scale, from_scale = (_log_odds, ops.sigmoid) if on_log_odds else (tf.identity, tf.identity)
    position = to_scale(theta) + surplus - tf.where(tf.math.is_finite(change), change, 0.0)
    theta = ops.clip(from_scale(position), _MARGIN, 1 - _MARGIN)
    return theta, position - to_scale(theta)


def _log_odds(theta: Tensor) -> Tensor:
    return ops.log(theta / (1 - theta))


class Rule(NamedTuple):
    """How the gates' gradient is estimated, and how θ descends it.

    Attributes:
        gradient: Returns the estimate, given one draw of gates for each row.
        step: From θ, its surplus and a change to the next θ and surplus.
        rate: The change for one label's worth of evidence.
        price: The share of `gate_cost` that a gate pays, unless rows are held out.
    """

    gradient: Callable[[Objective, Tensor, AuxGate], Tensor]
    step: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
    rate: float
    price: float


RULES = {
    # It is about an eighth of the simple gradient, so it takes longer steps.
    "natural_gradient": Rule(natural_gradient, descend, 2.5, 1.0),
    # The slope at an open gate understates what closing it costs, so this rule pays less.
    "simple_gradient": Rule(simple_gradient, descend, 0.3, 0.5),
}
ROBUST_RULES = {
    # The natural gradient is θ (1 - θ) ∂L/∂θ, which is a plain step on the log-odds.
    "natural_gradient": Rule(difference, partial(gather, on_log_odds=True), 1.25, 0.5),
    "simple_gradient": Rule(simple_gradient, gather, 0.3, 0.5),
}
