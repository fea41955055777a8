"""What every later release must keep: the public names, and the files that earlier ones saved."""

import inspect
import io
import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.base import clone

import _keras_fame_cli
import keras_fame
from tests import public_api

FIXTURES = Path(__file__).with_name("fixtures")
PINNED = public_api.PIN.read_text().splitlines()
ROWS = FIXTURES / "estimators_v1/rows.csv"

written_by_keras_3_16 = pytest.mark.skipif(
    "input_axes" not in inspect.signature(keras.initializers.GlorotUniform).parameters,
    reason="Keras 3.16 wrote `input_axes` into the file's initializers, and this Keras refuses it.",
)


def test_released_names_and_flags_work_as_they_did():
    released = [line for line in PINNED if not line.endswith("_")]
    assert public_api.broken(released, [*public_api.names(), *public_api.flags()]) == []


@pytest.mark.slow
def test_fit_sets_the_released_attributes():
    released = [line for line in PINNED if line.endswith("_")]
    assert public_api.broken(released, public_api.fitted_attributes()) == []


@pytest.mark.parametrize(
    ("released", "current", "is_kept"),
    [
        ("f(a, b=1)", "f(a, b=1, c=2, *, d=3, **more)", True),
        ("f(a, *, b=1, c=2)", "f(a=0, *, c=2, new=0, b=1)", True),
        ("f(a, _private)", "f(a, _other=<factory>)", True),
        ("f(a)", "g(a)", False),
        ("f(a)", "f(b)", False),
        ("f(a)", "f(*, a)", False),
        ("f(a)", "f(a, *, b)", False),
        ("f(a=1)", "f(a)", False),
        ("f(a=1)", "f(a=2)", False),
        ("f(a=1, b=2)", "f(b=2, a=1)", False),
        ("f(a=1, b=2)", "f(a=1, new=0, b=2)", False),
        ("f(*, a=1)", "f()", False),
        ("f(*rest)", "f(a=1, *rest)", False),
        ("f(**more)", "f()", False),
        ("Model.phase", "Model.phase()", False),
        ("run needs[--out folder table]", "run needs[folder table]", True),
        ("run needs[folder table]", "run needs[--out folder table]", False),
        ("run needs[folder table]", "run needs[table folder]", False),
        ("run --seed", "run --random-state", False),
    ],
)
def test_the_pin_allows_additions_only(released, current, is_kept):
    assert public_api.broken([released], [current, "added()"]) == ([] if is_kept else [released])


@written_by_keras_3_16
@pytest.mark.filterwarnings("error:Skipping variable loading")
@pytest.mark.parametrize("name", ["layers", "percolative", "selecting"])
def test_a_saved_model_predicts_as_it_did(name):
    model = keras.saving.load_model(FIXTURES / f"models_v1/{name}.keras")
    saved = np.load(FIXTURES / f"models_v1/{name}.npz")
    np.testing.assert_allclose(model(saved["x"]), saved["predictions"], rtol=1e-4, atol=1e-5)


@written_by_keras_3_16
@pytest.mark.parametrize(
    ("name", "phase", "phases_left"),
    [("selecting", "selection", [1, 2, 2, 3, 3]), ("percolative", "percolation", [2, 3])],
)
def test_a_model_saved_in_mid_schedule_finishes_it(name, phase, phases_left):
    model = keras.saving.load_model(FIXTURES / f"models_v1/{name}.keras")
    saved = np.load(FIXTURES / f"models_v1/{name}.npz")
    assert model.phase == phase
    assert model.optimizer.iterations == saved["iterations"]
    np.testing.assert_array_equal(model.gate_probabilities, saved["gates"])

    inputs = {"main": saved["x"], "aux": saved["z"]}
    history = model.fit(inputs, saved["y"], epochs=len(phases_left), verbose=0).history

    assert history["phase"] == phases_left
    assert model.percolated
    assert np.array_equal(model.gate_probabilities, saved["gates"]) == (phase != "selection")
    np.testing.assert_allclose(keras_fame.collapse(model)(saved["x"]), model(saved["x"]), atol=1e-5)


def assert_same(actual, recorded):
    if np.asarray(recorded).dtype.kind == "f":
        np.testing.assert_allclose(actual, recorded, rtol=1e-5, atol=1e-5)
    else:
        np.testing.assert_array_equal(actual, recorded)
    assert np.shape(actual) == np.shape(recorded)


@written_by_keras_3_16
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(("name", "target"), [("regressor", "yield"), ("classifier", "grade")])
class TestAPickledEstimator:
    @pytest.fixture(autouse=True)
    def _load(self, name, target):
        path = FIXTURES / "estimators_v1" / name
        self.estimator = pickle.loads(path.with_suffix(".pkl").read_bytes())
        self.recorded = json.loads(path.with_suffix(".json").read_text())
        rows = pd.read_csv(ROWS, dtype={"running": "boolean"}, parse_dates=["day"])
        self.X, self.y = rows.drop(columns=["yield", "grade"]), rows[target]

    def test_predicts_and_scores_as_it_did(self):
        for method in {"predict", "predict_proba"} & self.recorded.keys():
            assert_same(getattr(self.estimator, method)(self.X), self.recorded[method])
        reordered = self.X.iloc[:, ::-1]
        assert self.estimator.score(reordered, self.y) == pytest.approx(
            self.recorded["score"], 1e-4
        )

    def test_has_its_fitted_attributes(self):
        for key, value in self.recorded["attributes"].items():
            if isinstance(value, dict):
                assert getattr(self.estimator, key) == value
            else:
                assert_same(getattr(self.estimator, key), value)
        columns = [[c.name, c.kind, list(c.categories)] for c in self.estimator.columns_]
        assert columns == self.recorded["columns"]
        outputs = self.estimator.model_(np.array(self.recorded["matrix"], "float32"))
        expected = self.recorded.get("predict_proba", self.recorded["predict"])
        assert_same(np.squeeze(outputs), expected)

    def test_can_be_cloned_and_pickled_again(self):
        assert clone(self.estimator).get_params().items() >= self.recorded["params"].items()
        assert_same(
            pickle.loads(pickle.dumps(self.estimator)).predict(self.X), self.recorded["predict"]
        )


def ask(saved_model, inputs):
    loaded = tf.saved_model.load(str(saved_model))
    serve = loaded.signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    outputs = serve(**{key: tf.constant(value, specs[key].dtype) for key, value in inputs.items()})
    return {k: v.numpy().astype(str if v.dtype == tf.string else float) for k, v in outputs.items()}


def test_a_folders_saved_model_answers_as_it_did():
    recorded = json.loads((FIXTURES / "served_v1/exchange.json").read_text())

    outputs = ask(FIXTURES / "served_v1/folder/saved_model/1", recorded["inputs"])

    assert outputs.keys() == recorded["outputs"].keys()
    for key, value in recorded["outputs"].items():
        assert_same(outputs[key], value)


def test_predict_on_that_folder_writes_what_it_did(capfd):
    assert _keras_fame_cli.main(["predict", str(FIXTURES / "served_v1/folder"), str(ROWS)]) == 0

    predicted = pd.read_csv(io.StringIO(capfd.readouterr().out))
    recorded = pd.read_csv(FIXTURES / "served_v1/predictions.csv")
    pd.testing.assert_frame_equal(predicted, recorded, atol=1e-5)
