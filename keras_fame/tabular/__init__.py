"""Tables: scikit-learn estimators, and a verdict on whether auxiliary columns help them."""

from keras_fame.tabular._comparison.compare import compare, compare_targets
from keras_fame.tabular._comparison.results import Comparison, Comparisons
from keras_fame.tabular._cross_validation import LabelledKFold
from keras_fame.tabular._estimators import FaMeClassifier, FaMeRegressor
from keras_fame.tabular._lags import Lags
from keras_fame_runtime import TableWarning
from keras_fame_runtime.internal import Column

__all__ = [
    "Column",
    "Comparison",
    "Comparisons",
    "FaMeClassifier",
    "FaMeRegressor",
    "LabelledKFold",
    "Lags",
    "TableWarning",
    "compare",
    "compare_targets",
]
