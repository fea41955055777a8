"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.comparison._plots import by_phase
from keras_fame.comparison._statistics import FEW_OBSERVATIONS, Losses, uncommon
from keras_fame.comparison._verdict import Terms, Verdict
from keras_fame.comparison._wording import amount, counted, figure, named, percent, short

__all__ = [
    "FEW_OBSERVATIONS",
    "Losses",
    "Terms",
    "Verdict",
    "amount",
    "by_phase",
    "counted",
    "figure",
    "named",
    "percent",
    "short",
    "uncommon",
]
