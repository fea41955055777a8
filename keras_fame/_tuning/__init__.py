"""The parts of `keras_fame.tuning`."""
