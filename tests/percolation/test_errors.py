import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.sparse import csr_matrix

import keras_fame
from tests.percolation.helpers import assert_trained, fit, make, table

X, Z, Y = table()
INPUTS = {"main": X, "aux": Z}
ROWS = tf.data.Dataset.from_tensor_slices
RAGGED = tf.ragged.constant([[1.0] * (1 + row % 3) for row in range(16)])


def spoiled(array, value):
    array = array.copy()
    array[3] = value
    return array


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ({"x": X, "z": Z}, Y, {}, "keys.*'z'"),
        (ROWS((INPUTS, (Y, Y))).batch(8), None, {}, "one array of targets"),
        ({"main": X, "auxiliary": Z}, Y, {}, "keys.*auxiliary"),
        ({"main": X, "aux": Z[:9]}, Y, {}, "same, positive number of rows.*'x.aux': 9"),
        (INPUTS, Y[:9], {}, "same, positive number of rows"),
        (INPUTS, None, {}, "one array of targets"),
        ({**INPUTS, "has_label": np.zeros(16, bool)}, Y, {}, "No row has a label"),
        ({**INPUTS, "has_label": np.arange(16)}, Y, {}, "one True or False for each row"),
        ({"main": spoiled(X, np.inf), "aux": Z}, Y, {}, "main input holds NaN or infinite"),
        ({"main": X, "aux": spoiled(Z, np.inf)}, Y, {}, "auxiliary input holds infinite"),
        ({"main": X, "aux": Z.astype(str)}, Y, {}, "one array of numbers"),
        ({"main": X, "aux": [Z, Z]}, Y, {}, "one array of numbers"),
        ({"main": X, "aux": Z[:, :0]}, Y, {}, "at least one column"),
        (INPUTS, spoiled(Y, np.nan), {}, "in labelled rows.*has_label"),
        (INPUTS, Y, {"epochs": 3}, "needs at least that many"),
        (INPUTS, Y, {"validation_split": 0.99}, "leaves none for training"),
        (ROWS(INPUTS).batch(8), None, {}, "must yield tuples"),
        (ROWS((INPUTS, Y)).batch(8), Y, {}, "Leave out `y`"),
        (ROWS((INPUTS, Y)).batch(8).repeat(), None, {}, "needs `steps_per_epoch`"),
        (ROWS((INPUTS, Y)).batch(8).take(0), None, {}, "dataset is empty"),
        ({"main": RAGGED}, Y, {}, "ragged. Pad them"),
        (ROWS(({"main": RAGGED}, Y)).batch(8), None, {}, "ragged. Pad them"),
        ({**INPUTS, "has_label": X > 0}, Y, {}, r"each step of `y`.*\(16, 5\)"),
        (ROWS((INPUTS, Y)), None, {}, "batch"),
    ],
)
def test_bad_data_is_refused_and_the_model_can_still_be_trained(x, y, options, message):
    model = make(adversarial_step=0)
    with pytest.raises(ValueError, match=message):
        fit(model, x, y, **options)
    assert not model.built
    assert model.phase == "pretraining"


def test_a_refused_fit_can_be_repeated_with_mended_data():
    model = make()
    with pytest.raises(ValueError, match="infinite"):
        fit(model, {"main": X, "aux": spoiled(Z, np.inf)}, Y)
    assert_trained(model, fit(model, {"main": X, "aux": Z[:, :2]}, Y))
    with pytest.raises(ValueError, match=r'built for "aux" with 2 columns.*3 columns'):
        fit(model)


def test_a_generator_is_refused():
    with pytest.raises(TypeError, match="from_generator"):
        fit(make(), iter([(INPUTS, Y)]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"selection": "natural"}, "`selection` must be one of"),
        ({"correlation_weight": -1}, "`correlation_weight` must be"),
        ({"main_dropout": 1.5}, "`main_dropout` must be at most 1"),
        ({"phase_fractions": (1, 1)}, "one share for each"),
        ({"phase_fractions": (1, 0, 1, 1)}, "Selection needs a share"),
    ],
)
def test_bad_settings_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        make(**arguments)


@pytest.mark.parametrize("key", INPUTS)
def test_a_sparse_matrix_is_refused_as_one(key):
    with pytest.raises(TypeError, match=r"sparse matrix.*toarray"):
        make().fit(INPUTS | {key: csr_matrix(INPUTS[key])}, Y)


@pytest.mark.parametrize(("name", "value"), [("gate_cost", -1), ("initial_probability", 1)])
def test_bad_settings_of_a_rule_are_refused(name, value):
    with pytest.raises(ValueError, match=f"`{name}` must"):
        keras_fame.percolation.NaturalGradient(**{name: value})


def test_a_function_is_no_network():
    with pytest.raises(TypeError, match="`head` must be a Keras model or layer"):
        keras_fame.PercolativeModel(keras.layers.Dense(2), lambda x: x)


def test_a_main_network_with_two_outputs_is_refused():
    x = keras.Input((5,))
    with pytest.raises(ValueError, match="`main_network` must return one tensor"):
        fit(make(keras.Model(x, [x + 1, x * 2])))


def test_an_uncompiled_model_cannot_be_fitted_and_an_unbuilt_one_not_collapsed():
    model = keras_fame.PercolativeModel(keras.layers.Dense(2), keras.layers.Dense(1))
    with pytest.raises(ValueError, match="Call `compile`"):
        fit(model)
    with pytest.raises(ValueError, match="not built"):
        keras_fame.collapse(model)
