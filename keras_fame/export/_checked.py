"""A table's second model, which gives bounds and flags with each prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from keras_fame._graph import compare
from keras_fame._types import Tensor

CHECKED_SIGNATURE = "serving_checked"

_SEPARATOR = "; "
_PLAIN_OUTPUTS = ("prediction", "probabilities")


@dataclass(frozen=True)
class Checked:
    """That model, and rows to verify it on.

    Attributes:
        model: It has the plain model's input and output, and further outputs by name.
        columns: The names of the columns that its output `reasons` flags. One more flag follows.
        sample: Its inputs. None may lie so near a threshold that rounding decides its flag.
        raw_sample: The same rows as a SavedModel's preprocessing takes them.
        suffixes: For each target, what the names of its outputs end in. A lone one's is empty.
    """

    model: keras.Model
    columns: Sequence[str]
    sample: np.ndarray
    raw_sample: Mapping[str, np.ndarray]
    suffixes: Sequence[str]

    def require_twin(self, plain: keras.Model) -> None:
        """Refuse to ship bounds and flags beside the predictions of another model."""
        outputs = compare.predict(self.model, self.sample)
        names = sorted(name for name in outputs if name.startswith(_PLAIN_OUTPUTS))
        expected = [outputs[name] for name in names]
        if not compare.agree(compare.attempt(plain, self.sample), expected, plain):
            raise ValueError(
                "model.keras predicts something else than checked.keras, whose bounds and flags "
                "would not fit it. Train again, or give a model that you changed another name."
            )


def flagged_names(reasons: Tensor, columns: Sequence[str]) -> Tensor:
    """Each row's flagged columns as one text, so that a server's client needs no manifest."""
    flags = reasons > 0.5
    parts = tf.where(flags[:, :-1], [_SEPARATOR + name for name in columns], "")
    joined = tf.strings.reduce_join(parts, axis=1)
    names = tf.strings.regex_replace(joined, f"^{_SEPARATOR}", "", replace_global=False)
    return tf.where(flags[:, -1] & tf.equal(names, ""), "(combination)", names)
