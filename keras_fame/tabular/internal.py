"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.tabular._comparison.compare import write_reports
from keras_fame.tabular._folder import publish
from keras_fame.tabular._trial_rows import checked_for_export

__all__ = ["checked_for_export", "publish", "write_reports"]
