from pathlib import Path

import keras
import numpy as np
import pytest

from keras_fame import collapse
from tests.percolation.helpers import LITERAL, StopAfter, assert_trained, fit, make, table, values

X, Z, Y = table()


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


@pytest.mark.slow
@pytest.mark.parametrize("epochs", [1, 3, 5, 7])
@pytest.mark.filterwarnings("ignore:Training stopped")
def test_a_model_saved_in_any_phase_goes_on_from_there(tmp_path, epochs):
    model = make()
    inputs = {"main": X, "aux": {"assay": Z[:, 0], "noise": Z[:, 1:]}}
    fit(model, inputs, Y, epochs=8, callbacks=[StopAfter(epochs)])
    copy = reloaded(model, tmp_path)
    assert copy.gate_names == ["assay", "noise"]
    np.testing.assert_array_equal(values(copy.weights), values(model.weights))
    np.testing.assert_array_equal(*(values(m.optimizer.variables) for m in (copy, model)))
    history = fit(copy, inputs, Y, epochs=8 - epochs)
    assert history["phase"] == [0, 0, 1, 1, 2, 2, 3, 3][epochs:]
    if epochs == 3:  # The gates' draws go on too.
        assert fit(model, inputs, Y, epochs=5) == history


def test_settings_and_the_users_networks_survive(tmp_path):
    shared = keras.layers.Dense(5, "tanh")
    model = make(
        keras.Sequential([keras.Input((5,)), shared]),
        aux_network=keras.layers.Dense(3),
        percolative_network=shared,
        selection="simple_gradient",
        **LITERAL,
    )
    fit(model)
    copy = reloaded(model, tmp_path)
    assert (LITERAL | {"selection": "simple_gradient"}).items() <= copy.get_config().items()
    assert copy.count_params() == model.count_params()
    np.testing.assert_array_equal(copy(X), model(X))


def test_a_model_saved_before_its_first_fit_trains(tmp_path):
    model = make()
    model.predict(X, verbose=0)
    copy = reloaded(model, tmp_path)
    assert_trained(copy, fit(copy))


def test_weights_load_into_a_model_built_from_shapes(tmp_path):
    model, copy = make(), make()
    fit(model)
    model.save_weights(tmp_path / "model.weights.h5")
    copy.build({"main": X.shape, "aux": Z.shape})
    copy.optimizer.build(copy.trainable_variables)
    copy.load_weights(tmp_path / "model.weights.h5")
    assert copy.percolated
    np.testing.assert_array_equal(copy(X), model(X))


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_a_released_file_with_attention_and_named_outputs_finishes_its_selection():
    """Keras 3.13.2 wrote it, in a run that holds rows out. Never regenerate it."""
    path = Path(__file__).parents[1] / "fixtures/models_v2/attention"
    model, saved = keras.saving.load_model(f"{path}.keras"), np.load(f"{path}.npz")
    for name, actual in model(saved["x"]).items():
        np.testing.assert_allclose(actual, saved[name], rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal(model.gate_probabilities, saved["gates"])
    assert model._judge.holds_out == 1

    model.run_eagerly, model.steps_per_execution = True, 1
    y = {"size": saved["size"], "kind": saved["kind"].argmax(axis=1)}
    assert fit(model, {"main": saved["x"], "aux": saved["z"]}, y, epochs=2)["phase"] == [1, 2]
    np.testing.assert_allclose(
        collapse(model)(saved["x"])["size"], model(saved["x"])["size"], atol=1e-5
    )
