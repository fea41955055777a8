"""Whether auxiliary input helped: paired scores on held-out rows, and the verdict on them."""

from keras_fame.comparison._compare import compare
from keras_fame.comparison._result import Comparison

__all__ = ["Comparison", "compare"]
