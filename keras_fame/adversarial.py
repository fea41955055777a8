"""Training on inputs that were moved a short way uphill on the loss."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import keras
from keras import ops

from keras_fame._gradients import gradients_of
from keras_fame._types import Nest, Tensor
from keras_fame._validation import check_number

__all__ = ["AdversarialModel"]

_SEED_SHIFT = 715_827_883
_SMALLEST_GRADIENT = 1e-32


@keras.saving.register_keras_serializable("keras_fame")
class AdversarialModel(keras.Model):
    """Trains a network on adversarially moved rows, as a regularizer.

    Each training step moves every row a fixed distance along the gradient of its loss and then
    takes the usual step on the moved rows, which costs one more pass. The two passes draw their own
    noise and dropout. Training logs describe the moved rows; `evaluate` and `predict` run the
    network as it is. `keras_fame.collapse` and export drop the wrapper. It runs on the TensorFlow
    and JAX backends.

    Args:
        network: Any Keras model, with or without FaMe layers. It is trained in place.
        step: The root-mean-square change of a row's floating-point entries, in the input's own
            units. The default assumes standardized columns or pixels in [0, 1]; check it against
            0 on validation rows. Integer inputs stay as they are.
        **kwargs: The arguments of every Keras model, such as `name`.

    Example:
        >>> network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        >>> model = AdversarialModel(network, step=0.05)
        >>> model.compile("adam", "mse")
        >>> history = model.fit(keras.ops.ones((8, 4)), keras.ops.ones((8,)), verbose=0)
        >>> model.serving_model() is network
        True
    """

    def __init__(self, network: keras.Model, step: float = 0.02, **kwargs: Any) -> None:
        if not isinstance(network, keras.Model):
            raise TypeError(
                "`network` must be a Keras model; wrap a layer in `keras.Sequential`. "
                f"Received: network={network!r}"
            )
        super().__init__(**kwargs)
        self.network = network
        self.step = check_number("step", step)
        self.autocast = False  # The network's own layers choose their precision.
        self.output_names = getattr(network, "output_names", None)
        self.built = network.built

    def call(self, inputs: Nest, training: bool | None = None) -> Nest:
        return self.network(inputs, training=training)

    def train_step(self, *args: Any) -> Any:
        *state, data = args  # JAX passes the variables' values before the data.
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        if not any(map(_is_float, keras.tree.flatten(x))):
            raise ValueError(
                "An adversarial step needs a floating-point input, but every input holds integers "
                "or text. Cast quantities such as pixels to float32 before `fit`."
            )

        def loss(x: Nest) -> Tensor:
            # The scope discards this pass's updates, so it leaves batch statistics alone.
            with keras.StatelessScope(self._with_other_noise(*state), collect_losses=True):
                y_pred = self(x, training=True)
                return self.optimizer.scale_loss(self.compute_loss(x, y, y_pred, sample_weight))

        if not self.built:
            self(x)
        moved = move_uphill(loss, x, self.step)
        return super().train_step(*state, (moved, y, sample_weight))

    def _with_other_noise(self, state: Any = None) -> Iterable[tuple[keras.Variable, Tensor]]:
        """Pair each variable with its value, but move the seed generators to other streams.

        A step aimed at the very noise that the row is then trained with gives the label away,
        and the network learns to read the step instead of the row.
        """
        seeds = set(map(id, self.network.variables)) - set(map(id, self.network.weights))
        variables = [
            *self.trainable_variables,
            *self.non_trainable_variables,
            *self.optimizer.variables,
            *self.metrics_variables,
        ]
        values = variables if state is None else keras.tree.flatten(state)
        return [
            (variable, value + _SEED_SHIFT if id(variable) in seeds else value)
            for variable, value in zip(variables, values, strict=True)
        ]

    def serving_model(self) -> keras.Model:
        """Return the network, which is all that inference needs."""
        if not self.network.built:
            raise ValueError("The network is not built. Fit the model or call it on data first.")
        return self.network

    def get_build_config(self) -> dict[str, Any] | None:
        # Only a built model loads its optimizer's state, and the network builds itself first.
        return super().get_build_config() or ({"with_network": True} if self.built else None)

    def build_from_config(self, config: dict[str, Any]) -> None:
        if "with_network" in config:
            self.built = self.network.built
        else:
            super().build_from_config(config)

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        return {**super().get_config(), "network": network, "step": self.step}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "AdversarialModel":
        network = keras.saving.deserialize_keras_object(config["network"], custom_objects)
        return cls(**{**config, "network": network})


def move_uphill(loss: Callable[[Nest], Tensor], inputs: Nest, step: float) -> Nest:
    """Return `inputs` with each row moved along the gradient of `loss(inputs)`.

    The root mean square of a row's change, over all its floating-point entries, is `step`. Other
    inputs stay, and so does a row whose gradient is all below 1e-32 or not finite. The loss's scale
    does not matter otherwise, so scale it as the optimizer would under float16.
    """
    leaves = keras.tree.flatten(inputs)
    floats = {i: ops.convert_to_tensor(x) for i, x in enumerate(leaves) if _is_float(x)}
    if step == 0 or not floats:
        return inputs

    def replace(moved: dict[int, Tensor]) -> Nest:
        return keras.tree.pack_sequence_as(inputs, [moved.get(i, x) for i, x in enumerate(leaves)])

    gradients = gradients_of(lambda moved: loss(replace(moved)), floats)
    gradients = {i: ops.cast(g, "float32") for i, g in gradients.items()}
    rows = ops.concatenate([ops.reshape(g, (ops.shape(g)[0], -1)) for g in gradients.values()], 1)
    # The gradient of a confidently predicted row is so small that its square would underflow.
    peak = ops.max(ops.abs(rows), axis=1)
    rms = ops.sqrt(ops.mean(ops.square(rows / peak[:, None]), axis=1))
    # XLA divides by `peak * rms` at once, and that product must not underflow either.
    moves = ops.logical_and(peak > _SMALLEST_GRADIENT, ops.isfinite(rms))
    for i, gradient in gradients.items():
        per_row = functools.partial(ops.reshape, newshape=(-1, *[1] * (len(gradient.shape) - 1)))
        change = ops.where(per_row(moves), gradient / per_row(peak) / per_row(rms), 0)
        floats[i] = floats[i] + ops.cast(ops.stop_gradient(step * change), floats[i].dtype)
    return replace(floats)


def _is_float(x: Tensor) -> bool:
    return x is not None and "float" in keras.backend.standardize_dtype(x.dtype)
