"""`train` and `predict` from end to end, and the files between them."""

import io
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from _keras_fame_cli import main
from keras_fame.tabular import _report
from keras_fame_runtime.internal import Column, TableSpec

ROOT = Path(__file__).parents[2]
NEW_ROWS = [
    {"Flow (m³/h)": 5500.5, "site": "north", "running": 1, "day": 1_706_745_600},
    {"Flow (m³/h)": 4400, "site": " a, b ", "running": 0, "day": 1_710_000_000},
    {"Flow (m³/h)": -999, "site": "Köln", "running": None, "day": None},
    {"Flow (m³/h)": None, "site": "unseen", "running": 1, "day": 1_706_745_600},
    {"Flow (m³/h)": None, "site": None, "running": 1, "day": 1_706_745_600},
]
FLAGS = {"yield": ["--aux=lab", "--drop=grade"], "grade": ["--drop=lab,yield"]}


def run(*arguments):
    return main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def table(tmp_path_factory, plant):
    path = tmp_path_factory.mktemp("table") / "plant.csv"
    plant.to_csv(path, sep=";", decimal=",", index=False)
    return path


@pytest.fixture(scope="module")
def folders(table):
    for target, flags in FLAGS.items():
        out = table.parent / target
        options = ["--target", target, *flags, "--na=-999", "--steps=100", "--out", out]
        assert run("train", table, *options) == 0
    return {target: table.parent / target for target in FLAGS}


@pytest.fixture
def predict(capfd, tmp_path):
    def predict(folder, frame):
        frame.to_csv(tmp_path / "new.csv", index=False)
        capfd.readouterr()
        assert run("predict", folder, tmp_path / "new.csv") == 0
        return pd.read_csv(io.StringIO(capfd.readouterr().out))

    return predict


def test_predictions_follow_the_rows_in_the_targets_units_and_labels(folders, predict, plant):
    rows = plant.iloc[::-1, ::-1].rename(columns=str.upper).reset_index(drop=True)
    values, labels = predict(folders["yield"], rows), predict(folders["grade"], rows)

    assert values.columns.tolist() == ["prediction"]
    assert (values["prediction"] - rows["YIELD"]).abs().mean() < 0.3 * rows["YIELD"].std()
    assert labels.columns.tolist() == ["prediction", "probability_fail", "probability_pass"]
    assert (labels["prediction"] == rows["GRADE"]).mean() > 0.85


@pytest.mark.parametrize("target", FLAGS)
def test_predict_agrees_with_the_saved_model_and_the_tflite_runner(folders, predict, target):
    folder, rows = folders[target], pd.DataFrame(NEW_ROWS)
    predicted = predict(folder, rows)
    serve = tf.saved_model.load(str(folder / "saved_model/1")).signatures["serving_default"]
    served = serve(
        Flow_m3_h=tf.constant(rows["Flow (m³/h)"], "float32"),
        site=tf.constant(rows["site"].fillna("").tolist()),
        running=tf.constant(rows["running"], "float32"),
        day=tf.constant(rows["day"], "float32"),
    )
    runner = runpy.run_path(ROOT / "export/run_tflite.py")["Runner"](folder / "model.tflite")

    expected = predicted.select_dtypes("number")
    for outputs in (served, runner.predict_rows(NEW_ROWS)):
        values = outputs["prediction" if target == "yield" else "probabilities"]
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5)
        if target == "grade":
            assert np.array(outputs["label"], str).tolist() == predicted["prediction"].tolist()
    np.testing.assert_allclose(expected.iloc[3], expected.iloc[4], rtol=1e-6)


def test_the_keras_file_holds_nothing_from_this_package(folders):
    model = keras.saving.load_model(folders["yield"] / "model.keras")

    assert "keras_fame" not in model.to_json()
    assert "Lambda" not in model.to_json()
    assert model(np.array([[-999, 0, 1, 1.7e9]])) == model(np.array([[np.nan, 0, 1, 1.7e9]]))


def test_the_report_has_five_models_and_the_gates_by_name_in_every_phase(folders):
    report = json.loads((folders["yield"] / "report.json").read_text("utf-8"))
    [gate] = report["gates"]

    assert list(report["scores"]) == ["percolated", "no_aux", "shuffled_aux", "linear", "boosting"]
    assert report["rows"] == {"all": 120, "labelled": 95, "held_out": 30, "held_out_labelled": 24}
    assert gate["column"] == "lab"
    assert len(gate["probabilities"]) == len(report["history"]["phase"])
    assert {1, 2} <= set(report["history"]["phase"])
    assert report["verdict"][0] in (folders["yield"] / "report.html").read_text("utf-8")


@pytest.mark.usefixtures("fits")
def test_an_earlier_model_is_replaced_only_when_asked_and_only_by_a_whole_one(
    folders, tmp_path, monkeypatch, capfd, predict
):
    def contents():
        return {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    def full_disk(*_):
        raise OSError("No space left on device")

    out = shutil.copytree(folders["yield"], tmp_path / "out")
    # A Python keyword, and the names of two Keras operations on numbers that never vary.
    frame = pd.DataFrame(
        {"class": ["x", "y"] * 10, "stack": 1, "cast": 2, "y": ["=1+1", "-1"] * 10}
    )
    frame.to_csv(out / "mine.csv", index=False)
    command, before = ["train", out / "mine.csv", "--target=y", "--out", out], contents()

    assert run(*command) == 1
    assert "pass --overwrite" in capfd.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(_report, "write_report", full_disk)
        assert run(*command, "--overwrite") == 1
    assert "No space left" in capfd.readouterr().err
    assert contents() == before

    assert run(*command, "--overwrite") == 0
    assert contents().keys() >= {out / "mine.csv", out / "model.keras"}
    assert predict(out, frame)["prediction"].tolist() == ["'=1+1", "-1"] * 10


def test_a_faulty_table_gives_one_line_and_leaves_no_folder(table, tmp_path, capfd):
    assert run("train", table, "--target=yeild", "--out", tmp_path / "out") == 1

    message = "keras-fame: error: The table has no column 'yeild'. Did you mean 'yield'?\n"
    assert capfd.readouterr() == ("", f"Reading {table}\n{message}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("table.json", None, "has no table.json"),
        ("table.json", "{", "table.json is damaged"),
        ("table.json", '{"format_version": 99}', "newer format"),
        ("model.tflite", "cut off", "model.tflite is damaged"),
        ("new.csv", "site,day,running\nnorth,,\n", "no column 'Flow (m³/h)'"),
    ],
)
def test_predict_names_what_is_wrong(folders, table, tmp_path, capfd, name, content, message):
    out = shutil.copytree(folders["yield"], tmp_path / "out")
    shutil.copy(table, out / "new.csv")
    (out / name).unlink()
    if content is not None:
        (out / name).write_text(content)

    assert run("predict", out, out / "new.csv") == 1
    output, error = capfd.readouterr()
    assert (output, error.count("\n")) == ("", 1)
    assert message in error


def test_a_last_row_of_totals_is_left_out_unless_it_starts_with_a_known_category(
    folders, predict, plant, tmp_path
):
    rows = plant.loc[10:13, ["site", "Flow (m³/h)", "running", "day"]]
    rows.loc[13, "site"] = "Average"
    description = shutil.copytree(folders["yield"], tmp_path / "out") / "table.json"
    description.write_text(description.read_text().replace('"a, b"', '"Average"'))

    assert len(predict(folders["yield"], rows)) == 3
    assert len(predict(description.parent, rows)) == 4


def test_a_table_without_rows_gives_the_header_alone(folders, predict, plant):
    assert predict(folders["yield"], plant[:0]).to_dict() == {"prediction": {}}


@pytest.mark.parametrize(
    ("arguments", "status"), [("train --help", 0), ("predict --help", 0), ("train absent.csv", 2)]
)
def test_help_and_argument_errors_import_no_large_library(arguments, status):
    script = "import sys, _keras_fame_cli; sys.exit(_keras_fame_cli.main())"
    command = [sys.executable, "-X", "importtime", "-c", script, *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)

    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == status
    assert "argparse" in imported
    assert not imported & {"tensorflow", "keras", "numpy", "pandas"}


def test_any_column_names_become_distinct_names_that_a_signature_allows():
    names = ["AT", "at", "größe (m)", "温度", "2nd", "in", "self", "_x"]

    expected = ["AT", "at_2", "groe_m", "column_4", "column_2nd", "in_6", "self_7", "x"]
    assert list(TableSpec([Column(name, "number") for name in names]).inputs) == expected


def test_after_decimal_commas_a_lone_point_is_not_guessed(folders, tmp_path, capfd):
    (tmp_path / "new.csv").write_text("Flow (m³/h),site,running,day\n5.500,north,true,\n", "utf-8")
    assert run("predict", folders["yield"], tmp_path / "new.csv") == 1
    assert "Pass --decimal" in capfd.readouterr().err


def test_an_empty_row_between_others_gets_a_warning(folders, tmp_path, capfd):
    rows = "Flow (m³/h),site,running,day\n5500,north,true,\n,,,\n4400,north,true,\n"
    (tmp_path / "new.csv").write_text(rows, "utf-8")
    assert run("predict", folders["yield"], tmp_path / "new.csv") == 0
    assert "first row 3, get no line" in capfd.readouterr().err
