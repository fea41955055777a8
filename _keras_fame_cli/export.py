"""Collapse a saved model and export it for TF Serving and LiteRT."""

import argparse
import json
import re
import shutil
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from _keras_fame_cli._calibration import read_calibration
from _keras_fame_cli._output import (
    add_output_arguments,
    check_output,
    latest_version,
    output_folder,
)
from _keras_fame_cli._tables import add_list

if TYPE_CHECKING:
    import keras

    from keras_fame.export import ExportResult

_FLAGS = {
    "calibration_data": "--calibration",
    "sample": "--calibration",
    "tolerance": "--tolerance",
    "batch_size": "--batch-size",
    "class_names": "--class-names",
    "encoded_images": "--encoded-images",
}
_LEFT_OUT_BY_ONLY = {
    "saved_model": ("quantization", "batch_size"),
    "tflite": ("encoded_images", "warmup"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL.keras", help="a model saved by Keras")
    add_output_arguments(parser)
    add("--only", choices=["saved_model", "tflite"], help="write one format instead of both")
    add("--calibration", type=Path, metavar="FILE", help="typical inputs: .npy, .npz or a table")
    add_list(parser, "--class-names", "A,B", "a name for each class, in the output's order")
    add = parser.add_argument_group("SavedModel").add_argument
    add("--encoded-images", action="store_true", help="add a signature that takes image files")
    add("--warmup", action="store_true", help="add warm-up requests for TF Serving")
    add = parser.add_argument_group("TFLite").add_argument
    add("--quantization", choices=["dynamic", "float16", "int8"], help="default: float32")
    add("--tolerance", type=float, default=0.05, help="mean error over spread (default: 0.05)")
    add("--batch-size", type=int, metavar="N", help="fix the batch size (default: free)")


def run(args: argparse.Namespace) -> None:
    if args.model.suffix != ".keras" or not zipfile.is_zipfile(args.model):
        raise ValueError(f"{args.model} is not a .keras file. Write one with `model.save`.")
    if (args.out / "model.keras").resolve() == args.model.resolve():
        raise ValueError(f"Exporting to {args.out} would replace the model. Choose another --out.")
    if args.quantization == "int8" and args.calibration is None:
        raise ValueError("int8 needs --calibration: a file of a few hundred typical inputs.")
    for option in _LEFT_OUT_BY_ONLY.get(args.only, ()):
        if getattr(args, option):
            flag = f"--{option.replace('_', '-')}"
            raise ValueError(f"{flag} does not apply with --only {args.only}. Leave one out.")
    check_output(args.out, args.overwrite)
    labels, table = _labels(args), _beside(args.model, "table.json")
    data = args.calibration and read_calibration(args.calibration, table and table.parent)

    from keras_fame import collapse, export

    results = {}
    with output_folder(args.out, args.overwrite) as folder:
        model = _load(args.model)
        try:
            if args.only != "tflite":
                extras = {"encoded_images": args.encoded_images, "warmup": args.warmup}
                results["saved_model"] = export.to_saved_model(
                    model, folder / "saved_model", sample=data, **extras, **labels
                )
            if args.only != "saved_model":
                extras = {"tolerance": args.tolerance, "batch_size": args.batch_size}
                results["model.tflite"] = export.to_tflite(
                    model, folder / "model.tflite", args.quantization, data, **extras, **labels
                )
            if not args.only:
                collapse(model).save(folder / "model.keras")
                if table:
                    shutil.copy(table, folder)
        except (ValueError, ImportError) as error:
            raise ValueError(_in_flags(str(error))) from error
    for name, result in results.items():
        name = latest_version(args.out) if name == "saved_model" else name
        print(f"{args.out / name}: {_summary(result)}")


def _load(path: Path) -> "keras.Model":
    import keras

    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except (ValueError, TypeError, KeyError, zipfile.BadZipFile) as error:
        unknown = re.findall(r"Could not locate \w+ '([^']+)'|(`Lambda`)", str(error))
        if not unknown:
            raise ValueError(
                f"{path} is damaged, or comes from another version of Keras."
            ) from error
        raise ValueError(
            f"{path} needs the Python code of {''.join(unknown[-1])}, and this command runs none. "
            "Load the model in Python and call `keras_fame.export` there."
        ) from error


def _beside(model: Path, name: str) -> Path | None:
    """Return a file that a command wrote together with this model, if there is one."""
    path = model.with_name(name)
    return path if model.name == "model.keras" and path.exists() else None


def _labels(args: argparse.Namespace) -> dict[str, Any]:
    """Carry over the class names and table columns of a model that a command wrote."""
    path = _beside(args.model, "model.tflite.json")
    earlier = json.loads(path.read_text("utf-8")) if path else {}
    return {
        "class_names": args.class_names or earlier.get("class_names") or None,
        "metadata": earlier.get("metadata"),
    }


def _in_flags(message: str) -> str:
    message = re.sub(r"`(\w+)`", lambda name: _FLAGS.get(name[1], name[0]), message)
    return message.replace("export a SavedModel", "pass --only saved_model").split("\n")[0]


def _summary(result: "ExportResult") -> str:
    checked = result.manifest["verified_on"]
    rows = f"{checked['rows']} {'made-up ' * checked['made_up']}rows"
    if result.quantization_error is None:
        return f"largest error {result.error:.1e} of the output's scale, on {rows}"
    return f"mean error {result.quantization_error:.2%} of the output's spread, on {rows}"
