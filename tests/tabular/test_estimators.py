"""The estimators with real training."""

import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from keras_fame.tabular import FaMeClassifier

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"flow": RANDOM.normal(5000, 300, 200), "load": RANDOM.normal(0, 0.01, 200)})
MARGIN = (X["flow"] - 5000) / 300 + X["load"] / 0.01
AUX = pd.DataFrame({"lab": 1e4 + MARGIN, "shift": RANDOM.choice(["early", "late"], 200)})
LABELS = pd.Series(np.where(MARGIN > 0, "pass", "fail"))
Y = LABELS.where(X.index < 80)


@pytest.fixture(scope="module")
def fitted():
    return FaMeClassifier(steps=200, random_state=0).fit(X, Y, aux=AUX)


def test_raw_columns_of_any_scale_are_learnt_and_the_telling_auxiliary_one_is_kept(fitted):
    assert fitted.score(X[80:], LABELS[80:]) > 0.9
    assert "lab" in fitted.aux_names_[fitted.selected_aux_]
    assert fitted.gate_history_.shape == (len(fitted.history_["loss"]), 2)


def test_a_random_state_repeats_exactly_whatever_was_trained_in_between(fitted):
    expected = fitted.predict_proba(X)
    other = clone(fitted).set_params(random_state=1).fit(X, Y, aux=AUX)
    keras.utils.set_random_seed(5)
    again = clone(fitted).fit(X, Y, aux=AUX)

    np.testing.assert_array_equal(again.predict_proba(X), expected)
    np.testing.assert_array_equal(fitted.predict_proba(X), expected)
    assert not np.array_equal(other.predict_proba(X), expected)


def test_a_rows_probabilities_do_not_depend_on_the_other_rows_beyond_rounding(fitted):
    expected = fitted.predict_proba(X)
    order = np.random.default_rng(0).permutation(len(X))

    for rows in (order, order[:7], order[:1]):
        np.testing.assert_allclose(fitted.predict_proba(X.iloc[rows]), expected[rows], atol=1e-6)


def test_the_model_is_one_plain_network_on_raw_numbers(fitted):
    assert "keras_fame" not in fitted.model_.to_json()
    np.testing.assert_array_equal(fitted.model_(X.to_numpy("float32")), fitted.predict_proba(X))


def test_an_estimator_with_auxiliary_columns_survives_the_copy_that_joblib_makes(fitted):
    copy = pickle.loads(pickle.dumps(fitted))

    np.testing.assert_array_equal(copy.predict_proba(X), fitted.predict_proba(X))
