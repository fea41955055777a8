"""What training was asked to do, and what it chose."""

import dataclasses
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from keras_fame.percolation.internal import RULES, STEP_ON_TABLES

_SELECTIONS = (*RULES, None)
_FOR_TABLES = {"phase_fractions": (3, 2, 1, 6), "correlation_weight": 0.2, "main_dropout": 0.3}
"""Dense towers under FaMe noise fit slowly, so the teacher gets longer, and more of the labels."""
_FEW_LABELS, _STEPS, _MOST_STEPS = 250, 960, 9600


@dataclass(frozen=True)
class NetworkSettings:
    """How the percolated network trains. `PercolativeModel` documents the last fields."""

    steps: int
    batch_size: int
    learning_rate: float
    noise_stddev: float
    weight_decay: float
    selection: str | None
    adversarial_step: float = STEP_ON_TABLES
    distillation_weight: float = 2.0
    gate_cost: float = 1.7

    def changed(self, values: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, **values)

    def of_percolation(self) -> dict[str, Any]:
        rule = self.selection and RULES[self.selection](self.gate_cost)
        return {
            "selection": rule,
            "adversarial_step": self.adversarial_step,
            "distillation_weight": self.distillation_weight,
        } | _FOR_TABLES


@dataclass(frozen=True)
class Recipe:
    """What was asked. The estimators document the fields, other than these.

    Attributes:
        teachers: Further estimators for the committee, by name.
        network: Values that replace those fields of `NetworkSettings`.
    """

    steps: int | None = None
    selection: str | None = "natural_gradient"
    tune: int = 0
    teachers: Mapping[str, Any] = field(default_factory=dict)
    n_jobs: int | None = None
    network: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.steps is not None and not _is_count(self.steps, 1):
            raise ValueError(f"steps must be None or a positive integer, not {self.steps!r}.")
        if not _is_count(self.tune, 0):
            raise ValueError(f"tune must be a number of trials, 0 or more, not {self.tune!r}.")
        if self.selection not in _SELECTIONS:
            raise ValueError(f"selection must be one of {_SELECTIONS}, not {self.selection!r}.")
        if not (self.n_jobs is None or (isinstance(self.n_jobs, numbers.Integral) and self.n_jobs)):
            raise ValueError(f"n_jobs must be None, -1 or a number of jobs, not {self.n_jobs!r}.")

    def network_settings(self, labels: int) -> NetworkSettings:
        """More labels get longer and less regularized training."""
        plenty = max(labels / _FEW_LABELS, 1)
        defaults = NetworkSettings(
            steps=self.steps or min(round(_STEPS * plenty**0.3), _MOST_STEPS),
            batch_size=128 if plenty < 4 else 256,
            learning_rate=0.006,  # Twice that can silence the network when its phases change.
            noise_stddev=round(float(0.46 * plenty**-0.4), 2),
            weight_decay=round(float(0.13 * plenty**-0.5), 3),
            selection=self.selection,
        )
        return defaults.changed(self.network)


@dataclass(frozen=True)
class Choices:
    """What validation chose.

    Attributes:
        network: How the percolated network trained.
        tuned: Those of its settings with which a search beat the defaults.
        network_share: The network's weight in the committee.
    """

    network: NetworkSettings
    tuned: Mapping[str, float]
    network_share: float

    def repeated(self, recipe: Recipe) -> Recipe:
        """The recipe for a few more rows: the settings that were validated, for more steps."""
        kept = {name: value for name, value in vars(self.network).items() if name != "steps"}
        return dataclasses.replace(recipe, tune=0, network={**recipe.network, **kept, **self.tuned})

    def as_dict(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self.network), "network_share": self.network_share}


def named_teachers(teachers: Any, method: str) -> dict[str, Any]:
    """Check the estimators' argument. A teacher without a name gets that of its class."""
    if teachers is not None and not isinstance(teachers, list | tuple):
        raise ValueError(f"teachers must be a list of scikit-learn estimators, not {teachers!r}.")
    named: dict[str, Any] = {}
    for entry in teachers or ():
        is_pair = isinstance(entry, tuple) and len(entry) == 2
        name, teacher = entry if is_pair else (type(entry).__name__, entry)
        if isinstance(teacher, type) or not (hasattr(teacher, "fit") and hasattr(teacher, method)):
            raise ValueError(
                f"Each of teachers must be an instance with fit and {method}, unlike {teacher!r}."
            )
        named[f"{name} {len(named) + 1}" if name in named else str(name)] = teacher
    return named


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= least
