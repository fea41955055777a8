"""A search whose process dies, with no clean-up, in the middle of the third trial."""

import os

import keras
import keras_tuner
import numpy as np

import keras_fame


def network(hp):
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dense(1)]
    return keras.Sequential([keras.Input((4,)), *layers])


class Tuner(keras_tuner.RandomSearch):
    def on_epoch_begin(self, trial, model, epoch, logs=None):
        if (trial.trial_id, epoch) == ("2", 1):
            os._exit(9)


hypermodel = keras_fame.tuning.FaMeHyperModel(network, "mse", run_eagerly=True)
tuner = Tuner(hypermodel, "val_loss", max_trials=4, project_name="search")
tuner.search(np.ones((8, 4)), np.ones(8), validation_split=0.5, epochs=2, verbose=0)
