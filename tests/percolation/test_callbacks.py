import csv
import itertools
import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import callbacks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.percolation.helpers import Watch, fit, make, values

# The phase only rises, so as a score it is best in the first epoch that a callback sees.
WORSENING = {"monitor": "phase", "mode": "min"}


def test_early_stopping_waits_for_percolation_and_restores_a_percolated_model():
    model = make(phase_fractions=(2, 2, 1, 5))
    watch = Watch(lambda: values(model.weights))
    stop = callbacks.EarlyStopping(**WORSENING, patience=1, restore_best_weights=True)
    assert fit(model, epochs=10, callbacks=[stop, watch])["phase"] == [0, 0, 1, 1, 2, 3]
    assert model.percolated
    np.testing.assert_array_equal(values(model.weights), watch.seen[5])


def test_the_best_checkpoint_is_percolated_and_plain_checkpoints_cover_every_epoch(tmp_path):
    best = callbacks.ModelCheckpoint(tmp_path / "best.keras", **WORSENING, save_best_only=True)
    every = callbacks.ModelCheckpoint(tmp_path / "{epoch}.keras")
    fit(make(), callbacks=[best, every])
    assert keras.saving.load_model(tmp_path / "best.keras").percolated
    phases = [keras.saving.load_model(tmp_path / f"{epoch}.keras").phase for epoch in (1, 2, 3)]
    assert phases == ["selection", "percolation", "fine_tuning"]


def test_plateau_waits_and_loggers_get_every_key_in_every_epoch(tmp_path):
    given = [
        callbacks.ReduceLROnPlateau(**WORSENING, patience=1, factor=0.5),
        callbacks.CSVLogger(tmp_path / "log.csv"),
        callbacks.TensorBoard(str(tmp_path)),
    ]
    fit(make(phase_fractions=(1, 1, 1, 2)), epochs=5, callbacks=given)
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [float(row["phase"]) for row in rows] == [0, 1, 2, 3, 3]
    assert [float(row["learning_rate"]) for row in rows] == pytest.approx([0.01] * 4 + [0.005])
    assert len(EventAccumulator(str(tmp_path / "train")).Reload().Tensors("epoch_open_gates")) == 5


KILLED_RUN = """
import json, os, signal, sys
import keras
from tests.percolation.helpers import fit, make, values

folder, last_epoch = sys.argv[1], int(sys.argv[2])
model = make(phase_fractions=(2, 2, 2, 2))

def begin(epoch, logs):
    state = values(model.weights + model.optimizer.variables).tolist()
    print(json.dumps([epoch, model.phase, state]), flush=True)
    die.now = epoch == last_epoch

def die(batch, logs):
    if die.now:
        os.kill(os.getpid(), signal.SIGKILL)

spy = keras.callbacks.LambdaCallback(on_epoch_begin=begin, on_train_batch_end=die)
fit(model, epochs=8, callbacks=[keras.callbacks.BackupAndRestore(folder), spy])
last_epoch = -1
fit(model, epochs=1, callbacks=[spy])
"""


def test_a_process_killed_in_each_phase_resumes_there_with_all_its_state(tmp_path, request):
    runs = []
    for last_epoch in (1, 3, 5, 7, -1):
        command = [sys.executable, "-c", KILLED_RUN, tmp_path / "backup", str(last_epoch)]
        result = subprocess.run(
            command, capture_output=True, text=True, cwd=request.config.rootpath
        )
        assert result.returncode == (0 if last_epoch < 0 else -9), result.stderr
        runs.append([json.loads(line) for line in result.stdout.splitlines()])
    for killed, resumed in itertools.pairwise(runs):
        assert resumed[0] == killed[-1]
    assert [run[0][1] for run in runs[1:]] == [
        "pretraining",
        "selection",
        "percolation",
        "fine_tuning",
    ]
    assert [epoch for epoch, _, _ in runs[-1]] == [7, 0]


def test_a_training_loss_is_judged_from_fine_tuning_on():
    stopper = keras.callbacks.EarlyStopping("loss", patience=9, restore_best_weights=True)
    history = fit(make(), callbacks=[stopper])
    assert (stopper.best_epoch, stopper.best) == (3, history["loss"][3])
