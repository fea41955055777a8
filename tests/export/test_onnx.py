import json
import os
import sys

import keras
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers, ops

from _keras_fame_cli import main
from export.run_tflite import Runner
from keras_fame.export import to_onnx, to_tflite


def run(path, **inputs):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def test_inputs_and_outputs_keep_their_names_and_share_a_free_batch(two_by_two, rows, tmp_path):
    result = to_onnx(two_by_two, tmp_path / "m.onnx", class_names={"alarm": ["no", "yes"]})
    outputs, (size, alarm) = run(result.path, wide=rows, narrow=-rows), two_by_two([rows, -rows])
    np.testing.assert_allclose(outputs["size"], size, atol=1e-5)
    np.testing.assert_allclose(outputs["alarm"], alarm, atol=1e-5)

    onnx.checker.check_model(result.path, full_check=True)
    session = onnxruntime.InferenceSession(result.path)
    assert {x.shape[0] for x in (*session.get_inputs(), *session.get_outputs())} == {"batch"}
    manifest = json.loads((tmp_path / "m.onnx.json").read_text())
    assert manifest == result.manifest
    assert manifest["class_names"] == {"alarm": ["no", "yes"]}
    signature = manifest["signatures"]["serving_default"]
    assert signature["inputs"]["wide"] == {"index": 0, "dtype": "float32", "shape": [None, 6]}
    assert [x.name for x in session.get_outputs()] == ["size", "alarm"]
    assert [signature["outputs"][name]["index"] for name in ("size", "alarm")] == [0, 1]


def test_telemetry_is_off_before_the_runtime_is_imported(classifier, tmp_path, monkeypatch):
    class Watcher:
        def find_spec(self, name, *_):
            if name == "onnxruntime":
                raise ImportError(f"disabled={os.environ.get('ORT_DISABLE_TELEMETRY')}")

    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.delitem(sys.modules, "onnxruntime")
    monkeypatch.setattr(sys, "meta_path", [Watcher(), *sys.meta_path])
    with pytest.raises(ImportError, match="disabled=1"):
        to_onnx(classifier, tmp_path / "m.onnx")


@pytest.mark.parametrize("write", [to_onnx, to_tflite])
def test_inputs_that_float32_cannot_carry_are_refused_for_their_precision(write, tmp_path):
    centred = layers.Rescaling(1.0, -(2.0**30), dtype="float64")  # Both are exact in float32.
    model = keras.Sequential([keras.Input((1,), dtype="float64"), centred])
    with pytest.raises(ValueError, match="computes in float64, and this format in float32"):
        write(model, tmp_path / "m", sample=2.0**30 + np.arange(300.0)[:, None])


@pytest.mark.parametrize("make", [list, tf.ragged.constant, lambda x: np.array(x, object)])
def test_sequences_of_unequal_length_are_refused_as_such(make, tmp_path):
    model = keras.Sequential([keras.Input((None,), dtype="int32"), layers.Embedding(5, 2)])
    with pytest.raises(ValueError, match=r"`sample` differ in length.* Pad them"):
        to_onnx(model, tmp_path / "m.onnx", sample=make([[1, 2], [3]]))


FORMULAS = {
    "mod": lambda x: ops.mod(x, 31_557_600.0),
    "negative_mod": lambda x: ops.mod(x, -7.0),
    "compressed": lambda x: ops.sign(x) * ops.log1p(ops.abs(x)),
    "expanded": lambda x: ops.expm1(ops.clip(x, -5, 5)),
    "coded": lambda x: ops.where(ops.equal(x, -200.0), np.nan, x),
    "filled": lambda x: ops.where(ops.isfinite(ops.sqrt(x)), ops.sqrt(x), 0.0),
    "flag": lambda x: ops.any(ops.where(x > 0, x > 5, x < -5), axis=1),
    "largest": lambda x: ops.argmax(ops.reshape(x, (-1, 2)), axis=1),
}


def test_the_arithmetic_of_table_models_holds_beyond_the_verified_rows(tmp_path):
    entry = keras.Input((2,), name="x")
    model = keras.Model(entry, {name: formula(entry) for name, formula in FORMULAS.items()})
    x = np.float32([[1_700_000_123, -1e9], [1e-7, -3e-5], [-200, 0.009], [0, 0.011], [14, -3]])
    actual = run(to_onnx(model, tmp_path / "m.onnx").path, x=x)
    for name, expected in model(x).items():
        np.testing.assert_allclose(
            actual[name], expected, rtol=2e-5 * ("mod" not in name), err_msg=name
        )


def test_convolutions_of_every_kind_convert(convolutions, tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 4, 5, 5)).astype("float32")
    result = to_onnx(convolutions, tmp_path / "m.onnx", sample=x)
    np.testing.assert_allclose(run(result.path, inputs=x)["outputs"], convolutions(x), atol=1e-5)


@pytest.mark.slow
def test_train_adds_a_file_that_agrees_with_the_tflite_file(tmp_path):
    size = np.arange(40.0)
    table = pd.DataFrame({"size": np.where(size % 5, size, -200), "kind": ["a", "b"] * 20})
    table.assign(day=pd.date_range("2024", periods=40, freq="29h"), y=size).to_csv(
        tmp_path / "t.csv", index=False
    )
    options = ["--target=y", "--na=-200", "--steps=2", "--onnx", f"--out={tmp_path}/out"]
    assert main(["train", f"{tmp_path}/t.csv", *options]) == 0

    x = np.float32([[3, 0, 1.705e9], [-200, 1, 1.706e9], [np.nan] * 3])
    expected = Runner(tmp_path / "out/model.tflite").predict(x)
    for name, actual in run(tmp_path / "out/model.onnx", features=x).items():
        np.testing.assert_allclose(actual, expected[name], rtol=1e-4)


def test_an_operator_with_no_onnx_form_is_refused_by_the_name_of_its_layer(tmp_path):
    model = keras.Sequential([keras.Input((3,)), layers.Lambda(tf.math.digamma, name="step")])
    with pytest.raises(ValueError, match=r"'step' \(Lambda\) uses the operator Digamma"):
        to_onnx(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())
