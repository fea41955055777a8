"""What this package shares with the rest of keras-fame. None of it is public."""

from keras_fame.export._folder import output_folder, write_bundle

__all__ = ["output_folder", "write_bundle"]
