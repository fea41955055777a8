"""What a `PercolativeModel` knows outside its variables."""

from dataclasses import dataclass, field
from typing import Any

from keras_fame._types import Nest, Tensor
from keras_fame.percolation._outputs import Output
from keras_fame.percolation._phases import Stage


@dataclass
class State:
    """Python values that Keras should neither track nor save."""

    default_percolative: bool
    specs: dict[str, Nest] = field(default_factory=dict)
    columns: list[str] | None = None
    features: Tensor = None
    output: Nest = None
    compiled: dict[str, Any] = field(default_factory=dict)
    outputs: tuple[Output, ...] = ()
    train_functions: dict[Stage, Any] = field(default_factory=dict)
    stage: Stage = field(default_factory=Stage)
    unlabelled: frozenset[str | None] = frozenset()
    evaluating: bool = False
