"""Train a richer model than you serve."""

__version__ = "0.1.0"
