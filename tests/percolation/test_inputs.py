import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from keras import layers

import keras_fame
from keras_fame.layers import FaMeConv2D, FaMeDense
from tests.percolation.helpers import Watch, assert_trained, fit, make, student, table, values

X, Z, Y = table()
RANDOM = np.random.default_rng(1)
IMAGES, TOKENS = RANDOM.random((16, 6, 6, 2)), RANDOM.integers(0, 9, (16, 4))


def two_inputs():
    numbers, tokens = (
        keras.Input((5,), name="numbers"),
        keras.Input((4,), dtype="int32", name="ids"),
    )
    embedded = layers.Flatten()(layers.Embedding(9, 2)(tokens))
    features = FaMeDense(8)(layers.Concatenate()([numbers, embedded]))
    return keras.Model({"numbers": numbers, "ids": tokens}, features)


MAIN = {
    "image": (IMAGES, lambda: keras.Sequential([FaMeConv2D(4, 3, factors=2), layers.Flatten()])),
    "sequence": (IMAGES[..., 0], lambda: layers.GRU(4)),
    "tokens": (
        TOKENS,
        lambda: keras.Sequential([layers.Embedding(9, 3, mask_zero=True), layers.LSTM(4)]),
    ),
    "named inputs": ({"numbers": X, "ids": TOKENS}, two_inputs),
    "listed inputs": ([X, X[:, :2]], layers.Concatenate),
    "data frame": (pd.DataFrame(X), lambda: FaMeDense(8)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("main", "network"), MAIN.values(), ids=MAIN)
def test_any_main_input_trains_and_collapses(main, network):
    model = make(network())
    assert_trained(model, fit(model, {"main": main, "aux": Z}, Y))
    plain = keras_fame.collapse(model)
    np.testing.assert_allclose(
        plain.predict(main, verbose=0), model.predict(main, verbose=0), atol=1e-5
    )


def test_the_served_model_keeps_the_users_input_names():
    model = make(two_inputs())
    fit(model, {"main": {"numbers": X, "ids": TOKENS}, "aux": Z}, Y)
    inputs = keras_fame.collapse(model).inputs
    assert {x.name: x.dtype for x in inputs} == {"numbers": "float32", "ids": "int32"}


def test_padded_steps_of_a_sequence_target_are_left_out_of_the_loss():
    targets, has_label = RANDOM.random((16, 4, 1)), np.arange(16) < 10
    model = make(layers.Embedding(9, 4, mask_zero=True))
    inputs = {"main": TOKENS, "aux": IMAGES[:, :4, 0], "has_label": has_label}
    assert_trained(model, fit(model, inputs, targets))
    errors = np.square(model.predict(TOKENS, verbose=0) - targets)[:10][TOKENS[:10] > 0]
    assert model.evaluate(inputs, targets, verbose=0) == pytest.approx(errors.mean(), rel=0.05)


def convolutional():
    return keras.Sequential([layers.Conv2D(3, 3), layers.BatchNormalization()])


AUX = {
    "one column": (Z[:, 0], None, ["0"]),
    "constant": (np.ones((16, 1)), None, ["0"]),
    "never measured": (np.full((16, 1), np.nan), None, ["0"]),
    "mostly missing": (np.where(RANDOM.random(Z.shape) < 0.8, np.nan, Z), None, ["0", "1", "2"]),
    "integers": (TOKENS[:, :2], None, ["0", "1"]),
    "image": (IMAGES, convolutional, ["0", "1"]),
    "dict": ({"scan": IMAGES, "assay": Z, "age": Z[:, 0]}, None, ["age", "assay", "scan"]),
}


@pytest.mark.slow
@pytest.mark.parametrize(("aux", "network", "names"), AUX.values(), ids=AUX)
def test_any_auxiliary_input_trains(aux, network, names):
    model = make(aux_network=network and network())
    assert_trained(model, fit(model, {"main": X, "aux": aux}, Y))
    assert model.gate_names == names
    assert model.selected_aux.shape == model.gate_probabilities.shape == (len(names),)


def pretrained():
    keras.utils.set_random_seed(0)
    network = keras.Sequential([keras.Input((5,)), layers.Dense(8), layers.BatchNormalization()])
    network(X, training=True)
    return network


def test_a_frozen_pretrained_network_keeps_its_weights_and_statistics():
    main = pretrained()
    main.trainable, before = False, values(main.weights)
    model = make(main)
    assert_trained(model, fit(model))
    np.testing.assert_array_equal(values(main.weights), before)


def test_a_pretrained_network_can_learn_at_a_lower_rate():
    def first_update(factor):
        main = pretrained()
        watch = Watch(lambda: values(main.trainable_weights))
        fit(make(main, main_learning_rate_factor=factor), callbacks=[watch])
        return watch.seen[1] - watch.seen[0]

    np.testing.assert_allclose(first_update(0.1), 0.1 * first_update(1), atol=1e-6)


def dataset():
    """Its second batch has no label."""
    has_label = np.arange(16) < 8
    rows = {"main": X, "aux": Z, "has_label": has_label}, np.where(has_label, Y, np.nan)
    return tf.data.Dataset.from_tensor_slices(rows).batch(8)


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return list(dataset().as_numpy_iterator())[index]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "options"),
    [
        (dataset, {}),
        (lambda: dataset().filter(lambda x, y: True), {}),
        (lambda: dataset().repeat(), {"steps_per_epoch": 2}),
        (Batches, {}),
    ],
    ids=["known length", "unknown length", "endless", "PyDataset"],
)
@pytest.mark.filterwarnings("ignore:Your input ran out of data")
def test_a_dataset_with_unlabelled_batches_follows_the_schedule(source, options):
    model = make(compile={"metrics": ["mae"]})
    history = fit(model, source(), **options)
    assert_trained(model, history)
    np.testing.assert_allclose(history["drop_probability"], [0, 0, 0.875, 1])


def test_networks_may_have_the_names_that_the_model_would_choose():
    model = make(layers.Dense(4, name="main"), layers.Dense(1, name="percolative"))
    fit(model)
    np.testing.assert_allclose(keras_fame.collapse(model)(X), model(X), atol=1e-5)


def test_a_loss_of_the_users_is_not_judged_by_its_name():
    def weighted_crossentropy(y, p):
        return 2 * keras.losses.binary_crossentropy(y, p)

    model = student(1, "sigmoid", loss=weighted_crossentropy)
    answers = np.linspace(0.1, 0.9, 16)
    inputs = {"main": X, "teacher": answers, "has_label": np.zeros(16, bool)}
    history = fit(model, inputs, Y, epochs=1)
    squares = np.square(model(X)[:, 0] - answers)
    assert history["distillation_loss"] == pytest.approx([2 * squares.mean()], rel=1e-4)


class Seen(layers.Layer):
    """An auxiliary network that keeps the standardized values of its last call."""

    def call(self, inputs):
        if tf.executing_eagerly():
            self.values = inputs.numpy()
        return inputs


def test_a_column_measured_only_after_the_first_epochs_batches_is_standardized():
    late = np.where(np.arange(16)[:, None] < 4, np.nan, Z)
    data = tf.data.Dataset.from_tensor_slices(({"main": X, "aux": late}, Y)).batch(4)
    seen = Seen()
    fit(make(aux_network=seen, selection=None), data, steps_per_epoch=1)
    expected = (Z[12:] - Z[4:].mean(axis=0)) / Z[4:].std(axis=0)
    np.testing.assert_allclose(seen.values, expected, atol=1e-4)


def test_a_main_frame_is_matched_by_name_wherever_it_is_given(tmp_path):
    frame, model = pd.DataFrame(X, columns=list("abcde")), student()
    turned = frame.iloc[:, ::-1]
    history = fit(model, {"main": frame}, Y, epochs=1, validation_data=(turned, Y))
    model.save(tmp_path / "model.keras")
    copy, expected = keras.saving.load_model(tmp_path / "model.keras"), model(X).numpy()
    for said in (copy(turned), copy.predict(turned, verbose=0), copy.predict_on_batch(turned)):
        np.testing.assert_allclose(said, expected, atol=1e-6)
    losses = [history["val_loss"][0], copy.evaluate({"main": turned}, Y, verbose=0)]
    losses += fit(copy, turned, Y, epochs=1)["loss"]
    assert losses == pytest.approx([np.mean((expected[:, 0] - Y) ** 2)] * 3, rel=1e-4)
    with pytest.raises(ValueError, match=r'built for "main" with the columns.*\'f\''):
        copy.predict(frame.rename(columns={"a": "f"}), verbose=0)


def test_frames_may_be_nullable_and_are_matched_by_name_after_reloading(tmp_path):
    frame = pd.DataFrame({"weight": Z[:, 0], 7: TOKENS[:, 0], "flag": Z[:, 1] > 0}).convert_dtypes()
    frame.iloc[0] = pd.NA
    main, model = pd.DataFrame(X).convert_dtypes(), make(selection=None)
    fit(model, {"main": main, "aux": frame}, pd.Series(Y).convert_dtypes())
    model.save(tmp_path / "model.keras")

    def goes_on(aux):
        copy = keras.saving.load_model(tmp_path / "model.keras")
        assert copy.gate_names == ["weight", "7", "flag"]
        return fit(copy, {"main": X, "aux": aux}, Y, epochs=1)

    expected = goes_on(frame.to_numpy(float, na_value=np.nan))
    assert goes_on(frame[["flag", "weight", 7]]) == expected
    assert goes_on(dict(frame[[7, "flag", "weight"]].items())) == expected
    with pytest.raises(ValueError, match=r"built for \"aux\" with the columns.*'mass'"):
        fit(model, {"main": X, "aux": frame.rename(columns={"weight": "mass"})}, Y)
