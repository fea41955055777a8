"""Folders that an earlier `train` wrote still open and predict the same.

Never regenerate a fixture. A new format gets a new `train_vN` folder, and the old ones stay. These
were trained on the `plant` table with layers of 8 units, and keep only the files that we read back.
"""

import io
import runpy
from pathlib import Path

import pandas as pd
import pytest

from _keras_fame_cli import main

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
