"""One script for the chief and each worker of a search, as the documentation has it."""

import gc
import json
import os
import time
from pathlib import Path

import keras
import keras_tuner
import numpy as np

import keras_fame

gc.freeze()
NAME = os.environ["KERASTUNER_TUNER_ID"]


def network(hp):
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dense(1)]
    return keras.Sequential([keras.Input((4,)), *layers])


class Tuner(keras_tuner.RandomSearch):
    def on_trial_begin(self, trial):
        Path(f"{NAME}.{trial.trial_id}.began").touch()
        while len(list(Path().glob("*.began"))) < 2:  # Lets the slower worker take part.
            time.sleep(0.1)


class SpoilOneTrial(keras.callbacks.Callback):
    def on_train_begin(self, logs=None):
        if Path(f"{NAME}.2.began").exists() and not Path(f"{NAME}.3.began").exists():
            self.model.set_weights([w * np.nan for w in self.model.get_weights()])


x = np.random.default_rng(0).normal(size=(32, 4))
train, validation = (x[:16], x[:16, 0]), (x[16:], x[16:, 0])
hypermodel = keras_fame.tuning.FaMeHyperModel(network, "mse", run_eagerly=True)
tuner = Tuner(hypermodel, "val_loss", max_trials=4, project_name="search")
tuner.search(*train, validation_data=validation, callbacks=[SpoilOneTrial()], verbose=0)

if NAME == "chief":
    report = {
        "ranking": {trial.trial_id: trial.score for trial in tuner.oracle.get_best_trials(9)},
        "first": tuner.oracle.get_trial("0").hyperparameters.values,
        "defaults": {entry.name: entry.default for entry in tuner.oracle.get_space().space},
        "reproduced": tuner.get_best_models()[0].evaluate(*validation, verbose=0),
    }
    Path("report.json").write_text(json.dumps(report))
