"""The training options of a `PercolativeModel`, checked."""

from collections.abc import Sequence
from dataclasses import dataclass

import keras
from keras import ops

from keras_fame._types import Nest
from keras_fame._validation import check_number
from keras_fame.percolation._schedule import PERCOLATION, PHASES
from keras_fame.percolation._selection import Selection

STEP_ON_TABLES = 0.07


def default_step(x: Nest) -> float:
    """Return the adversarial step for this main input. On signals it only costs a pass."""
    parts = keras.tree.flatten(x)
    is_table = all(len(part.shape) <= 2 and "float" in ops.dtype(part) for part in parts)
    return STEP_ON_TABLES if is_table else 0.0


@dataclass(frozen=True)
class Settings:
    """`PercolativeModel` documents the fields."""

    selection: Selection | None
    phase_fractions: Sequence[float]
    correlation_weight: float
    distillation_weight: float
    adversarial_step: float | None
    main_dropout: float
    main_learning_rate_factor: float

    def __post_init__(self) -> None:
        for name in ("correlation_weight", "distillation_weight", "main_learning_rate_factor"):
            check_number(name, getattr(self, name))
        if self.adversarial_step is not None:
            check_number("adversarial_step", self.adversarial_step)
        if check_number("main_dropout", self.main_dropout) > 1:
            raise ValueError(
                f"`main_dropout` must be at most 1. Received: main_dropout={self.main_dropout!r}"
            )
        fractions = [check_number("phase_fractions", share) for share in self.phase_fractions]
        received = f"Received: phase_fractions={self.phase_fractions!r}"
        if len(fractions) != len(PHASES) or not any(fractions[2:]):
            raise ValueError(
                f"`phase_fractions` must hold one share for each of {PHASES}, and the last two "
                f"cannot both be zero. {received}"
            )
        if self.selection is not None and not fractions[1]:
            raise ValueError(
                "Selection needs a share of the epochs. Give it one, or pass `selection=None` to "
                f"keep every column. {received}"
            )

    def shares(self, has_aux: bool) -> tuple[float, ...]:
        """Return the phase fractions. A phase with nothing to do leaves its time to a neighbour."""
        pretraining, selection, percolation, fine_tuning = self.phase_fractions
        if not has_aux:
            return (pretraining + selection, 0, 0, percolation + fine_tuning)
        if self.selection is None:
            return (pretraining + selection, 0, percolation, fine_tuning)
        return (pretraining, selection, percolation, fine_tuning)

    def step_for(self, x: Nest) -> float:
        return default_step(x) if self.adversarial_step is None else self.adversarial_step

    @property
    def pretrains(self) -> bool:
        """Whether the model learns before the teacher is frozen, so that it can teach."""
        return any(self.phase_fractions[:PERCOLATION])
