"""The two penalties that steer the selection of auxiliary columns."""

from typing import Any

import keras
from keras import ops

from keras_fame._types import Tensor
from keras_fame._validation import check_number


@keras.saving.register_keras_serializable("keras_fame")
class CorrelationPenalty(keras.losses.Loss):
    """How far features move when auxiliary input is dropped.

    This is `l_corr = mean ‖f(x, drop(z)) - f(x, z)‖²` of Kobayashi, Shirakawa and Nagao (2022).
    Call it as `penalty(features, features_after_dropping)`.

    Args:
        normalize: Whether to divide by the features' total variance over the batch. The paper
            does not, so its penalty grows with their width and rewards shrinking them.
        **kwargs: The arguments of every Keras loss, such as `reduction`.

    Example:
        >>> float(CorrelationPenalty(normalize=False)(np.zeros((2, 3)), np.ones((2, 3))))
        3.0
    """

    def __init__(self, normalize: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.normalize = normalize

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        rows = ops.shape(y_true)[0]
        features, dropped = (ops.reshape(f, (rows, -1)) for f in (y_true, y_pred))
        distance = ops.sum(ops.square(dropped - features), axis=1)
        if not self.normalize:
            return distance
        # The second term bounds the penalty when the rows are alike, or there is only one.
        variance = ops.var(features, axis=0) + 0.01 * ops.mean(ops.square(features), axis=0)
        return ops.divide_no_nan(distance, ops.sum(variance))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "normalize": self.normalize}


@keras.saving.register_keras_serializable("keras_fame")
class GatePenalty(keras.regularizers.Regularizer):
    """A price for each open gate: `cost * sum(gates)` over the last axis.

    Without it, a column of pure noise that helps to memorize the training rows stays selected.

    Args:
        cost: The price of one gate.

    Example:
        >>> float(GatePenalty(0.5)(np.array([1.0, 0.0, 1.0])))
        1.0
    """

    def __init__(self, cost: float) -> None:
        self.cost = check_number("cost", cost)

    def __call__(self, gates: Tensor) -> Tensor:
        return self.cost * ops.sum(gates, axis=-1)

    def get_config(self) -> dict[str, Any]:
        return {"cost": self.cost}
