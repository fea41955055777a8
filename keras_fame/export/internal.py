"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.export._bundle import write_bundle
from keras_fame.export._staging import add_version, staging_folder

__all__ = ["add_version", "staging_folder", "write_bundle"]
