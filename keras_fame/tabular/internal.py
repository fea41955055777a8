"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.tabular._folder import publish

__all__ = ["publish"]
