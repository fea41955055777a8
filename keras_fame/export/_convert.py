"""Running the TFLite converter, with builtin operators only."""

import contextlib
import logging
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
import tensorflow as tf

from keras_fame._graph.layers import describe
from keras_fame.export import _flatbuffer, _rows, _stages
from keras_fame.export._blame import layer_at, remedy_for
from keras_fame.export._portable import mild_masks
from keras_fame.export._rows import Rows
from keras_fame.export._serving import SIGNATURE, Named, Serving, write_archive
from keras_fame.export._staging import scratch_folder

_NEED_CHANNELS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def require_converter() -> None:
    """Refuse a TensorFlow without `tf.lite`, whose removal was announced with version 2.20."""
    if not hasattr(getattr(tf, "lite", None), "TFLiteConverter"):
        raise ValueError(
            f"TensorFlow {tf.__version__} has no TFLite converter. Install one that has: "
            'pip install "tensorflow<2.23"'
        )


def convert(
    serving: Serving,
    function: Callable[[Named], Named],
    specs: Mapping[str, tf.TensorSpec],
    quantization: str | None = None,
    calibration: list[Rows] | None = None,
    integer_ends: bool = False,
) -> bytes:
    """Convert the whole of `serving`, or one stage of it."""
    with scratch_folder() as folder, _without_false_alarms():
        # A stage is cut from a larger graph, to which gradients such as SiLU's still refer.
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        # The converter's route from concrete functions loses the values of Keras variables.
        write_archive(folder / "stage", {SIGNATURE: (function, specs)}, serving.parts, options)
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "stage"))
        if quantization:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        if quantization == "float16":
            converter.target_spec.supported_types = [tf.float16]
        if calibration:
            converter.representative_dataset = lambda: calibration
        if integer_ends:
            converter.inference_input_type = converter.inference_output_type = tf.int8
        try:
            content = converter.convert()
        except Exception as error:  # The converter's own error class is not public.
            raise ValueError(_explanation(str(error), serving)) from error
    return _flatbuffer.with_reversals_rescaled(content) if calibration else content


def quantize(
    serving: Serving, specs: dict[str, tf.TensorSpec], quantization: str, rows: Rows | None
) -> bytes:
    """Convert with the weight layers quantized, and what precedes and follows them in float."""
    with mild_masks(serving.parts if quantization == "int8" else ()):
        stages, outputs = _stages.split(serving, specs)
    body = next((position for position, stage in enumerate(stages) if stage.is_body), None)
    if body is None:
        raise ValueError(f"{describe(serving.trained)} has no weight layer to quantize.")
    calibration = _calibration(rows, specs, stages[:body], stages[body].specs) if rows else None
    contents = [
        convert(serving, stage, stage.specs, *(quantization, calibration) if stage.is_body else ())
        for stage in stages
    ]
    return _flatbuffer.join(contents, body, outputs)


def quantize_whole(serving: Serving, specs: dict[str, tf.TensorSpec], rows: Rows) -> bytes:
    """Convert to int8 from the inputs to the outputs."""
    with mild_masks(serving.parts):
        calibration = _calibration(rows, specs, [], specs)
        return convert(serving, serving, specs, "int8", calibration, integer_ends=True)


def _calibration(
    rows: Rows, specs: dict[str, tf.TensorSpec], before: list[_stages.Stage], names: Collection[str]
) -> list[Rows]:
    """Return batches of the tensors with these names, once the stages `before` have run."""
    if all((array == array[0]).all() for array in rows.values()):
        raise ValueError(
            "`calibration_data` has only one distinct row, which shows no range of values. "
            "Pass a few hundred typical inputs."
        )
    batches = []
    size = next(iter(specs.values())).shape[0] or _rows.batch_rows(rows)
    for batch in _rows.full_batches(rows, size):
        for stage in before:
            batch |= {name: value.numpy() for name, value in stage(batch).items()}
        batches.append({name: batch[name] for name in names})
        if not all(np.isfinite(array).all() for array in batches[-1].values()):
            raise ValueError(
                "`calibration_data` brings NaN or infinite values to the first int8 operator. "
                "Leave out the rows with missing values."
            )
    return batches


@contextlib.contextmanager
def _without_false_alarms() -> Iterator[None]:
    """Hide the converter's warnings about its own internals."""

    def is_relevant(record: logging.LogRecord) -> bool:
        return "unsaved custom gradients" not in record.getMessage()

    logger = logging.getLogger("absl")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Statistics for quantized|\s*Warning: tf\.lite\.Interp")
        logger.addFilter(is_relevant)
        try:
            yield
        finally:
            logger.removeFilter(is_relevant)


def _explanation(message: str, serving: Serving) -> str:
    """Name the layer that the converter's first complaint comes from."""
    scope = re.search(r'"([^"@]*/[^"@]*)@', message)
    culprit = layer_at(scope[1] if scope else "", serving)
    operator = re.search(r"'tf\.(\w+)' op", message)
    if not operator:
        cause = re.sub(r"<unknown>.*?loc\(.*?\): ", "", message).strip().partition("\n")[0]
        return (
            f"{describe(culprit)} cannot be converted to TFLite. Replace it, or export a "
            f"SavedModel. The failure was: {cause[:300]}"
        )
    if operator[1] in _NEED_CHANNELS and re.search(r"tf\.\w+\(tensor<(\?x)+\w+>", message):
        return (
            f"A layer before {describe(culprit)} hides the number of channels, which TFLite must "
            "know. Give the model's input a fixed size, or export a SavedModel."
        )
    return (
        f"{describe(culprit)} uses the operator {operator[1]}, which TFLite cannot run as a "
        f"builtin. {remedy_for(operator[1])}, or export a SavedModel."
    )
