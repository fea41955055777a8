"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.layers._attributes import Path, install, leaves
from keras_fame.layers._aux_gate import apply_gates, standardize
from keras_fame.layers._base import FaMeLayer
from keras_fame.layers._block import FaMeBlock
from keras_fame.layers._einsum_dense import FaMeEinsumDense, KernelAxes
from keras_fame.layers._noisy import NoisyLayer

__all__ = [
    "FaMeBlock",
    "FaMeEinsumDense",
    "FaMeLayer",
    "KernelAxes",
    "NoisyLayer",
    "Path",
    "apply_gates",
    "install",
    "leaves",
    "standardize",
]
