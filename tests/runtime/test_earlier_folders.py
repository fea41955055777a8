"""Folders that an earlier `train` wrote still open and predict the same.

Never regenerate a fixture. A new format gets a new `train_vN` folder, and the old ones stay. These
were trained on the `plant` table with layers of 8 units, and keep only the files that we read back.
"""

import io
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from _keras_fame_cli import main
from keras_fame_runtime import Predictor

ROOT = Path(__file__).parents[2]


@pytest.fixture(params=sorted(ROOT.glob("tests/fixtures/train_v*")), ids=lambda path: path.name)
def fixtures(request):
    return request.param


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_predict_repeats_the_recorded_predictions(fixtures, task, capfd):
    assert main(["predict", str(fixtures / task), str(fixtures / "rows.csv")]) == 0

    predicted = pd.read_csv(io.StringIO(capfd.readouterr().out))
    pd.testing.assert_frame_equal(predicted, pd.read_csv(fixtures / f"{task}.csv"), atol=1e-5)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_tflite_runner_repeats_them(fixtures, task, capsys):
    run = runpy.run_path(ROOT / "export/run_tflite.py")["main"]
    run([str(fixtures / task / "model.tflite"), str(fixtures / "rows.csv")])

    outputs = pd.read_json(io.StringIO(capsys.readouterr().out), lines=True)
    recorded = pd.read_csv(fixtures / f"{task}.csv")
    numbers = outputs["prediction" if task == "regression" else "probabilities"].explode()
    expected = recorded.select_dtypes("number").to_numpy().ravel()
    assert numbers.tolist() == pytest.approx(expected, rel=1e-5, abs=1e-5)
    if task == "classification":
        assert outputs["label"].tolist() == recorded["prediction"].tolist()


def test_the_tflite_runner_reads_times_and_codes_as_predict_does(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/train_v1/regression", tmp_path / "model")
    for path in (folder / "table.json", folder / "model.tflite.json"):
        text = path.read_text("utf-8").replace('"date"', '"time"').replace('"north"', '"2"')
        path.write_text(text, "utf-8")
    rows = pd.DataFrame({"day": ["18.00.00", "7:05", "23:59:30"], "site": ["2.0", "2", "Köln"]})
    rows = rows.assign(**{"Flow (m³/h)": 5000, "running": True})
    runner = runpy.run_path(ROOT / "export/run_tflite.py")["Runner"](folder / "model.tflite")

    expected = runner.predict([[5000, 2, 1, 64_800], [5000, 2, 1, 25_500], [5000, 0, 1, 86_370]])
    for outputs in (runner.predict_rows(rows.to_dict("records")), Predictor(folder).predict(rows)):
        assert np.ravel(outputs["prediction"]) == pytest.approx(expected["prediction"].ravel())


@pytest.mark.parametrize(
    "recorded",
    sorted(ROOT.glob("tests/fixtures/train_v*/*_checked.csv")),
    ids=lambda path: f"{path.parent.name}/{path.stem}",
)
def test_predict_repeats_the_recorded_bounds_and_flags(recorded, capfd):
    task = recorded.stem.removesuffix("_checked")
    flags = ["--checks", *["--interval=0.8"] * (task == "regression")]
    paths = [str(recorded.with_name(name)) for name in (task, "rows.csv")]
    assert main(["predict", *paths, *flags]) == 0

    predicted = pd.read_csv(io.StringIO(capfd.readouterr().out))
    pd.testing.assert_frame_equal(predicted, pd.read_csv(recorded), atol=1e-5)
