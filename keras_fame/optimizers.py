"""The FaMe paper's optimizer."""

from typing import Any

import keras
from keras import ops

from keras_fame._types import Tensor
from keras_fame._validation import check_count, check_number

__all__ = ["NesterovSGD"]


@keras.saving.register_keras_serializable("keras_fame")
class NesterovSGD(keras.optimizers.Optimizer):
    """Gradient descent with Nesterov momentum that rises linearly and then stays.

    The update is that of `keras.optimizers.SGD(nesterov=True)`, whose momentum cannot change:

        velocity = momentum * velocity - learning_rate * gradient
        weight = weight + momentum * velocity - learning_rate * gradient

    Args:
        learning_rate: A number or a schedule. The example shows the paper's decay per epoch.
        initial_momentum: The momentum of the first update.
        final_momentum: The momentum from `ramp_steps` updates on.
        ramp_steps: The number of updates over which the momentum changes.
        **kwargs: The arguments of every Keras optimizer, such as `clipnorm`.

    Example:
        >>> steps_per_epoch = 240
        >>> schedules = keras.optimizers.schedules
        >>> decay = schedules.ExponentialDecay(0.1, steps_per_epoch, 0.995, staircase=True)
        >>> optimizer = NesterovSGD(decay, final_momentum=0.9, ramp_steps=20 * steps_per_epoch)
        >>> float(optimizer.momentum)
        0.5
    """

    def __init__(
        self,
        learning_rate: Any = 0.01,
        initial_momentum: float = 0.5,
        final_momentum: float = 0.9,
        ramp_steps: int = 1000,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.initial_momentum = _check_momentum("initial_momentum", initial_momentum)
        self.final_momentum = _check_momentum("final_momentum", final_momentum)
        self.ramp_steps = check_count("ramp_steps", ramp_steps)

    @property
    def momentum(self) -> Tensor:
        """The momentum of the next update."""
        progress = ops.minimum(ops.cast(self.iterations, "float32") / self.ramp_steps, 1.0)
        return self.initial_momentum + progress * (self.final_momentum - self.initial_momentum)

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.velocities = self.add_optimizer_variables(variables, "velocity")

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        # Keras's guide to custom optimizers prescribes this method, despite its underscore.
        velocity = self.velocities[self._get_variable_index(variable)]
        momentum = ops.cast(self.momentum, variable.dtype)
        descent = ops.multiply(
            ops.cast(gradient, variable.dtype), ops.cast(learning_rate, variable.dtype)
        )
        self.assign(velocity, ops.subtract(ops.multiply(velocity, momentum), descent))
        self.assign_add(variable, ops.subtract(ops.multiply(velocity, momentum), descent))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "initial_momentum": self.initial_momentum,
            "final_momentum": self.final_momentum,
            "ramp_steps": self.ramp_steps,
        }


def _check_momentum(name: str, value: Any) -> float:
    if check_number(name, value) >= 1:
        raise ValueError(f"`{name}` must be below 1. Received: {name}={value!r}")
    return float(value)
