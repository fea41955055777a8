"""From any model to one of stock layers within a budget of weights."""

import collections
from collections.abc import Mapping
from typing import Any

import keras

from keras_fame._frames import without_frames
from keras_fame._graph.collapse import serving_path
from keras_fame._graph.walk import is_graph
from keras_fame.transforms._collapse import collapse
from keras_fame.transforms._shrink.budget import check_size, spare_weights
from keras_fame.transforms._shrink.measure import directions_of, joined, outputs_of
from keras_fame.transforms._shrink.ranks import choose_ranks
from keras_fame.transforms._shrink.report import ShrinkReport, movement
from keras_fame.transforms._shrink.sample import first_rows, read_batches
from keras_fame.transforms._shrink.split import Split, sides

_WIDENED = {"float16": "float32", "bfloat16": "float32"}
_ONLY_KERNELS = (
    "only the kernels of Dense and ungrouped Conv layers outside custom blocks are cut, to a rank "
    "of at least 1"
)
_NO_GRADIENT = (
    "no gradient from the outputs reaches {}. Shrink a model that ends in scores, before any "
    "argmax or rounding"
)


def shrink(model: keras.Model, size: float, *, sample: Any, verbose: bool = True) -> keras.Model:
    """Return a model of stock Keras layers that fits a budget of weights.

    The model is collapsed. Then `Dense`, `Conv1D`, `Conv2D` and `Conv3D` layers are cut to a low
    rank: each becomes a thin linear layer `NAME_factors`, followed by a layer with the old name and
    activation. The sample shows which directions in each layer move the outputs most, and the
    budget goes to those. Nothing is trained, and no labels are needed.

    The result is uncompiled and shares no weights with `model`. Its attribute `shrink_report` says
    how far the outputs moved; it is not saved with the model.

    Args:
        model: A built model: with FaMe layers, percolative or plain.
        size: Up to 1, a share of the weights of `collapse(model)`. Above 1, a number of weights.
        sample: Typical inputs as `predict` takes them, or a dataset of batches. Up to 5,000 rows
            are used, and fewer of large images. A fifth of them is held out for the report.
        verbose: Whether to print the report.

    Raises:
        ValueError: If the budget cannot be met. The message gives the smallest that can.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(500, 64))
        >>> hidden = keras_fame.layers.FaMeDense(64, "relu", factors=8, name="hidden")
        >>> model = keras.Sequential([keras.Input((64,)), hidden, keras.layers.Dense(1)])
        >>> keras_fame.shrink(model, 0.3, sample=x, verbose=False).shrink_report.ranks
        {'hidden': 8}
    """
    size, source = check_size(size), serving_path(model)
    parts, first = first_rows(sample)
    plain = collapse(source, inputs=None if is_graph(source) else without_frames(first))
    copying = Split({}, _WIDENED)
    probe, layers = copying.run(plain), copying.whole
    total = plain.count_params() + copying.constants
    spare_weights(size, total, layers, _ONLY_KERNELS)
    learning, held_out, rows = read_batches(parts, plain)

    directions = directions_of(probe, layers, learning)
    unreached = ", ".join(f"'{layer.name}'" for layer in layers if layer not in directions)
    spare = spare_weights(size, total, directions, _NO_GRADIENT.format(unreached))
    losses = [each.losses for each in directions.values()]
    chosen = choose_ranks(list(map(sides, directions)), losses, spare)
    ranks = {layer: rank for layer, rank in zip(directions, chosen, strict=True) if rank}
    small = Split({x: directions[x].factors(rank) for x, rank in ranks.items()}).run(plain)

    error, changed = movement(*(joined(outputs_of(each, held_out)) for each in (small, plain)))
    weights = small.count_params() + copying.constants
    report = ShrinkReport(weights, total, _by_name(ranks), error, changed, rows)
    small.shrink_report = report
    if verbose:
        print(report)
    return small


def _by_name(ranks: Mapping[keras.Layer, int]) -> dict[str, int]:
    seen: collections.Counter[str] = collections.Counter()
    named = {}
    for layer, rank in ranks.items():
        seen[layer.name] += 1
        named[layer.name + (f" ({seen[layer.name]})" if seen[layer.name] > 1 else "")] = rank
    return named
