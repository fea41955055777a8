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

from tests.percolation.helpers import Watch, fit, make, table, values

# The phase only rises, so as a score it is best in the first epoch that a callback sees.
WORSENING = {"monitor": "phase", "mode": "min"}


def test_early_stopping_waits_for_percolation_and_restores_a_percolated_model():
    model = make(phase_fractions=(2, 2, 1, 5))
    watch = Watch(lambda: values(model.weights))
    stop = callbacks.EarlyStopping(**WORSENING, patience=1, restore_best_weights=True)
    assert fit(model, epochs=10, callbacks=[stop, watch])["phase"] == [0, 0, 1, 1, 2, 3, 3]
    assert model.percolated
    np.testing.assert_array_equal(values(model.weights), watch.seen[6])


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
    fit(make(phase_fractions=(1, 1, 1, 3)), epochs=6, callbacks=given)
    rows = list(csv.DictReader((tmp_path / "log.csv").read_text().splitlines()))
    assert [float(row["phase"]) for row in rows] == [0, 1, 2, 3, 3, 3]
    assert [float(row["learning_rate"]) for row in rows] == pytest.approx([0.01] * 5 + [0.005])
    assert len(EventAccumulator(str(tmp_path / "train")).Reload().Tensors("epoch_gate/2")) == 6


# One import serves five processes, each forked before TensorFlow has run anything.
KILLED_RUNS = """
import json, os, signal, sys
import keras
from tests.percolation.helpers import fit, make, values

def run(last_epoch):
    model, seen = make(phase_fractions=(2, 2, 2, 2)), []

    def begin(epoch, logs):
        state = values(model.weights + model.optimizer.variables).tolist()
        seen.append([epoch, model.phase, state])

    def die(batch, logs):
        if seen[-1][0] == last_epoch:
            print(json.dumps(seen), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)

    spy = keras.callbacks.LambdaCallback(on_epoch_begin=begin, on_train_batch_end=die)
    fit(model, epochs=8, callbacks=[keras.callbacks.BackupAndRestore(sys.argv[1]), spy])
    print(json.dumps(seen), flush=True)
    os._exit(0)

for last_epoch in (1, 3, 5, 7, None):
    if os.fork() == 0:
        run(last_epoch)
    assert os.waitstatus_to_exitcode(os.wait()[1]) == (-9 if last_epoch else 0)
"""


@pytest.mark.slow
def test_a_process_killed_in_each_phase_resumes_there_with_all_its_state(tmp_path, request):
    command = [sys.executable, "-c", KILLED_RUNS, tmp_path / "backup"]
    output = subprocess.check_output(command, text=True, cwd=request.config.rootpath, timeout=300)
    runs = [json.loads(line) for line in output.splitlines()]
    for killed, resumed in itertools.pairwise(runs):
        assert resumed[0] == killed[-1]
    assert [run[0][1] for run in runs[1:]] == [
        "pretraining",
        "selection",
        "percolation",
        "fine_tuning",
    ]
    assert [epoch for epoch, _, _ in runs[-1]] == [7]


def test_a_validation_score_is_judged_an_epoch_before_a_training_loss():
    stoppers = [callbacks.EarlyStopping(name, mode="min") for name in ("val_loss", "loss")]
    watch = Watch(lambda: [stopper.best for stopper in stoppers])
    x, _, y = table()
    history = fit(make(), validation_data=(x, y), callbacks=[*stoppers, watch])
    assert watch.seen[3] == [history["val_loss"][2], None]
    assert watch.seen[4][1] == history["loss"][3]
