"""What each of the four phases trains, and on which loss.

A phase object lives for one step. It draws that step's gates and masks once, so that the
adversarial pass and the training pass see the same.
"""

import statistics
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import keras
import tensorflow as tf
from keras import ops

from keras_fame import _noise
from keras_fame._types import Nest, Tensor
from keras_fame.layers import AuxGate
from keras_fame.layers.internal import apply_gates, standardize
from keras_fame.percolation import _schedule, _selection
from keras_fame.percolation._batch import Batch, Target, layer_losses, total
from keras_fame.percolation._judge import Judge
from keras_fame.percolation._network import Network, has_input
from keras_fame.percolation._settings import Settings
from keras_fame.percolation._teacher import Teacher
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
_MOST_SELF_TEACHING = 1.5
"""Under a weight `w`, sharpened guesses multiply a lean towards one class by `w / (1 + w) / T`,
with `T` the temperature. Above 1, the lean grows until every row gets that class."""


@dataclass(frozen=True)
class Parts:
    """What the phases use of a `PercolativeModel`."""

    model: keras.Model
    network: Network
    gate: AuxGate
    judge: Judge
    teacher: Teacher
    schedule: _schedule.Schedule
    settings: Settings


class Stage(NamedTuple):
    """What a traced step is specific to.

    Attributes:
        phase: The phase's index.
        unlabelled: The names of the outputs for which no row has a label.
        follows_itself: Whether a model without an auxiliary branch learns from its frozen copy.
    """

    phase: int = _schedule.PRETRAINING
    unlabelled: frozenset[str | None] = frozenset()
    follows_itself: bool = False


class Lesson(NamedTuple):
    """What the frozen copy says of a batch, and what its features are worth in loss."""

    features: Tensor
    prediction: Nest
    unit: Tensor


class Phase:
    """One training step's view of the model.

    Attributes:
        frozen: The parts of the network that do not move.
        drop_probability: The paper's `p`.
        step_factor: Multiplies `adversarial_step`.
        taught: The targets that come with another model's answers.
    """

    frozen: tuple[str, ...] = ()
    drop_probability: Tensor = 0.0
    step_factor = 1.0

    def __init__(self, parts: Parts, batch: Batch, stage: Stage) -> None:
        self.parts, self.batch, self.settings = parts, batch, parts.settings
        distills = self.settings.distillation_weight > 0
        self.taught = [t for t in batch.targets if distills and t.answers is not None]
        self._shares: dict[Target, Tensor] = {}
        self.feature_distance = CorrelationPenalty(self.settings.normalize_losses).call

    def losses(self, x: Nest) -> tuple[Nest, Tensor, dict[str, Tensor]]:
        """Return the prediction for this main input, its loss, and that loss's terms."""
        raise NotImplementedError

    def penalties(self, prediction: Nest) -> dict[str, Tensor]:
        """Return further terms, which the adversarial step does not affect."""
        return {}

    def move_gates(self) -> None:
        pass

    def _distillation(self, prediction: Nest, lesson: Lesson | None = None) -> Tensor:
        """Return each row's part of the distillation loss, on the scale of their mean.

        A row follows the answer that came with it, or else the frozen copy's lesson, if any.
        """

        def term(target: Target) -> Tensor:
            divergence, own = target.output.divergence, target.output.of(prediction)
            goal, weight = own if lesson is None else target.output.of(lesson.prediction), None
            if target in self.taught:
                goal = divergence.as_prediction(target.answers, otherwise=goal)
                weight = target.answer_weight
            if target not in self._shares:  # They are the same in every pass of a step.
                rows = target.answered if lesson is None else 1.0
                shares = _as_mean(rows * (1 - target.labelled))
                if target.expects_labels:
                    shares += _TEACHER_ON_LABELLED * _as_mean(rows * target.labelled)
                self._shares[target] = self.settings.distillation_weight * shares
            return self._shares[target] * divergence(goal, own, weight=weight)

        return total(self.taught if lesson is None else self.batch.targets, term)

    def _unit(self, prediction: Nest) -> Tensor:
        """Return what turns a normalized distance between features into the loss's units."""
        if not self.settings.normalize_losses:
            return 1.0
        targets = self.batch.targets
        return total(targets, lambda t: t.output.divergence.spread(t.output.of(prediction)))

    def _keep(self, shape: tuple[Tensor, ...], drop_probability: Tensor) -> Tensor:
        uniform = _noise.uniform(shape, self.parts.gate.seed_generator)
        return ops.cast(uniform >= drop_probability, "float32")

    def _keep_gates(self) -> Tensor:
        """Return the mask of the paper's `drop(z, p)`, with one entry for each row and gate."""
        return self._keep((self.batch.rows, len(self.parts.gate.names)), self.drop_probability)

    def _gated(self, gates: Tensor = None) -> Nest:
        if self.batch.aux is None:
            return None
        return apply_gates(self.parts.gate, self._standardized, gates)

    def _shown(self, aux: Nest, otherwise: Tensor = None) -> Tensor:
        """With `main_dropout=1`, only rows without auxiliary input show their main features."""
        if aux is None or self.settings.main_dropout < 1:
            return otherwise
        return 1 - ops.cast(has_input(aux), "float32")

    def _ask(self, aux: Nest) -> tuple[Tensor, Nest]:
        """Return the features and the prediction for whole rows, without noise."""
        return self.parts.network(self.batch.main, aux=aux, shown=self._shown(aux), training=False)

    @cached_property
    def _standardized(self) -> Nest:
        return standardize(self.parts.gate, self.batch.aux)


class Pretraining(Phase):
    """Everything learns the task from the main input and randomly gated auxiliary input.

    A classifier also teaches itself on unlabelled rows: what it says of a whole row without noise
    is the target for that row gated and noisy.
    """

    step_factor = 2.0  # The auxiliary input stays put, so the label holds over a longer step.

    def __init__(self, parts: Parts, batch: Batch, stage: Stage) -> None:
        super().__init__(parts, batch, stage)
        self.aux = self.shown = self.guess = None
        if batch.aux is not None:
            self.gates = parts.gate.sample(batch.rows)
            self.known = reduce(ops.maximum, (t.answered for t in self.taught), batch.labelled)
            self.held = parts.judge.held(batch.aux) * self.known * self._is_undecided()
            self.aux = self._gated(self.gates * (1 - self.held[:, None]))
            shown = self._keep((batch.rows,), self.settings.main_dropout)
            self.shown = self._shown(self.aux, otherwise=ops.maximum(shown, self.held))
        self.guessed = [
            t for t in batch.targets if t.has_label is not None and t.output.divergence.is_entropy
        ]
        if self.guessed and self.settings.distillation_weight:
            aux = None if batch.aux is None else self._gated(parts.gate.probabilities[None])
            with parts.network.without_effects():
                self.guess = self._ask(aux)[1]

    def _is_undecided(self) -> Tensor:
        """Return 1 until the gates have come to rest, and then 0."""
        return 1.0

    def _trust(self) -> Tensor:
        """Return how much its own guesses count, from 0 to 1."""
        return self.parts.schedule.progress(_schedule.PRETRAINING)

    def losses(self, x: Nest) -> tuple[Nest, Tensor, dict[str, Tensor]]:
        _, prediction = self.parts.network(
            x, aux=self.aux, shown=self.shown, frozen=self.frozen, training=True
        )
        terms = {"task_loss": self.batch.task_loss(self.parts.model, prediction)}
        distillation = ops.mean(self._distillation(prediction)) if self.taught else 0.0
        if self.guess is not None:
            weight = _SELF_TEACHING * self.settings.distillation_weight
            weight = min(weight, _MOST_SELF_TEACHING) * self._trust()
            distillation += weight * total(self.guessed, lambda t: self._from_guess(t, prediction))
        terms["distillation_loss"] = distillation
        return prediction, sum(terms.values()), terms

    def _from_guess(self, target: Target, prediction: Nest) -> Tensor:
        output = target.output
        spare = (1 - target.labelled) * (1 - target.answered if target in self.taught else 1)
        divergence = output.divergence(
            output.of(self.guess), output.of(prediction), _GUESS_TEMPERATURE
        )
        return ops.mean(_as_mean(spare) * divergence)


class Selection(Pretraining):
    """With the main network fixed, weights and gates descend `L_sel = task + l_corr`."""

    def __init__(self, parts: Parts, batch: Batch, stage: Stage) -> None:
        self.drop_probability = parts.schedule.progress(_schedule.SELECTION)
        super().__init__(parts, batch, stage)
        trains_head = self.settings.selection_trains_head
        self.frozen = ("main",) if trains_head else ("main", "percolative", "head")
        self.kept = self._keep_gates()
        with self.parts.network.without_effects():
            self.main_features = parts.network.main(batch.main, training=False)

    def _is_undecided(self) -> Tensor:
        return ops.cast(self.drop_probability <= self.parts.judge.span(), "float32")

    def _trust(self) -> Tensor:
        return 1.0

    def penalties(self, prediction: Nest) -> dict[str, Tensor]:
        self.unit = self._unit(prediction)
        outputs = [target.output for target in self.batch.targets]
        factors = [output.divergence.difficulty(output.of(prediction)) for output in outputs]
        self.difficulty = statistics.fmean(factors, [output.weight for output in outputs])
        self.as_drawn = self._correlation(self.gates)
        return {"correlation_loss": ops.mean(self.as_drawn[1])}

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
        gate, judge, schedule = self.parts.gate, self.parts.judge, self.parts.schedule
        settings = self.settings
        labels = ops.cast(ops.minimum(schedule.labelled_rows, _MOST_ROWS_PRICED), "float32")
        rules = _selection.ROBUST_RULES if settings.robust_selection else _selection.RULES
        rule, weights = rules[str(settings.selection)], judge.row_weights(self.held)
        penalty, price = GatePenalty(settings.gate_cost), judge.price(rule.price)
        shown = None
        if settings.main_dropout:
            shown = self._keep((self.batch.rows,), _JUDGED_WITHOUT_MAIN)

        def selection_loss(gates: Tensor) -> Tensor:
            is_drawn = gates is self.gates
            features, correlation = self.as_drawn if is_drawn else self._correlation(gates)
            with self.parts.network.without_effects():
                features = features if shown is None else self._features(gates, shown)
                prediction = self.parts.network.from_features(features)
                loss = weights * self.batch.row_losses(prediction) + correlation
            return loss + weights * self._distillation(prediction) if self.taught else loss

        def objective(draws: list[Tensor]) -> list[Tensor]:
            losses = ops.stack([selection_loss(gates) for gates in draws])
            if settings.normalize_losses:
                # What is left plus what the model explains: the loss of knowing nothing.
                whole = ops.stop_gradient(ops.mean(ops.abs(losses))) + self.unit
                losses = ops.divide_no_nan(losses * self.difficulty, whole)
            return ops.unstack(losses + price * penalty(ops.stack(draws)) / labels)

        drawn = self.gates if settings.robust_selection else gate.sample(self.batch.rows)
        gradient = rule.gradient(objective, drawn, gate)
        # Without a label or answer in the batch, only the reasons to close a gate would be heard.
        gradient *= ops.max(self.known) * self._is_undecided()
        gradient = tf.distribute.get_replica_context().all_reduce("MEAN", gradient)
        # Over the whole phase, the gates gather about as much evidence as the labels hold.
        rate = rule.rate * labels / (judge.span() * schedule.steps(_schedule.SELECTION))
        theta, surplus = rule.step(gate.probabilities.value, judge.surplus.value, rate * gradient)
        gate.probabilities.assign(theta)
        judge.surplus.assign(surplus)


class _Transfer(Phase):
    """A phase that learns from the frozen copy's `f(x, g*z)` and its prediction."""

    def _ask_teacher(self) -> Lesson:
        aux = self._gated()
        with self.parts.teacher.standing_in(self.parts.network):
            features, prediction = self._ask(aux)
        return Lesson(ops.cast(features, "float32"), prediction, self._unit(prediction))

    def _feature_losses(self, features: Tensor, lesson: Lesson) -> Tensor:
        distance = self.feature_distance(lesson.features, ops.cast(features, "float32"))
        return lesson.unit * distance


class Percolation(_Transfer):
    """With the head fixed, the features stay as they were while the auxiliary input fades."""

    frozen = ("head",)

    def __init__(self, parts: Parts, batch: Batch, stage: Stage) -> None:
        super().__init__(parts, batch, stage)
        progress = parts.schedule.progress(_schedule.PERCOLATION)
        self.drop_probability = ops.minimum(progress / _RAMP, 1)
        selected = ops.cast(parts.gate.probabilities > 0.5, "float32")
        self.aux = self._gated(selected * self._keep_gates())
        self.lesson = self._ask_teacher()

    def losses(self, x: Nest) -> tuple[Nest, Tensor, dict[str, Tensor]]:
        features, prediction = self.parts.network(
            x, aux=self.aux, frozen=self.frozen, training=True
        )
        feature = ops.mean(self._feature_losses(features, self.lesson))
        distillation = ops.mean(self._distillation(prediction, self.lesson))
        terms = {
            "task_loss": self.batch.task_loss(self.parts.model, prediction),  # Only for the logs.
            "feature_loss": feature,
            "distillation_loss": distillation,
        }
        return prediction, feature + distillation + layer_losses(self.parts.model), terms


class FineTuning(_Transfer):
    """The main path learns the task, held near the teacher so that it keeps what it was taught."""

    frozen = ("branch",)
    drop_probability = 1.0

    def __init__(self, parts: Parts, batch: Batch, stage: Stage) -> None:
        super().__init__(parts, batch, stage)
        asks = self.settings.pretrains and (batch.aux is not None or stage.follows_itself)
        self.lesson = self._ask_teacher() if asks and self.settings.distillation_weight else None

    def losses(self, x: Nest) -> tuple[Nest, Tensor, dict[str, Tensor]]:
        features, prediction = self.parts.network(x, training=True)
        terms = {"task_loss": self.batch.task_loss(self.parts.model, prediction)}
        if self.taught or self.lesson is not None:
            terms["distillation_loss"] = ops.mean(self._distillation(prediction, self.lesson))
        if self.lesson is not None:
            distance = self._feature_losses(features, self.lesson)
            if self.taught:
                distance *= 1 - sum(t.answered for t in self.taught) / len(self.batch.targets)
            weight = _FEATURES_IN_FINE_TUNING * self.settings.distillation_weight
            terms["feature_loss"] = weight * ops.mean(distance)
        return prediction, sum(terms.values()), terms


def _as_mean(rows: Tensor) -> Tensor:
    """Return weights under which a mean over all rows is a mean over those marked with 1."""
    return ops.divide_no_nan(rows, ops.mean(rows))


PHASE_TYPES = (Pretraining, Selection, Percolation, FineTuning)
