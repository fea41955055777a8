"""export/run_tflite.py."""

import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops

from export import run_tflite
from export.run_tflite import Runner
from keras_fame.export import to_tflite

COLUMNS = [
    {"name": "Dose (mg)", "input": "Dose_mg", "kind": "number", "categories": []},
    {"name": "Ward", "input": "Ward", "kind": "category", "categories": ["3", "None", "é"]},
    {"name": "Smoker", "input": "Smoker", "kind": "boolean", "categories": []},
    {"name": "Seen", "input": "Seen", "kind": "date", "categories": []},
]
ROW = {"Dose (mg)": 1, "Ward": "3", "Smoker": True, "Seen": "2001-09-09"}


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """A table model that returns the numbers it is given, with -1 for missing."""
    x = keras.Input((4,))
    model = keras.Model(x, {"seen": ops.where(ops.isnan(x), -1.0, x)})
    path = tmp_path_factory.mktemp("echo") / "model.tflite"
    return to_tflite(model, path, metadata={"columns": COLUMNS, "missing": ["?"]}).path


def test_raw_rows_become_the_numbers_that_the_manifest_describes(echo):
    rows = [
        {" dose (MG)": "2.5", "Ward": " e\u0301 ", "Smoker": "FALSE", "Seen": 1e9, "other": 0},
        {"Dose_mg": "?", "Ward": 3.0, "Smoker": True, "Seen": "2001-09-09T03:46:40+02:00"},
        {"Dose (mg)": "NA", "Ward": "unseen", "Smoker": None, "Seen": ""},
        {"Dose (mg)": np.nan, "Ward": "None", "Smoker": 0, "Seen": "20010909"},
    ]
    expected = [[2.5, 2, 0, 1e9], [-1, 0, 1, 1e9], [-1, -1, -1, -1], [-1, 1, 0, 1e9 - 6400]]
    np.testing.assert_array_equal(Runner(echo).predict_rows(rows)["seen"], np.float32(expected))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROW | {"Dose (mg)": "1,5"}, r"Row 2: '1,5' in 'Dose \(mg\)' is not a number"),
        (ROW | {"Dose (mg)": "1,5"}, r"such as 1234\.5.*`keras-fame predict`.*decimal commas"),
        (ROW | {"Dose (mg)": "inf"}, "is not a number"),
        (ROW | {"Smoker": "often"}, "is not true or false"),
        (ROW | {"Seen": "01/02/2024"}, "is not an ISO date"),
        ({"Ward": "3"}, "there is no column 'Dose"),
    ],
)
def test_a_cell_that_cannot_be_read_is_named(echo, row, message):
    with pytest.raises(ValueError, match=message):
        Runner(echo).predict_rows([ROW, row])


def test_a_fixed_batch_takes_any_number_of_rows_and_labels_them(two_by_two, rows, tmp_path):
    path = tmp_path / "model.tflite"
    to_tflite(two_by_two, path, batch_size=8, class_names={"alarm": ["no", "yes"]})
    outputs = Runner(path).predict({"wide": rows, "narrow": -rows})
    size, alarm = two_by_two([rows, -rows])
    np.testing.assert_allclose(outputs["size"], size, atol=1e-5)
    np.testing.assert_array_equal(outputs["alarm_label"] == "yes", alarm[:, 0] > 0.5)
    with pytest.raises(ValueError, match=r"takes rows of shape \[6\]"):
        Runner(path).predict({"wide": rows, "narrow": rows[:, :2]})
    with pytest.raises(ValueError, match="same number of rows"):
        Runner(path).predict({"wide": rows, "narrow": rows[:2]})


def test_the_manifest_of_another_file_is_refused(echo, tmp_path):
    shutil.copy(f"{echo}.json", tmp_path)
    (tmp_path / echo.name).write_bytes(echo.read_bytes() + b"\0")
    with pytest.raises(ValueError, match="describes another file"):
        Runner(tmp_path / echo.name)


WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules.update(tensorflow=None, keras=None, keras_fame=None, pandas=None)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_script_reads_a_table_with_litert_and_numpy_alone(echo, tmp_path):
    table = tmp_path / "rows.csv"
    table.write_text('Seen;Smoker;Ward;Dose (mg)\r\n;true;é;"4"\r\n\r\n', "utf-8-sig")
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, run_tflite.__file__, echo, table]
    assert json.loads(subprocess.check_output([*command, "--sep", ";"])) == {"seen": [4, 2, 1, -1]}
