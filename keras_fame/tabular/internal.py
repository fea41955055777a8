"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.tabular._comparison.results import joint_verdict, write_reports
from keras_fame.tabular._folder import publish
from keras_fame.tabular._trial_rows import checked_for_export

__all__ = ["checked_for_export", "joint_verdict", "publish", "write_reports"]
