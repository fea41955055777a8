"""The training options of a `PercolativeModel`, checked."""

from collections.abc import Sequence
from dataclasses import dataclass

from keras_fame._validation import check_choice, check_number
from keras_fame.percolation._schedule import PERCOLATION, PHASES
from keras_fame.percolation._selection import RULES


@dataclass(frozen=True)
class Settings:
    """`PercolativeModel` documents the fields."""

    selection: str | None
    phase_fractions: Sequence[float]
    gate_cost: float
    correlation_weight: float
    distillation_weight: float
    adversarial_step: float
    main_dropout: float
    main_learning_rate_factor: float
    normalize_losses: bool
    selection_trains_head: bool
    robust_selection: bool

    def __post_init__(self) -> None:
        if self.selection is not None:
            check_choice("selection", self.selection, tuple(RULES))
        for name in (
            "gate_cost",
            "correlation_weight",
            "distillation_weight",
            "adversarial_step",
            "main_learning_rate_factor",
        ):
            check_number(name, getattr(self, name))
        if check_number("main_dropout", self.main_dropout) > 1:
            raise ValueError(
                f"`main_dropout` must be at most 1. Received: main_dropout={self.main_dropout!r}"
            )
        if self.main_dropout == 1 and self.selection is not None:
            raise ValueError(
                "Selection needs a trained main network, and `main_dropout=1` trains it only "
                "afterwards. Lower `main_dropout`, or pass `selection=None`."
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

    @property
    def pretrains(self) -> bool:
        """Whether the model learns before its frozen copy is taken, so that the copy can teach."""
        return any(self.phase_fractions[:PERCOLATION])
