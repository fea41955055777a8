"""An estimator's state in a pickle: with a version, and free of classes that may change."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from keras_fame_runtime.internal import History, Notation, Target

FORMAT_VERSION = 3
"""The first release's pickles state none."""

# For each such attribute, the way to plain values and back.
_FORMS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "_targets": (lambda x: list(map(asdict, x)), lambda x: list(map(Target.from_json, x))),
    "_notation": (asdict, lambda x: Notation(**x)),
    "_history": (asdict, History.from_json),
    "committee_": (lambda x: x.to_dict("tight"), lambda x: pd.DataFrame.from_dict(x, "tight")),
}


def to_state(attributes: Mapping[str, Any]) -> dict[str, Any]:
    state = {name: _FORMS[name][0](x) if name in _FORMS else x for name, x in attributes.items()}
    return state | {"_format_version": FORMAT_VERSION}


def from_state(saved: Mapping[str, Any]) -> dict[str, Any]:
    state = dict(saved)
    if state.pop("_format_version", 1) > FORMAT_VERSION:
        raise ValueError("This pickle has a newer format. Upgrade keras-fame to read it.")
    return {name: _FORMS[name][1](x) if name in _FORMS else x for name, x in state.items()}
