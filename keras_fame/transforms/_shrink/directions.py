"""The best cut of one layer at each rank.

With `y` the layer's output before its activation, let `S` be the covariance of `y`, and `G` the
mean of `J'J` for the Jacobian `J` from `y` to the model's outputs. An error `e` in `y` then moves
the outputs by about `e G e'`. The projection of rank `r` that minimizes this keeps the leading
eigenvectors of `G^½ S G^½`, and what it loses is the sum of the other eigenvalues.
"""

import keras
import numpy as np

from keras_fame.transforms._shrink.split import Factors, sides

# S and G are blended with what inputs and outputs of equal importance would give, as if these many
# rows had shown that. Otherwise a small sample would make most directions look worthless.
_PRIOR_ROWS = 10
_ROUNDING = 1e-10


class Moments:
    """Sums over a layer's outputs and their gradients, within the span of its kernel."""

    def __init__(self, layer: keras.Layer) -> None:
        self.kernel = layer.kernel.numpy().astype("float64").reshape(sides(layer))
        self.bias = layer.bias.numpy().astype("float64") if layer.use_bias else None
        self.basis = np.linalg.qr(self.kernel.T).Q
        self._axis = 1 if getattr(layer, "data_format", None) == "channels_first" else -1
        size = self.basis.shape[1]
        self.count, self.sum = 0, np.zeros(size)
        self.squares, self.gradient_squares = np.zeros((2, size, size))

    def add_outputs(self, outputs: np.ndarray) -> None:
        y = (self._as_rows(outputs) - (0 if self.bias is None else self.bias)) @ self.basis
        self.count += len(y)
        self.sum += y.sum(axis=0)
        self.squares += y.T @ y

    def add_gradients(self, gradients: np.ndarray) -> None:
        g = self._as_rows(gradients) @ self.basis
        self.gradient_squares += g.T @ g

    def _as_rows(self, values: np.ndarray) -> np.ndarray:
        return np.moveaxis(values, self._axis, -1).reshape(-1, len(self.basis)).astype("float64")


class Directions:
    """A layer's output directions, in the order in which they matter.

    Attributes:
        losses: How much the model's outputs would suffer from dropping each.
    """

    def __init__(self, moments: Moments, rows: int) -> None:
        self._basis, self._bias = moments.basis, moments.bias
        self._kernel = moments.kernel @ moments.basis
        self._mean = moments.sum / moments.count
        self._squares = moments.squares / moments.count
        # Only a bias can put the mean back.
        centre = 0 if self._bias is None else np.outer(self._mean, self._mean)
        s = _blended(self._squares - centre, self._kernel.T @ self._kernel, rows)
        g = _blended(moments.gradient_squares, np.eye(len(s)), rows)
        root = np.linalg.cholesky(g)
        losses, vectors = np.linalg.eigh(root.T @ s @ root)
        losses, vectors = losses[::-1], vectors[:, ::-1]
        self.losses = np.where(losses > _ROUNDING * losses[0], losses, 0)
        self._encode, self._decode = root @ vectors, np.linalg.solve(root.T, vectors).T

    def factors(self, rank: int) -> Factors:
        encode, decode = self._encode[:, :rank], self._decode[:rank]
        bias = None
        if self._bias is not None:
            bias = self._bias + (self._mean - self._mean @ encode @ decode) @ self._basis.T
        # In int8 the factors share one range, so even out their sizes and then mix them.
        power = np.sum(encode * (self._squares @ encode), axis=0)
        scale = np.maximum(power, _ROUNDING * power.max() or 1) ** 0.25
        rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(rank, rank))).Q
        first = self._kernel @ (encode / scale) @ rotation
        second = rotation.T @ (scale[:, None] * decode) @ self._basis.T
        # Factors of equal norm are the easiest to train further.
        balance = np.sqrt(np.linalg.norm(second) / (np.linalg.norm(first) or 1))
        return Factors(first * balance, second / balance, bias)


def _blended(measured: np.ndarray, prior: np.ndarray, rows: int) -> np.ndarray:
    return measured + prior * (_PRIOR_ROWS / rows * np.trace(measured) / (np.trace(prior) or 1))
