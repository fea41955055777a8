import keras
import numpy as np
import pytest
import tensorflow as tf

from keras_fame.percolation import _selection
from tests.percolation.helpers import assert_trained, fit, make, table

RANDOM = np.random.default_rng(0)
THETA = np.array([0.2, 0.5, 0.9], "float32")
DRAWS = (RANDOM.random((2, 6, 3)) < THETA).astype("float32")
Z, Y = RANDOM.normal(size=(6, 3)).astype("float32"), RANDOM.normal(size=6).astype("float32")


def squared_errors(draws):
    return [tf.square(tf.reduce_sum(g * Z, axis=1) - Y) for g in draws]


def gradient(rule):
    draws = map(tf.constant, DRAWS)
    return _selection.RULES[rule].gradient(squared_errors, THETA, lambda: next(draws))


def test_simple_gradient_is_the_slope_of_the_loss_along_the_gates():
    errors = (DRAWS[0] * Z).sum(axis=1) - Y
    expected = np.mean(2 * errors[:, None] * Z, axis=0)
    np.testing.assert_allclose(gradient("simple_gradient"), expected, rtol=1e-5)


def test_natural_gradient_is_the_mean_of_centred_loss_times_gate_minus_theta():
    losses = np.square((DRAWS * Z).sum(axis=2) - Y)
    expected = np.mean((losses - losses.mean(axis=0))[..., None] * (DRAWS - THETA), axis=(0, 1))
    np.testing.assert_allclose(gradient("natural_gradient"), expected, rtol=1e-5, atol=1e-7)


def test_a_step_is_bounded_stays_inside_the_unit_interval_and_ignores_nan():
    theta = np.array([0.5, 0.5, 0.05, 0.95, 0.5], "float32")
    change = np.array([0.02, -9, 0.1, -0.1, np.nan], "float32")
    moved = _selection.descend(theta, change)
    np.testing.assert_allclose(moved, [0.48, 0.6, 0.03, 0.97, 0.5], rtol=1e-6)


@pytest.mark.parametrize("rule", list(_selection.RULES))
def test_each_rule_keeps_the_useful_column_and_the_main_path_learns(rule):
    x, z, y = table(600)
    z[5, 0] = 9999
    model = make(selection=rule, compile={"run_eagerly": False})
    inputs = {"main": x, "aux": z, "has_label": np.arange(600) < 150}
    fit(model, inputs, y, epochs=4, steps_per_epoch=100, batch_size=64)
    assert model.selected_aux.tolist() == [True, False, False]
    assert model.gate_names == ["0", "1", "2"]
    x, _, y = table(2000, seed=1)
    assert model.evaluate(x, y, verbose=0) < 1.3  # The best possible is 1, and the mean gets 3.


def test_selection_that_keeps_nothing_still_ends_in_a_working_model():
    model = make(gate_cost=1e4)
    assert_trained(model, fit(model, batch_size=4))
    assert not model.selected_aux.any()


def test_without_selection_every_gate_is_open_and_the_phase_is_skipped():
    model = make(selection=None)
    assert fit(model)["phase"] == [0, 0, 2, 3]
    assert model.gate_probabilities.tolist() == [1, 1, 1]


@pytest.mark.slow
def test_a_seed_repeats_a_fit_exactly():
    def run(seed):
        keras.utils.set_random_seed(0)
        model = make(seed=seed)
        return fit(model, batch_size=8), model.gate_probabilities.tolist()

    assert run(1) == run(1) != run(2)
