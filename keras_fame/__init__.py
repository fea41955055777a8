"""Train a richer model than you serve."""

import importlib
from types import ModuleType

from keras_fame import datasets, diagnostics, layers, optimizers, regularizers
from keras_fame.adversarial import AdversarialModel
from keras_fame.transforms import collapse, factorize

__all__ = [
    "AdversarialModel",
    "collapse",
    "datasets",
    "diagnostics",
    "factorize",
    "layers",
    "optimizers",
    "regularizers",
]
__version__ = "0.1.0"

_LOADED_ON_FIRST_USE = ("distribute", "export", "tuning")


def __getattr__(name: str) -> ModuleType:
    if name in _LOADED_ON_FIRST_USE:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
