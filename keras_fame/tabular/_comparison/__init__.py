"""Models scored on the same held-out rows, the verdict on them, and its report."""

from keras_fame.tabular._comparison.results import Comparison

__all__ = ["Comparison"]  # The first release's pickles look for it here.
