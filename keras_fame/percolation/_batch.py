"""One batch as the training step sees it, and the compiled loss on its labelled rows."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, reduce

import keras
import tensorflow as tf
from keras import ops

from keras_fame._types import Nest, Tensor
from keras_fame.percolation._outputs import Output, check_names

KEYS = ("main", "aux", "has_label", "teacher")


def is_bundle(x: Nest) -> bool:
    """Return whether `x` is the dict around the main input, and not that input itself."""
    return isinstance(x, dict) and "main" in x and set(x) <= set(KEYS)


def as_bundle(x: Nest) -> dict[str, Nest]:
    return x if is_bundle(x) else {"main": x}


def replicas() -> int:
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


@dataclass(frozen=True)
class Batch:
    """Rows with and without labels.

    Attributes:
        main: The main input.
        aux: The raw auxiliary input, or `None`.
        targets: What the rows say of each output.
    """

    main: Nest
    aux: Nest
    targets: tuple["Target", ...]

    @classmethod
    def unpack(
        cls, data: Nest, outputs: Collection[Output], unlabelled: Collection[str | None] = ()
    ) -> "Batch":
        """`unlabelled` names the outputs for which no row of this `fit` has a label."""
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        x, targets = as_bundle(x), []
        check_names(outputs, x, y, sample_weight)
        for output in outputs:
            own, weight = ops.convert_to_tensor(output.of(y)), output.of(sample_weight)
            has_label, answers = output.of(x.get("has_label")), output.of(x.get("teacher"))
            if has_label is not None:
                has_label = ops.reshape(ops.cast(has_label, "bool"), (-1,))
                own = tf.where(per_row(has_label, own), own, tf.ones_like(own))
            if answers is not None:
                answers = ops.cast(answers, "float32")
            expects_labels = output.name not in unlabelled
            targets.append(Target(output, own, weight, has_label, answers, expects_labels))
        return cls(x["main"], x.get("aux"), tuple(targets))

    @property
    def rows(self) -> Tensor:
        return self.targets[0].rows

    @cached_property
    def labelled(self) -> Tensor:
        """1.0 for each row with any label and 0.0 for the others."""
        return reduce(ops.maximum, (target.labelled for target in self.targets))

    def task_loss(self, model: keras.Model, prediction: Nest) -> Tensor:
        """Return the compiled loss and the layers' own, as on a single replica."""
        loss = total(self.targets, lambda target: target.loss(self.main, prediction))
        first = self.targets[0]
        has_layer_losses = first.output.scorer is model and first.expects_labels
        return loss if has_layer_losses else loss + layer_losses(model)

    def row_losses(self, prediction: Nest) -> Tensor:
        """Return each row's part of the compiled loss, on the scale of their mean."""
        return total(self.targets, lambda target: target.row_losses(self.main, prediction))

    def update_metrics(self, model: keras.Model, prediction: Nest) -> None:
        """Update the compiled metrics, each from the rows that have its output's label."""
        values = {target.output.name: target.scored(prediction) for target in self.targets}
        if None in values:
            model.compute_metrics(self.main, *values[None])
            return
        y, predicted, weights = ({name: v[i] for name, v in values.items()} for i in range(3))
        for name, weight in weights.items():
            weights[name] = tf.ones(tf.shape(y[name])[:1]) if weight is None else weight
        model.compute_metrics(self.main, y, predicted, weights)


def total(targets: Iterable["Target"], term: Callable[["Target"], Tensor]) -> Tensor:
    """Return the sum of a term over outputs, by their `loss_weights`."""
    terms = [term(t) if t.output.weight == 1 else t.output.weight * term(t) for t in targets]
    return reduce(ops.add, terms)


@dataclass(frozen=True, eq=False)
class Target:
    """What a batch says of one output. Its methods take the prediction for all outputs.

    Attributes:
        output: Which one.
        y: The targets, with a harmless value in the rows that have no label.
        sample_weight: The user's weights, or `None`.
        has_label: One boolean for each row, or `None` if all have a label.
        answers: Another model's answers, with NaN where it gave none, or `None`.
        expects_labels: False if no row of this `fit` has a label.
    """

    output: Output
    y: Tensor
    sample_weight: Tensor
    has_label: Tensor
    answers: Tensor
    expects_labels: bool

    @cached_property
    def rows(self) -> Tensor:
        return ops.shape(self.y)[0]

    @cached_property
    def labelled(self) -> Tensor:
        """1.0 for each row with a label and 0.0 for the others."""
        if self.has_label is None:
            return ops.ones((self.rows,), "float32")
        return ops.cast(self.has_label, "float32")

    @cached_property
    def answered(self) -> Tensor:
        """1.0 for each row with any answer and 0.0 for the others."""
        axes = list(range(1, len(self.answers.shape)))
        return tf.cast(tf.reduce_any(tf.math.is_finite(self.answers), axes), "float32")

    @cached_property
    def answer_weight(self) -> Tensor:
        """Return the user's weights in the rows with an answer and 1 in the others, or `None`."""
        if self.sample_weight is None:
            return None
        weight = ops.cast(self.sample_weight, "float32")
        return tf.where(per_row(self.answered > 0, weight), weight, 1.0)

    @cached_property
    def loss_weight(self) -> Tensor:
        """Return weights under which a mean over all rows is a mean over the labelled ones."""
        share = ops.divide_no_nan(self.labelled, ops.mean(self.labelled))
        if self.sample_weight is None:
            return share
        weight = ops.cast(self.sample_weight, "float32")
        return ops.where(per_row(share > 0, weight), weight * per_row(share, weight), 0)

    def loss(self, main: Nest, prediction: Nest) -> Tensor:
        """Return the scorer's loss on the labelled rows, as on a single replica."""
        if not self.expects_labels:
            return tf.zeros(())
        weight = self.sample_weight if self.has_label is None else self.loss_weight
        return self._loss(main, prediction, weight)

    def row_losses(self, main: Nest, prediction: Nest) -> Tensor:
        if not self.expects_labels:
            return ops.zeros((self.rows,), "float32")
        # Keras hands out only the reduced loss, but a row's part is the slope along its weight.
        weight, scale = self.loss_weight, ops.ones((self.rows,), "float32")
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(scale)
            loss = self._loss(main, prediction, weight * per_row(scale, weight))
        return tape.gradient(loss, scale) * ops.cast(self.rows, "float32")

    @cached_property
    def _stand_ins(self) -> tuple[Tensor, Tensor]:
        """Return the labelled row that stands in for each row, and its target.

        Keras counts padding, and losses such as Dice pool the rows, before weights apply. So the
        unlabelled rows become copies of the labelled ones, taken in turn.
        """
        labels = tf.cast(self.has_label, "int32")
        turn = tf.cumsum(1 - labels) % tf.maximum(tf.reduce_sum(labels), 1)
        copied = tf.gather(tf.math.top_k(self.labelled, self.rows).indices, turn)
        source = tf.where(self.has_label, tf.range(self.rows), copied)
        return source, tf.gather(self.y, source)

    def _loss(self, main: Nest, prediction: Nest, weight: Tensor) -> Tensor:
        y, prediction, model = self.y, self.output.of(prediction), self.output.scorer
        if self.has_label is not None:
            source, y = self._stand_ins
            prediction = _TakeRows()([prediction, source])
        if weight is not None and len(weight.shape) == 1:
            # Keras does not spread a row's weight over that row's steps or pixels.
            reduced_axes = len(keras.tree.flatten(getattr(model.loss, "axis", -1)))
            weight = ops.reshape(weight, (-1, *[1] * (len(prediction.shape) - reduced_axes - 1)))
        loss = model.compute_loss(main, y, prediction, weight)
        return tf.cast(loss, "float32") * replicas()

    def scored(self, prediction: Nest) -> tuple[Tensor, ...]:
        """Return the labelled rows' targets, predictions and weights."""
        values = (self.y, self.output.of(prediction), self.sample_weight)
        if self.has_label is None:
            return values
        # Weights would not do: Keras passes them to `weighted_metrics` only.
        keep = tf.where(self.has_label)[:, 0]
        return tuple(v if v is None else _TakeRows()([v, keep]) for v in values)


def layer_losses(model: keras.Model) -> Tensor:
    """Return the sum of the regularizers' and layers' own losses."""
    return sum((ops.sum(ops.cast(loss, "float32")) for loss in model.losses), tf.zeros(()))


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """Return one value for each row in a shape that broadcasts against `like`."""
    if len(values.shape) == len(like.shape) == 1:
        return values
    return tf.reshape(values, (-1, *[1] * (len(like.shape) - 1)))


class _TakeRows(keras.layers.Layer):
    """`tf.gather` as a layer, so that a padding mask follows the rows."""

    def __init__(self) -> None:
        super().__init__(autocast=False, name="take_rows")

    def call(self, inputs: list[Tensor]) -> Tensor:
        return tf.gather(*inputs)

    def compute_mask(self, inputs: list[Tensor], mask: list[Tensor]) -> Tensor:
        return None if mask[0] is None else tf.gather(mask[0], inputs[1])
