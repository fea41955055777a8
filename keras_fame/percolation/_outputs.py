"""The model's outputs, and what `compile` and the data say of each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras

from keras_fame._types import Nest, Tensor
from keras_fame._validation import check_number
from keras_fame.percolation._divergence import Divergence


@dataclass(frozen=True)
class Output:
    """One output.

    Attributes:
        name: Its key in predictions and targets, or `None` if the head returns one tensor.
        scorer: A model whose compiled loss is this output's alone.
        rank: The number of its prediction's axes.
        weight: Multiplies every loss term that concerns it.
    """

    name: str | None
    scorer: keras.Model
    rank: int
    weight: float = 1.0

    @cached_property
    def divergence(self) -> Divergence:
        return Divergence(getattr(self.scorer, "loss", None))

    def of(self, values: Nest) -> Any:
        """Return its entry of a dict, `None` if that has none, or the value that all share."""
        return values.get(self.name) if isinstance(values, Mapping) else values


def named_outputs(
    prediction: Mapping[str, Tensor], compiled: Mapping[str, Any]
) -> tuple[Output, ...]:
    """Divide the arguments of `compile` among the outputs."""
    names = sorted(prediction)
    for argument, value in compiled.items():
        if isinstance(value, Mapping):
            _check_keys(f"`{argument}`", value, names, needs_all=argument == "loss")
        elif keras.tree.is_nested(value) if argument == "loss" else value:
            raise ValueError(_not_by_name(f"`{argument}`", names, value))
    outputs, loss = [], compiled["loss"]
    for name in names:
        own = loss[name] if isinstance(loss, Mapping) else loss
        if own is None:
            raise ValueError(
                f"The output {name!r} has no loss. Pass one to `compile`, with the weight 0 in "
                "`loss_weights` if it should not count."
            )
        scorer = keras.Model(name="scorer")
        scorer.compile(None, own, jit_compile=False)
        weight = check_number("loss_weights", (compiled["loss_weights"] or {}).get(name, 1.0))
        outputs.append(Output(name, scorer, len(prediction[name].shape), float(weight)))
    if not any(output.weight for output in outputs):
        raise ValueError("Every entry of `loss_weights` is 0, so nothing would be learned.")
    return tuple(outputs)


def check_names(outputs: Collection[Output], x: Nest, y: Nest, sample_weight: Nest) -> None:
    """Refuse data that is not divided as the outputs are. `x` is the dict around the main input."""
    names = [output.name for output in outputs if output.name is not None]
    optional = {
        '"teacher"': x.get("teacher"),
        '"has_label"': x.get("has_label"),
        "`sample_weight`": sample_weight,
    }
    for what, value in {"`y`": y, **optional}.items():
        if not names and isinstance(value, Mapping):
            raise ValueError(
                f"The head has one output, so {what} must be one array. For several, let the head "
                f"return a dict. Received: a dict with the keys {list(value)}"
            )
        if isinstance(value, Mapping):
            _check_keys(what, value, names, needs_all=value is y)
        elif names and value is not None and what in ("`y`", '"teacher"'):
            raise ValueError(_not_by_name(what, names, value))


def _check_keys(
    what: str, given: Mapping[str, Any], names: Collection[str], needs_all: bool
) -> None:
    if set(given) - set(names) or (needs_all and set(names) - set(given)):
        raise ValueError(
            f"The keys of {what} must be {'all' if needs_all else 'among'} the names of the head's "
            f"outputs, {sorted(names)}. Received: {list(given)}"
        )


def _not_by_name(what: str, names: Collection[str], value: Any) -> str:
    return (
        f"The head has the outputs {sorted(names)}, so {what} must be a dict with those keys. "
        f"Received: {type(value).__name__}"
    )
