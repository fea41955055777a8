"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.tabular._folder import train_folder
from keras_fame.tabular._trial_rows import checked_for_export

__all__ = ["checked_for_export", "train_folder"]
