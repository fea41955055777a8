"""Walking over inputs one batch at a time."""

import operator
from collections.abc import Iterator
from typing import Any

import keras

from keras_fame._frames import without_frames
from keras_fame._types import Nest
from keras_fame._validation import check_count


def input_batches(data: Any, batch_size: int) -> Iterator[Nest]:
    """Yield the inputs of `data`: arrays, or a dataset or generator of `x` or `(x, y)` batches."""
    check_count("batch_size", batch_size)
    data = without_frames(data)
    if not (keras.tree.is_nested(data) or hasattr(data, "shape")):
        for batch in data.as_numpy_iterator() if hasattr(data, "as_numpy_iterator") else data:
            yield without_frames(keras.utils.unpack_x_y_sample_weight(batch)[0])
        return
    shapes: list[tuple[int, ...]] = [
        getattr(array, "shape", ()) for array in keras.tree.flatten(data)
    ]
    if not all(len(shape) > 0 and shape[0] == shapes[0][0] for shape in shapes):
        raise ValueError(
            "Expected arrays with equal numbers of rows, or a dataset of batches. Convert lists "
            f"of numbers with `np.array`. Received shapes that begin with {shapes[:4]}."
        )
    for start in range(0, shapes[0][0] if shapes else 0, batch_size):
        yield keras.tree.map_structure(operator.itemgetter(slice(start, start + batch_size)), data)
