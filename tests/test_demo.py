import re
import subprocess
import sys

import pytest

from _keras_fame_cli import main

WITHOUT_THE_PACKAGE = """
import sys
sys.modules["keras_fame"] = None
import keras, numpy as np, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from sklearn.datasets import load_digits

x = load_digits().data[:200, :32].astype("float32")
expected = keras.saving.load_model("model.keras")(x)
(served,) = tf.saved_model.load("saved_model/1").signatures["serving_default"](top_half=x).values()
(lite,) = Interpreter("model.tflite").get_signature_runner()(top_half=x).values()
np.testing.assert_allclose(served, expected, atol=1e-4)
np.testing.assert_allclose(lite, expected, atol=1e-4)
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "out"
    code = "import sys, _keras_fame_cli; sys.exit(_keras_fame_cli.main())"
    command = [sys.executable, "-c", code, "demo", "--out", folder]
    return folder, subprocess.run(command, capture_output=True, text=True, check=True)


def test_percolation_beats_the_plain_network_and_prefers_real_columns(demo):
    ours, plain = map(float, re.findall(r"([\d.]+)%", demo[1].stdout))
    real, noise = map(int, re.search(r"(\d+) of 32 real .* (\d+) of 20", demo[1].stdout).groups())
    assert ours < plain
    assert real / 32 > noise / 20


def test_progress_names_each_phase_and_nothing_else_reaches_the_screen(demo):
    starts = [line.split()[0] for line in demo[1].stderr.splitlines()]
    phases = ["pretraining", "selection", "percolation", "fine-tuning"]
    assert starts == [*phases, "Training", "Exporting"]


def test_the_three_files_agree_in_a_process_without_the_package(demo):
    command = [sys.executable, "-c", WITHOUT_THE_PACKAGE]
    run = subprocess.run(command, cwd=demo[0], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_an_existing_folder_is_refused_before_training(tmp_path, capfd):
    (tmp_path / "notes.txt").write_text("mine")
    assert main(["demo", "--out", str(tmp_path)]) == 1
    assert "already exists" in capfd.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
