import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_fame
from keras_fame.percolation._schedule import divide_epochs
from tests.percolation.helpers import (
    LITERAL,
    Watch,
    assert_trained,
    fit,
    make,
    student,
    table,
    values,
)


def normalized(units):
    return keras.Sequential([keras.layers.Dense(units), keras.layers.BatchNormalization()])


@pytest.mark.parametrize(("arguments", "in_selection"), [({}, True), (LITERAL, False)])
def test_each_phase_moves_exactly_its_own_weights_and_statistics(arguments, in_selection):
    main, aux, percolative, head = map(normalized, (8, 4, 8, 1))
    optimizer = keras.optimizers.AdamW(0.01, weight_decay=0.1)
    model = make(
        main,
        head,
        aux_network=aux,
        percolative_network=percolative,
        optimizer=optimizer,
        **arguments,
    )
    expected = {
        Watch(lambda: values(main.weights)): [True, False, True, True],
        Watch(lambda: values(aux.weights)): [True, True, True, False],
        Watch(lambda: values(percolative.weights)): [True, in_selection, True, True],
        Watch(lambda: values(head.weights)): [True, in_selection, False, True],
        Watch(lambda: model.gate_probabilities): [False, True, False, False],
    }
    fit(model, callbacks=list(expected))
    assert [watch.changes() for watch in expected] == list(expected.values())


def test_teacher_is_the_network_as_selection_left_it():
    """With no auxiliary value, only a change since then can set the two apart."""
    x, z, y = table()
    model = student(phase_fractions=(1, 1, 1, 2), selection="simple_gradient", optimizer="sgd")
    watch = Watch(lambda: model(x).numpy())
    history = fit(model, {"main": x, "aux": z * np.nan}, y, epochs=5, callbacks=[watch])
    expected = [np.square(seen - watch.seen[2]).mean() for seen in watch.seen[2:5]]
    assert history["distillation_loss"][2:] == pytest.approx(expected, rel=1e-3)
    assert expected[-1] > 0


@pytest.mark.parametrize("rows_with_aux", [16, 10])
def test_with_main_dropout_of_one_the_branch_teaches_alone_where_it_has_input(rows_with_aux):
    """The branch adds zero here, so alone it answers zero."""
    x, z, y = table()
    z[rows_with_aux:] = np.nan
    main, silent = keras.layers.Dense(8, "tanh"), keras.layers.Rescaling(0.0)
    settings = {"aux_network": silent, "main_dropout": 1, "phase_fractions": (1, 0, 0, 1)}
    model = student(main=main, **settings)
    history = fit(model, {"main": x, "aux": z}, y, epochs=2)
    own = model(x).numpy()[:, 0]
    taught = np.where(np.arange(16) < rows_with_aux, 0, own)
    assert history["task_loss"][0] == pytest.approx(np.square(taught - y).mean(), rel=1e-3)
    assert history["distillation_loss"][1] == pytest.approx(
        np.square(taught - own).mean(), rel=1e-3
    )


def test_logs_follow_the_schedule_with_the_same_keys_in_every_epoch():
    model = make(phase_fractions=(1, 2, 3, 1))
    history = fit(model, epochs=7)
    assert history["phase"] == [0, 1, 1, 2, 2, 2, 3]
    np.testing.assert_allclose(history["drop_probability"], [0, 0.5, 1, 0.5, 1, 1, 1], atol=1e-6)
    assert history["open_gates"][-1] == model.selected_aux.sum()
    assert {len(series) for series in history.values()} == {7}
    assert list(np.flatnonzero(history["correlation_loss"])) == [1, 2]
    assert list(np.flatnonzero(history["feature_loss"])) == [3, 4, 5, 6]
    terms = ("task_loss", "feature_loss", "distillation_loss")
    assert history["loss"][-1] == pytest.approx(sum(history[term][-1] for term in terms))


@given(st.integers(4, 300), st.tuples(*[st.floats(0.01, 1)] * 4))
def test_epochs_are_all_used_and_no_phase_is_empty(epochs, fractions):
    lengths = divide_epochs(epochs, fractions)
    assert lengths.sum() == epochs
    assert lengths.min() >= 1
    assert np.abs(lengths - epochs * np.array(fractions) / sum(fractions)).max() < 3


def test_validation_evaluate_and_predict_use_the_main_input_alone():
    x, z, y = table()
    model = make(compile={"metrics": ["mae"]})
    history = fit(model, validation_data=({"main": x, "aux": z}, y))
    predictions = model.predict(x, verbose=0)
    np.testing.assert_array_equal(model.predict({"main": x, "aux": -z}, verbose=0), predictions)
    errors = predictions[:, 0] - y
    expected = {"loss": np.mean(errors**2), "mae": np.mean(np.abs(errors))}
    assert model.evaluate(x, y, verbose=0, return_dict=True) == pytest.approx(expected)
    assert model.evaluate(x, y, verbose=0) == pytest.approx(list(expected.values()))
    assert {key: history[f"val_{key}"][-1] for key in expected} == pytest.approx(expected)
    assert "val_phase" not in history


@pytest.mark.parametrize("filler", [np.nan, -1])
def test_targets_of_unlabelled_rows_affect_no_weight_loss_or_metric(filler):
    x, z, y = table()
    has_label, runs = np.arange(16) < 6, []
    for value in (0, filler):
        keras.utils.set_random_seed(0)
        model = make(
            head=keras.layers.Dense(2, "softmax"),
            loss="sparse_categorical_crossentropy",
            compile={"metrics": ["accuracy"]},
        )
        inputs, labels = (
            {"main": x, "aux": z, "has_label": has_label},
            np.where(has_label, y > 0, value),
        )
        history = fit(model, inputs, labels, class_weight={0: 2, 1: 1})
        runs.append((history, values(model.weights).tolist()))
    assert runs[0] == runs[1]
    assert model.evaluate(inputs, labels, verbose=0) == pytest.approx(
        model.evaluate(x[:6], labels[:6], verbose=0)
    )


def test_unlabelled_rows_percolate_but_do_not_pretrain():
    x, z, y = table()
    has_label, seen = np.arange(16) < 6, []
    for shift in (0, 1):
        keras.utils.set_random_seed(0)
        model = make(selection=None, adversarial_step=0, phase_fractions=(1, 0, 1, 0))
        watch = Watch(lambda model=model: values(model.trainable_weights))
        main = x + shift * ~has_label[:, None]
        fit(model, {"main": main, "aux": z, "has_label": has_label}, y, epochs=2, callbacks=[watch])
        seen.append(watch.seen)
    np.testing.assert_allclose(seen[0][1], seen[1][1], atol=1e-6)
    assert np.abs(seen[0][2] - seen[1][2]).max() > 1e-3


def test_branch_adds_exactly_nothing_to_a_row_without_auxiliary_values():
    x, z, y = table()
    aux_network = keras.layers.Dense(4, bias_initializer="ones")
    model = student(aux_network=aux_network, phase_fractions=(1, 0, 0, 1))
    fit(model, epochs=2)
    gaps = [fit(model, {"main": x, "aux": aux}, y, epochs=1) for aux in (z * np.nan, z)]
    assert gaps[0]["feature_loss"] == [0] != gaps[1]["feature_loss"]


def test_collapse_leaves_three_stock_layers_with_the_same_predictions():
    x, _, _ = table()
    model = make()
    assert_trained(model, fit(model))
    plain = keras_fame.collapse(model)
    assert [type(layer) for layer in plain.layers[1:]] == [keras.layers.Dense] * 3
    assert plain.count_params() == 6 * 8 + 9 * 8 + 9
    np.testing.assert_allclose(plain(x), model(x), atol=1e-5)


def test_fine_tuning_alone_needs_no_auxiliary_input():
    x, _, y = table()
    model = make(selection=None, phase_fractions=(0, 0, 0, 1))
    history = fit(model, x, y, epochs=10)
    assert set(history["phase"]) == {3}
    assert history["loss"][-1] < history["loss"][0]
    assert model.gate_names == []
