"""Tables: scikit-learn estimators, and a verdict on whether auxiliary columns help them."""

from keras_fame.tabular._comparison import Comparison, compare
from keras_fame.tabular._estimators import FaMeClassifier, FaMeRegressor

__all__ = ["Comparison", "FaMeClassifier", "FaMeRegressor", "compare"]
