"""What each of the four phases trains, and on which loss.

A phase object lives for one step. It draws that step's gates and masks once, so that the
adversarial pass and the training pass see the same.
"""

from dataclasses import dataclass

import keras
import tensorflow as tf
from keras import ops

from keras_fame import _noise
from keras_fame._types import Nest, Tensor
from keras_fame.layers import AuxGate
from keras_fame.percolation import _schedule, _selection
from keras_fame.percolation._batch import Batch
from keras_fame.percolation._divergence import Divergence
from keras_fame.percolation._network import Network, Teacher
from keras_fame.percolation._settings import Settings
from keras_fame.regularizers import CorrelationPenalty, GatePenalty

_JUDGED_WITHOUT_MAIN = 0.9
"""The share of rows whose main features are hidden while gates are judged."""
_MOST_ROWS_PRICED = 1000
"""More labels than this lower the gates' cost no further, since steps on θ would be too noisy."""
_RAMP = 2 / 3
"""The share of percolation after which all auxiliary input is dropped."""
_TEACHER_ON_LABELLED = 0.5
"""The teacher's weight on rows that have a label, against 1 on the others."""
_SELF_TEACHING, _FEATURES_IN_FINE_TUNING = 0.75, 0.125
"""The weights of two further terms, as shares of `distillation_weight`."""
_GUESS_TEMPERATURE = 0.7


@dataclass(frozen=True)
class Parts:
    """What the phases use of a `PercolativeModel`."""

    model: keras.Model
    network: Network
    gate: AuxGate
    teacher: Teacher
    schedule: _schedule.Schedule
    settings: Settings


class Phase:
    """One training step's view of the model.

    Attributes:
        frozen: The parts of the network that do not move.
        drop_probability: The paper's `p`.
        step_factor: Multiplies `adversarial_step`.
    """

    frozen: tuple[str, ...] = ()
    drop_probability: Tensor = 0.0
    step_factor = 1.0

    def __init__(self, parts: Parts, batch: Batch) -> None:
        self.parts, self.batch, self.settings = parts, batch, parts.settings
        self.divergence = Divergence(getattr(parts.model, "loss", None))
        self.feature_distance = CorrelationPenalty(self.settings.normalize_losses).call

    def losses(self, x: Nest) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the prediction for this main input, its loss, and that loss's terms."""
        raise NotImplementedError

    def penalties(self, prediction: Tensor) -> dict[str, Tensor]:
        """Return further terms, which the adversarial step does not affect."""
        return {}

    def move_gates(self) -> None:
        pass

    def _unit(self, prediction: Tensor) -> Tensor:
        """Return what turns a normalized distance between features into the loss's units."""
        return self.divergence.spread(prediction) if self.settings.normalize_losses else 1.0

    def _keep(self, shape: tuple[Tensor, ...], drop_probability: Tensor) -> Tensor:
        uniform = _noise.uniform(shape, self.parts.gate.seed_generator)
        return ops.cast(uniform >= drop_probability, "float32")

    def _keep_gates(self) -> Tensor:
        """Return the mask of the paper's `drop(z, p)`, with one entry for each row and gate."""
        return self._keep((self.batch.rows, len(self.parts.gate.names)), self.drop_probability)

    def _gated(self, gates: Tensor = None) -> Nest:
        return self.parts.gate(self.batch.aux, gates=gates, training=False)


class Pretraining(Phase):
    """Everything learns the task from the main input and randomly gated auxiliary input.

    A classifier also teaches itself on unlabelled rows: what it says of a whole row without noise
    is the target for that row gated and noisy.
    """

    step_factor = 2.0  # The auxiliary input stays put, so the label holds over a longer step.

    def __init__(self, parts: Parts, batch: Batch) -> None:
        super().__init__(parts, batch)
        self.gates = parts.gate.sample(batch.rows)
        self.aux = self._gated(self.gates)
        self.shown = self._keep((batch.rows,), self.settings.main_dropout)
        self.guess = None
        has_spare_rows = batch.has_label is not None
        if has_spare_rows and self.divergence.is_entropy and self.settings.distillation_weight:
            aux = self._gated(parts.gate.probabilities[None])
            with parts.network.without_effects():
                self.guess = parts.network(batch.main, aux=aux, training=False)[1]

    def _trust(self) -> Tensor:
        """Return how much its own guesses count, from 0 to 1."""
        return self.parts.schedule.progress(_schedule.PRETRAINING)

    def losses(self, x: Nest) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        _, prediction = self.parts.network(
            x, aux=self.aux, shown=self.shown, frozen=self.frozen, training=True
        )
        terms = {"task_loss": self.batch.task_loss(self.parts.model, prediction)}
        if self.guess is not None:
            weight = _SELF_TEACHING * self.settings.distillation_weight * self._trust()
            divergence = self.divergence(self.guess, prediction, _GUESS_TEMPERATURE)
            terms["distillation_loss"] = weight * _mean_over(divergence, 1 - self.batch.labelled)
        return prediction, sum(terms.values()), terms


class Selection(Pretraining):
    """With the main network fixed, weights and gates descend `L_sel = task + l_corr`."""

    def __init__(self, parts: Parts, batch: Batch) -> None:
        super().__init__(parts, batch)
        trains_head = self.settings.selection_trains_head
        self.frozen = ("main",) if trains_head else ("main", "percolative", "head")
        self.drop_probability = parts.schedule.progress(_schedule.SELECTION)
        self.kept = self._keep_gates()
        with self.parts.network.without_effects():
            self.main_features = parts.network.main(batch.main, training=False)

    def _trust(self) -> Tensor:
        return 1.0

    def penalties(self, prediction: Tensor) -> dict[str, Tensor]:
        self.unit = self._unit(prediction)
        self.difficulty = self.divergence.difficulty(prediction)
        return {"correlation_loss": ops.mean(self._correlation(self.gates)[1])}

    def _features(self, gates: Tensor, shown: Tensor = None) -> Tensor:
        with self.parts.network.without_effects():
            aux = self._gated(gates)
            return self.parts.network.from_main_features(self.main_features, aux, shown)

    def _correlation(self, gates: Tensor) -> tuple[Tensor, Tensor]:
        """Return `f(x, g*z)` and each row's weighted `‖f(x, drop(g*z, p)) - f(x, g*z)‖²`."""
        features, dropped = self._features(gates), self._features(gates * self.kept)
        distance = self.feature_distance(*(ops.cast(f, "float32") for f in (features, dropped)))
        return features, self.settings.correlation_weight * self.unit * distance

    def move_gates(self) -> None:
        gate, schedule, settings = self.parts.gate, self.parts.schedule, self.settings
        labels = ops.cast(ops.minimum(schedule.labelled_rows, _MOST_ROWS_PRICED), "float32")
        rule, theta = _selection.RULES[str(settings.selection)], gate.probabilities.value
        price = GatePenalty(rule.price * settings.gate_cost)
        shown = None
        if settings.main_dropout:
            shown = self._keep((self.batch.rows,), _JUDGED_WITHOUT_MAIN)

        def selection_loss(gates: Tensor) -> Tensor:
            features, correlation = self._correlation(gates)
            with self.parts.network.without_effects():
                features = features if shown is None else self._features(gates, shown)
                prediction = self.parts.network.head(features, training=False)
                return self.batch.row_losses(self.parts.model, prediction) + correlation

        def objective(draws: list[Tensor]) -> list[Tensor]:
            losses = ops.stack([selection_loss(gates) for gates in draws])
            if settings.normalize_losses:
                # What is left plus what the model explains: the loss of knowing nothing.
                whole = ops.stop_gradient(ops.mean(ops.abs(losses))) + self.unit
                losses = ops.divide_no_nan(losses * self.difficulty, whole)
            return ops.unstack(losses + price(ops.stack(draws)) / labels)

        gradient = rule.gradient(objective, theta, lambda: gate.sample(self.batch.rows))
        # Without a label in the batch, only the reasons to close a gate would be heard.
        gradient = gradient * ops.max(self.batch.labelled)
        gradient = tf.distribute.get_replica_context().all_reduce("MEAN", gradient)
        # Over the whole phase, θ's log-odds gather about as much evidence as the labels hold.
        rate = rule.rate * labels / schedule.steps(_schedule.SELECTION)
        gate.probabilities.assign(_selection.descend(theta, rate * gradient))


class _Transfer(Phase):
    """A phase that learns from the frozen copy's `f(x, g*z)` and its prediction."""

    def _ask_teacher(self) -> None:
        network, aux = self.parts.network, self._gated()
        with self.parts.teacher.standing_in(network):
            features, prediction = network(self.batch.main, aux=aux, training=False)
        self.lesson = ops.cast(features, "float32"), prediction

    def _transfer_losses(self, features: Tensor, prediction: Tensor) -> tuple[Tensor, Tensor]:
        taught_features, taught_prediction = self.lesson
        distance = self.feature_distance(taught_features, ops.cast(features, "float32"))
        divergence, labelled = self.divergence(taught_prediction, prediction), self.batch.labelled
        distillation = _mean_over(divergence, 1 - labelled)
        distillation += _TEACHER_ON_LABELLED * _mean_over(divergence, labelled)
        return (
            self._unit(taught_prediction) * ops.mean(distance),
            self.settings.distillation_weight * distillation,
        )


class Percolation(_Transfer):
    """With the head fixed, the features stay as they were while the auxiliary input fades."""

    frozen = ("head",)

    def __init__(self, parts: Parts, batch: Batch) -> None:
        super().__init__(parts, batch)
        progress = parts.schedule.progress(_schedule.PERCOLATION)
        self.drop_probability = ops.minimum(progress / _RAMP, 1)
        selected = ops.cast(parts.gate.probabilities > 0.5, "float32")
        self.aux = self._gated(selected * self._keep_gates())
        self._ask_teacher()

    def losses(self, x: Nest) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        features, prediction = self.parts.network(
            x, aux=self.aux, frozen=self.frozen, training=True
        )
        feature, distillation = self._transfer_losses(features, prediction)
        regularization = sum(ops.sum(ops.cast(v, "float32")) for v in self.parts.model.losses)
        terms = {
            "task_loss": self.batch.task_loss(self.parts.model, prediction),  # Only for the logs.
            "feature_loss": feature,
            "distillation_loss": distillation,
        }
        return prediction, feature + distillation + regularization, terms


class FineTuning(_Transfer):
    """The main path learns the task, held near the teacher so that it keeps what it was taught."""

    frozen = ("branch",)
    drop_probability = 1.0

    def __init__(self, parts: Parts, batch: Batch) -> None:
        super().__init__(parts, batch)
        was_taught = any(self.settings.shares()[: _schedule.PERCOLATION])
        self.has_teacher = (
            was_taught and batch.aux is not None and self.settings.distillation_weight
        )
        if self.has_teacher:
            self._ask_teacher()

    def losses(self, x: Nest) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        features, prediction = self.parts.network(x, training=True)
        terms = {"task_loss": self.batch.task_loss(self.parts.model, prediction)}
        if self.has_teacher:
            feature, terms["distillation_loss"] = self._transfer_losses(features, prediction)
            weight = _FEATURES_IN_FINE_TUNING * self.settings.distillation_weight
            terms["feature_loss"] = weight * feature
        return prediction, sum(terms.values()), terms


def _mean_over(values: Tensor, rows: Tensor) -> Tensor:
    return ops.divide_no_nan(ops.sum(values * rows), ops.sum(rows))


PHASE_TYPES = (Pretraining, Selection, Percolation, FineTuning)
