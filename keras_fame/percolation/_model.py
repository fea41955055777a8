"""The model that runs percolative learning inside one `fit`."""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_fame._types import Nest, Tensor
from keras_fame.layers import AuxGate
from keras_fame.percolation import _arrays, _callbacks, _checks, _columns, _data, _step
from keras_fame.percolation._batch import Batch, as_bundle, is_bundle, layer_losses, replicas
from keras_fame.percolation._judge import Judge
from keras_fame.percolation._network import Branch, Network
from keras_fame.percolation._one_class import warn_of_one_class
from keras_fame.percolation._outputs import Output, named_outputs
from keras_fame.percolation._phases import Parts, Stage
from keras_fame.percolation._schedule import (
    FINE_TUNING,
    PERCOLATION,
    PHASES,
    Schedule,
    divide_epochs,
)
from keras_fame.percolation._settings import Settings
from keras_fame.percolation._state import State
from keras_fame.percolation._teacher import Teacher

_NETWORKS = ("main_network", "head", "aux_network", "percolative_network")
_INPUTS = ("main", "aux")
_INITIAL_PROBABILITY = 0.35


@keras.saving.register_keras_serializable("keras_fame")
class PercolativeModel(keras.Model):
    """Trains with auxiliary input, and predicts from the main input alone.

    The model computes `head(percolative_network(main_network(x) + branch(z)))`. The first `fit`
    divides its epochs among four phases: pre-training on `x` and `z`, selection of the columns of
    `z`, percolation of what they taught into the main path, and fine-tuning on `x`. `evaluate`,
    `predict` and validation never use `z`, and `keras_fame.collapse` removes the branch. The
    networks are trained in place. It needs the TensorFlow backend.

    Without `z` there is no branch: the model pre-trains, and then fine-tunes against its frozen
    earlier self. With or without `z`, it can learn another model's answers.

    Args:
        main_network: A model or layer from the main input to one tensor of features.
        head: A model or layer from features to one output, or to a dict of outputs by name. A
            Functional model's list of outputs becomes such a dict, by the names of their layers.
        aux_network: Takes the standardized, gated auxiliary input. Its output is projected to the
            main features' width. The default is one FaMe layer.
        percolative_network: Takes the summed features. The default is one FaMe layer of their
            width; pass `keras.layers.Identity()` if `head` is already trained.
        selection: `"natural_gradient"`, `"simple_gradient"`, or `None` to keep every column.
        seed: An integer that makes gates, batches and the default networks repeatable.
        phase_fractions: Each phase's share of the first `fit`'s epochs, in any unit.
        gate_cost: A column is kept if it explains more than about `gate_cost / labelled rows` of
            the target, counting at most 1,000 rows, or twice that in a run that holds rows
            out. Lower it to keep more columns.
        correlation_weight: The weight of `CorrelationPenalty` during selection.
        distillation_weight: How strongly the predictions follow a teacher's: the answers passed
            in, or the model's own with all auxiliary input. 0 leaves only the paper's feature loss.
        adversarial_step: Each row's main input is moved uphill on the loss by this share of the
            distance to its nearest neighbour in the batch, and twice as far before percolation.
            0 saves a pass.
        main_dropout: The share of rows whose main features are hidden before percolation, so that
            the auxiliary input has to explain them. With 1 and `selection=None`, that input
            teaches alone in every row that has it.
        main_learning_rate_factor: Scales the updates of `main_network`, for a pretrained one.
        normalize_losses: Whether feature distances and the gates' loss are made independent of
            the features' and targets' scales. The paper uses them raw.
        selection_trains_head: Whether `percolative_network` and `head` go on learning during
            selection. The paper trains only the auxiliary network then.
        robust_selection: Whether selection guards against columns of noise: θ keeps all its
            evidence, and a long run judges gates on rows that it holds out. Without it, more
            columns stay, real or not.
        **kwargs: The arguments of every Keras model, such as `name`.

    Example:
        ```py
        model = PercolativeModel(FaMeDense(128, "silu", noise_stddev=0.5), keras.layers.Dense(1))
        model.compile("adam", "mse")
        model.fit({"main": x, "aux": z, "has_label": mask}, y, epochs=100)
        model.predict(x)
        ```
    """

    train_function: Any

    def __init__(
        self,
        main_network: keras.Layer,
        head: keras.Layer,
        aux_network: keras.Layer | None = None,
        percolative_network: keras.Layer | None = None,
        selection: str | None = "natural_gradient",
        seed: int | None = None,
        *,
        phase_fractions: Sequence[float] = (3, 2, 1, 6),
        gate_cost: float = 1.7,
        correlation_weight: float = 0.1,
        distillation_weight: float = 2.0,
        adversarial_step: float = 0.07,
        main_dropout: float = 0.3,
        main_learning_rate_factor: float = 1.0,
        normalize_losses: bool = True,
        selection_trains_head: bool = True,
        robust_selection: bool = True,
        **kwargs: Any,
    ) -> None:
        given = (main_network, head, aux_network, percolative_network)
        for index, (name, network) in enumerate(zip(_NETWORKS, given, strict=True)):
            if not isinstance(network, keras.Layer) and (index < 2 or network is not None):
                raise TypeError(f"`{name}` must be a Keras model or layer. Received: {network!r}")
        super().__init__(**kwargs)
        self.seed = seed
        self.autocast = False  # The networks choose their own precision.
        self._settings = Settings(
            selection,
            tuple(phase_fractions),
            gate_cost,
            correlation_weight,
            distillation_weight,
            adversarial_step,
            main_dropout,
            main_learning_rate_factor,
            normalize_losses,
            selection_trains_head,
            robust_selection,
        )
        # Saved files name their weights after these attributes.
        branch = Branch(aux_network, _offset(seed, 100), name="branch", dtype=self.dtype_policy)
        self._network = Network(main_network, branch, percolative_network, head, name="network")
        probability = 1.0 if selection is None else _INITIAL_PROBABILITY
        self._gate = AuxGate(probability, _offset(seed, 200), name="gate")
        self._judge = Judge(name="judge")
        self._teacher = Teacher(name="teacher")
        self._schedule = Schedule(name="schedule")
        self._logs = _step.TrainingLogs()
        self._output_losses: list[keras.Metric] = []
        self._state = State(default_percolative=percolative_network is None)

    @property
    def phase(self) -> str:
        """The phase of the next step: pretraining, selection, percolation or fine_tuning."""
        return PHASES[self._schedule.phase()]

    @property
    def percolated(self) -> bool:
        """Whether percolation has ended, so that the model needs no auxiliary input."""
        return self._schedule.phase() == FINE_TUNING

    @property
    def gate_names(self) -> list[str]:
        """The auxiliary frame's columns, dict's sorted keys, or array's positions as strings."""
        return list(self._state.columns or self._gate.names) if self._gate.built else []

    @property
    def gate_probabilities(self) -> np.ndarray:
        """The probability that each gate is open. Empty before the model has seen `"aux"`."""
        return self._gate.probabilities.numpy() if self._gate.built else np.zeros(0, "float32")

    @property
    def selected_aux(self) -> np.ndarray:
        """Whether each gate is open, which is final once selection has ended."""
        return self.gate_probabilities > 0.5

    def call(self, inputs: Nest, training: bool | None = None) -> Nest:
        return self._network(as_bundle(inputs)["main"], training=training)[1]

    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().compile(optimizer, loss, loss_weights, metrics, weighted_metrics, *args, **kwargs)
        self._state.outputs = ()
        self._state.compiled = {
            "loss": loss,
            "loss_weights": loss_weights,
            "metrics": metrics,
            "weighted_metrics": weighted_metrics,
        }

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Keras does not restore a class that has its own `compile`. A subclass's is unknown here.
        if type(self).compile is not PercolativeModel.compile:
            super().compile_from_config(config)
            return
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.built and self.optimizer is not None:
            self.optimizer.build(self.trainable_variables)

    def compute_loss(
        self,
        x: Nest = None,
        y: Nest = None,
        y_pred: Nest = None,
        sample_weight: Nest = None,
        training: bool = True,
    ) -> Tensor:
        if not self._output_losses:
            return super().compute_loss(x, y, y_pred, sample_weight, training)
        batch = Batch.unpack((x, y, sample_weight), self._outputs())
        return batch.task_loss(self, y_pred) / replicas()

    def _outputs(self) -> tuple[Output, ...]:
        state = self._state
        if not isinstance(state.output, dict):
            return (Output(None, self),)
        state.outputs = state.outputs or named_outputs(state.output, state.compiled)
        return state.outputs

    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
    ) -> keras.callbacks.History:
        """Run the phases. The arguments are those of `keras.Model.fit`.

        `x` is `{"main": ..., "aux": ..., "has_label": ..., "teacher": ...}`, of which only the
        first key is needed, or a dataset that yields such dicts with targets. `"teacher"` holds
        another model's answers, shaped like this one's output, with NaN where there is none. Under
        a cross-entropy loss they are probabilities, whatever `from_logits` is.

        With named outputs, `y` and `"teacher"` are dicts by those names, and `"has_label"` and
        `sample_weight` may be. Only `y` needs every name.

        From arrays, at least half of each batch is labelled, and `validation_split` takes the last
        labelled rows. A dataset is read once beforehand, to check it and to standardize `"aux"`.

        Another `fit` continues an unfinished schedule and then fine-tunes. Given `"aux"`, the model
        stays near its first teacher, so leave that out once the targets have changed. Callbacks
        that monitor a metric act only once fine-tuning begins.
        """
        options = {
            "batch_size": batch_size,
            "epochs": epochs,
            "verbose": verbose,
            "validation_split": validation_split,
            "validation_data": validation_data,
            "shuffle": shuffle,
            "class_weight": class_weight,
            "sample_weight": sample_weight,
            "initial_epoch": initial_epoch,
            "steps_per_epoch": steps_per_epoch,
            "validation_steps": validation_steps,
            "validation_batch_size": validation_batch_size,
            "validation_freq": validation_freq,
        }
        if not self.compiled:
            raise ValueError("Call `compile` before `fit`.")
        state, is_first, columns = self._state, not self._schedule.is_planned(), None
        if is_bundle(x) and "aux" in x:
            aux = _columns.arrange(
                x["aux"], None if is_first else state.columns, state.specs.get("aux")
            )
            x, columns = {**x, "aux": aux}, _columns.names_of(aux)
        seed = random.randrange(2**30) if self.seed is None else self.seed
        seed += int(self._schedule.epoch.numpy())
        data = _data.TrainingData(x, y, seed, self.steps_per_execution, options)
        self._prepare(data, epochs - initial_epoch)
        if is_first:
            state.columns = columns
        teaches_itself = data.has_unlabelled_rows and not self.percolated
        history = super().fit(callbacks=_callbacks.around(callbacks, self._parts()), **data.options)
        if teaches_itself and self.percolated and self._settings.distillation_weight:
            warn_of_one_class(self._network, self._outputs(), data.options["x"])
        return history

    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if self.distribute_strategy.num_replicas_in_sync > 1:
            x = _arrays.with_numeric_flags(x)
        if isinstance(sample_weight, Mapping) and isinstance(y, Mapping):  # Keras wants every name.
            sample_weight = {**{name: np.ones(len(y[name])) for name in y}, **sample_weight}
        return super().evaluate(x, y, batch_size, verbose, sample_weight, *args, **kwargs)

    def _prepare(self, data: _data.TrainingData, epochs: int) -> None:
        """Check the data, and only then build the model and, in a first `fit`, plan its phases."""
        schedule, specs = self._schedule, data.specs()
        main = self._state.specs.get("main", self._network.own_input())
        _checks.check_entries(self._parts(), main, specs, data)
        shares = self._settings.shares(has_aux="aux" in specs)
        lengths = None if schedule.is_planned() else divide_epochs(epochs, shares)
        if data.has_named_targets:  # Only a built head tells its names.
            with self.distribute_strategy.scope():
                self._build_from({"main": specs["main"]})
        measured = None
        if lengths is not None or data.is_in_memory or "teacher" in specs:
            measured = data.inspect(self._outputs())
            if not data.labelled_rows.total() and not self._settings.distillation_weight:
                raise ValueError(
                    "No row has a label, and `distillation_weight=0` ignores the teacher's "
                    "answers. Raise it, or label some rows."
                )
        with self.distribute_strategy.scope():
            self._build_from({"main": specs["main"]})
            _checks.check_outputs(self._parts(), self._outputs(), self._state.output, specs, data)
            self._build_from(specs)
            if not self.optimizer.built:
                self.optimizer.build(self.trainable_variables)
        self._state.unlabelled = data.unlabelled
        if lengths is None:
            return
        if measured is not None:
            self._gate.mean.assign(measured.mean)
            self._gate.inverse_stddev.assign(measured.inverse_stddev)
            if self._settings.selection and self._settings.robust_selection:
                self._judge.plan(sum(lengths[:PERCOLATION]) * data.steps, len(data.aux_patterns))
        schedule.lengths.assign(lengths)
        schedule.labelled_rows.assign(data.known_rows)
        schedule.steps_per_epoch.assign(data.steps)

    def make_train_function(self, force: bool = False) -> None:
        """Install the current stage's step. Each is traced once, with its weights fixed then."""
        state, schedule = self._state, self._schedule
        if force or self.train_function is None:
            state.train_functions = {}
        if not schedule.is_planned():
            raise ValueError("The phases have no schedule yet. Call `fit` first.")
        # No "aux" can be left out to dismiss this teacher, so it stays for the planned epochs only.
        follows_itself = self._teacher.built and not self._gate.built and not schedule.is_finished()
        state.stage = Stage(schedule.phase(), state.unlabelled, follows_itself)
        state.evaluating = False
        if state.stage not in state.train_functions:
            super().make_train_function(force=True)
            if state.stage.phase < PERCOLATION:
                self.train_function = self._network.with_quick_statistics(self.train_function)
            state.train_functions[state.stage] = self.train_function
        self.train_function = state.train_functions[state.stage]

    def make_test_function(self, force: bool = False) -> None:
        self._state.evaluating = True
        super().make_test_function(force)

    def train_step(self, data: Nest) -> dict[str, Tensor]:
        stage = self._state.stage
        batch = Batch.unpack(data, self._outputs(), stage.unlabelled)
        prediction, loss, logs = _step.take_step(self._parts(), stage, batch)
        self._logs.update_state(logs, batch)
        self._update_metrics(batch, prediction, loss, batch.rows)
        return super().get_metrics_result()

    def test_step(self, data: Nest) -> dict[str, Tensor]:
        x = keras.utils.unpack_x_y_sample_weight(data)[0]
        prediction = self(as_bundle(x)["main"], training=False)
        batch = Batch.unpack(data, self._outputs())
        # Named outputs have other rows in each batch, so their losses are added up at the end.
        loss = layer_losses(self) if self._output_losses else batch.task_loss(self, prediction)
        self._update_metrics(batch, prediction, loss, keras.ops.sum(batch.labelled))
        return self._evaluation()

    def _update_metrics(self, batch: Batch, prediction: Nest, loss: Tensor, rows: Tensor) -> None:
        tracker = next(metric for metric in self.metrics if metric.name == "loss")
        tracker.update_state(loss, sample_weight=rows)
        for mean, target in zip(self._output_losses, batch.targets, strict=False):
            mean.update_state(target.loss(batch.main, prediction), keras.ops.sum(target.labelled))
        batch.update_metrics(self, prediction)

    def _evaluation(self) -> dict[str, Any]:
        logs = {k: v for k, v in super().get_metrics_result().items() if k not in _step.LOG_KEYS}
        for mean, output in zip(self._output_losses, self._outputs(), strict=False):
            logs["loss"] += output.weight * logs[mean.name]
        return logs

    def get_metrics_result(self) -> dict[str, Any]:
        return self._evaluation() if self._state.evaluating else super().get_metrics_result()

    def serving_model(self) -> keras.Model:
        """Return the main path as a Functional model that shares this model's layers."""
        if not self.built:
            raise ValueError("The model is not built. Train it with `fit` first.")
        if not self.percolated and not self._gate.built:
            raise ValueError(
                "Pre-training has not ended, so the model is unfinished. Let `fit` finish its "
                "schedule first."
            )
        if not self.percolated:
            raise ValueError(
                f"Percolation has not ended (the phase is {self.phase}), so the model still "
                "depends on auxiliary input. Let `fit` finish its schedule first."
            )
        return self._network.main_path(self._state.specs["main"], self.name)

    def build(self, input_shape: Nest) -> None:
        shapes = {key: shape for key, shape in as_bundle(input_shape).items() if key in _INPUTS}
        self._build_from(
            keras.tree.map_shape_structure(lambda s: keras.KerasTensor((None, *s[1:])), shapes)
        )

    def _build_from(self, specs: dict[str, Nest]) -> None:
        known, network = self._state.specs, self._network
        if "main" not in known:
            main = network.declared_input(specs["main"])
            features, output = network.build_main_path(main, _offset(self.seed, 300))
            self._output_losses.extend(_step.output_losses(output))
            known["main"], self._state.features, self._state.output = main, features, output
            if self._settings.pretrains:
                self._teacher.make_room(network)
            self.built = True
        if "aux" not in specs:
            return
        if "aux" in known:
            _checks.check_same_aux(known["aux"], specs["aux"])
            return
        network.branch(self._state.features, aux=self._gate(specs["aux"]))
        self._judge.make_room(len(self._gate.names))
        self._teacher.make_room(network)
        known["aux"] = specs["aux"]
        if self.compiled and self.optimizer.built:
            self.compile_from_config(self.get_compile_config())  # It does not know the branch.

    def _parts(self) -> Parts:
        layers = (self._network, self._gate, self._judge, self._teacher, self._schedule)
        return Parts(self, *layers, self._settings)

    def get_build_config(self) -> dict[str, Any]:
        specs = self._state.specs
        return {
            "shapes": keras.tree.map_structure(lambda spec: spec.shape, specs),
            "dtypes": keras.tree.map_structure(lambda spec: spec.dtype, specs),
            "columns": self._state.columns,
        }

    def build_from_config(self, config: dict[str, Any]) -> None:
        config = keras.saving.deserialize_keras_object(config)
        self._state.columns = config.get("columns")
        if dtypes := config["dtypes"]:
            self._build_from(
                keras.tree.map_structure_up_to(dtypes, keras.KerasTensor, config["shapes"], dtypes)
            )
            if self.compiled and not self.optimizer.built:  # Keras Tuner loads weights next.
                self.optimizer.build(self.trainable_variables)

    def get_config(self) -> dict[str, Any]:
        network = self._network
        percolative = None if self._state.default_percolative else network.percolative
        given = (network.main, network.head, network.branch.aux_network, percolative)
        networks = dict(zip(_NETWORKS, given, strict=True))
        # Keras marks a layer that nested models share only from its second sighting on.
        keras.saving.serialize_keras_object(networks)
        return {
            **super().get_config(),
            **keras.saving.serialize_keras_object(networks),
            **dataclasses.asdict(self._settings),
            "seed": self.seed,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "PercolativeModel":
        config = {"robust_selection": False, **config}  # An earlier file goes on as it began.
        networks = {name: config[name] for name in _NETWORKS}
        return cls(**config | keras.saving.deserialize_keras_object(networks, custom_objects))


def _offset(seed: int | None, offset: int) -> int | None:
    return None if seed is None else seed + offset
