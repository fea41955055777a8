import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from keras_fame.layers import AuxGate
from keras_fame.percolation import _arrays
from keras_fame.percolation._divergence import Divergence
from keras_fame.percolation._neighbours import move_towards_error
from keras_fame.regularizers import CorrelationPenalty, GatePenalty

A, B = np.random.default_rng(0).normal(size=(2, 40, 3)).astype("float32")


def test_gate_standardizes_over_batches_and_turns_gaps_and_constants_into_zero():
    z = np.c_[1e4 + A[:, :2], np.full(40, 7.0), np.full(40, np.nan)].astype("float32")
    z[::3, 0] = np.nan
    gate = AuxGate(1.0)
    gate.adapt(z, batch_size=5)
    measured = z[:, :2].astype("float64")
    expected = np.nan_to_num((measured - np.nanmean(measured, 0)) / np.nanstd(measured, 0))
    np.testing.assert_allclose(gate(z), np.c_[expected, np.zeros((40, 2))], atol=2e-3)


def test_gates_are_drawn_for_each_row_in_training_and_fixed_otherwise():
    gate, ones = AuxGate(seed=0), np.ones((4000, 2), "float32")
    gate.build(ones.shape)
    gate.probabilities.assign([0.2, 0.7])
    np.testing.assert_allclose(np.mean(gate(ones, training=True), axis=0), [0.2, 0.7], atol=0.03)
    np.testing.assert_array_equal(gate(ones), ones * [0, 1])


def test_a_dict_has_one_gate_for_each_key():
    gate, z = AuxGate(), {"b": A, "a": B[:, 0]}
    gate.adapt(z)
    gate.probabilities.assign([0, 1])
    assert gate.names == ("a", "b")
    assert not np.any(gate(z)["a"])
    np.testing.assert_allclose(gate(z)["b"], (A - A.mean(0)) / A.std(0), atol=1e-5)


def test_correlation_penalty_is_the_papers_or_independent_of_scale():
    paper = np.square(A - B).sum(axis=1).mean()
    assert float(CorrelationPenalty(normalize=False)(A, B)) == pytest.approx(paper)
    normalized = float(CorrelationPenalty()(A, B))
    assert normalized == pytest.approx(paper / A.var(axis=0).sum(), rel=0.02)
    assert float(CorrelationPenalty()(50 * A, 50 * B)) == pytest.approx(normalized, rel=1e-5)


@pytest.mark.parametrize("part", [AuxGate(0.3, 4), CorrelationPenalty(False), GatePenalty(2)])
def test_config_round_trip(part):
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(part))
    assert copy.get_config() == part.get_config()


def kullback_leibler(a, b):
    p, q = softmax(a, axis=-1), softmax(b, axis=-1)
    return np.sum(p * np.log(p / q), axis=-1)


@pytest.mark.parametrize(
    ("loss", "link", "expected"),
    [
        ("mse", None, np.square(A - B).mean(axis=1)),
        ("mae", None, np.abs(A - B).mean(axis=1)),
        ("poisson", None, np.square(A - B).mean(axis=1)),
        ("categorical_crossentropy", keras.ops.softmax, kullback_leibler(A, B)),
        (keras.losses.SparseCategoricalCrossentropy(True), None, kullback_leibler(A, B)),
        (
            "binary_crossentropy",
            keras.ops.sigmoid,
            kullback_leibler(np.stack([0 * A, A], -1), np.stack([0 * B, B], -1)).mean(axis=1),
        ),
    ],
)
def test_divergence_suits_the_compiled_loss(loss, link, expected):
    link = link or np.asarray
    np.testing.assert_allclose(Divergence(loss)(link(A), link(B)), expected, atol=1e-4)


def test_adversarial_step_goes_uphill_by_a_share_of_the_neighbour_distance():
    x, slope = A * np.float32([1, 1000, 0.01]), np.float32([1, 0.002, -50])
    moved = move_towards_error(lambda x: tf.reduce_sum(x * slope), tf.constant(x), 0.1)
    spread = x.std(axis=0)
    distances = np.linalg.norm((x[:, None] - x) / spread, axis=2) + np.diag([np.inf] * 40)
    direction = slope * spread / np.linalg.norm(slope * spread)
    expected = 0.1 * distances.min(axis=1, keepdims=True) * direction
    np.testing.assert_allclose((moved - x) / spread, expected, atol=1e-4)


def test_rare_labels_fill_half_of_every_batch_and_all_rows_take_turns():
    index = np.arange(1000)
    rows = _arrays.read({"main": index, "has_label": index < 10}, index)
    dataset = _arrays.balanced(rows, 20, steps=99, seed=0)
    first, second = (np.array([y for _, y in dataset]) for _ in range(2))
    assert ((first < 10).sum(axis=1) == 10).all()
    assert set(first.flat) == set(index)
    assert not np.array_equal(first, second)
