"""`keras_fame.shrink`."""

import itertools
import math
import re

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers

from keras_fame import collapse, factorize, shrink
from keras_fame._graph.layers import descendants, is_ours
from keras_fame.layers import FaMeConv1D, FaMeConv2D, FaMeConv3D, FaMeDense
from keras_fame.transforms._shrink.ranks import choose_ranks
from keras_fame.transforms._shrink.sample import read_batches
from tests.transforms.helpers import assert_same_predictions, normal, randomized

X = normal(200, 24)


def stack(*parts, shape=(24,)):
    return randomized(keras.Sequential([keras.Input(shape), *parts]))


def plain():
    hidden = [layers.Dense(24, "tanh", name=name) for name in ("first", "second")]
    return keras.Sequential([keras.Input((24,)), *hidden, layers.Dense(3, "softmax", name="last")])


def predict(model, x):
    return keras.ops.convert_to_numpy(model(x))


@pytest.mark.parametrize("size", [0.2, 0.5, 0.99, 1, 600])
def test_the_budget_is_met_and_nearly_used_up(size, capsys):
    model = plain()
    before = model.get_weights()
    small = shrink(model, size, sample=X)
    budget = size if size > 1 else size * model.count_params()
    assert budget - 48 < small.count_params() <= budget
    assert f"Kept {small.count_params():,} of 1,275 weights" in capsys.readouterr().out
    for name, rank in small.shrink_report.ranks.items():
        assert small.get_layer(f"{name}_factors").units == rank
    assert all(map(np.array_equal, model.get_weights(), before))
    assert not set(map(id, model.weights)) & set(map(id, small.weights))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: FaMeDense(24, "relu", factors=3), (24,)),
        (lambda: FaMeDense(24, factors=3, use_bias=False), (5, 24)),
        (lambda: FaMeConv1D(24, 3, factors=3, padding="causal", dilation_rate=2), (7, 8)),
        (lambda: FaMeConv2D(24, 3, factors=3, strides=2, padding="same"), (5, 5, 4)),
        (lambda: FaMeConv3D(24, 2, factors=3, activation="tanh"), (3, 3, 3, 4)),
        (lambda: layers.TimeDistributed(FaMeDense(24, factors=3)), (2, 24)),
        (lambda: stack(FaMeDense(24, "relu", factors=3), layers.BatchNormalization()), (24,)),
    ],
)
def test_a_kernel_of_low_rank_is_cut_to_it_without_loss(layer, shape):
    model, x = stack(layer(), shape=shape), normal(20, *shape)
    small = shrink(model, 0.6, sample=x)
    assert list(small.shrink_report.ranks.values()) == [3]
    assert not any(map(is_ours, descendants(small)))
    assert_same_predictions(small, model, 3 * x[::-1] + 1, 1e-4)


def test_one_linear_layer_is_cut_as_well_as_principal_components_allow():
    model = stack(layers.Dense(24))
    x = (normal(4000, 24) * 0.7 ** np.arange(24) + 5).astype("float32")
    y = predict(model, x)
    small = shrink(model, 24 + 4 * 48, sample=x)
    best = np.sum(np.linalg.svd(y - y.mean(axis=0), compute_uv=False)[4:] ** 2)
    assert best <= np.sum((predict(small, x) - y) ** 2) < 1.05 * best


def test_directions_that_the_outputs_ignore_get_no_weights():
    model = stack(layers.Dense(24, name="wide"), layers.Dense(1))
    kernel, bias = model.layers[0].get_weights()
    model.layers[0].set_weights([kernel * np.append(1, np.full(23, 3)), bias])
    model.layers[1].kernel.assign(np.eye(24, 1))
    assert shrink(model, 97, sample=normal(2000, 24)).shrink_report.error < 0.05


def test_weights_go_to_the_branch_that_matters():
    entry = keras.Input((24,))
    faint, loud = (layers.Dense(24, name=name)(entry) for name in ("faint", "loud"))
    ranks = shrink(keras.Model(entry, 0.01 * faint + loud), 0.4, sample=X).shrink_report.ranks
    assert ranks == {"faint": 1, "loud": 8}


def test_an_output_in_large_units_does_not_take_the_budget():
    entry = keras.Input((24,))
    grams, tonnes = (layers.Dense(24, name=name)(entry) for name in ("grams", "tonnes"))
    model = keras.Model(entry, {"grams": 1e6 * grams, "tonnes": tonnes})
    small = shrink(model, 0.45, sample=X)
    assert sorted(small(X)) == ["grams", "tonnes"]
    assert min(small.shrink_report.ranks.values()) >= 4


def test_ranks_are_the_best_of_all_choices_when_steps_cost_the_same():
    losses = [0.5 ** np.arange(20), 3 * 0.8 ** np.arange(20), 0.1 * 0.9 ** np.arange(20)]
    choices = (x for x in itertools.product(range(1, 10), repeat=3) if sum(x) == 11)
    best = min(
        choices, key=lambda x: sum(loss[r:].sum() for loss, r in zip(losses, x, strict=True))
    )
    assert choose_ranks([(40, 40)] * 3, losses, 8 * 80) == list(best)


def test_the_report_holds_for_new_rows_when_the_sample_is_small():
    model = stack(layers.Dense(100), layers.Softmax(), shape=(100,))
    x, new = np.split(normal(2050, 100), [50])
    small = shrink(model, 0.8, sample=x)  # Enough for every direction that the 40 rows show.
    actual, expected = predict(small, new), predict(model, new)
    error = np.abs(actual - expected).mean() / np.abs(expected - expected.mean(axis=0)).mean()
    report = small.shrink_report
    assert (report.rows, report.error) == (10, pytest.approx(error, rel=0.25))
    changed = np.mean(actual.argmax(axis=1) != expected.argmax(axis=1))
    assert report.changed_classes == pytest.approx(changed, abs=0.3)


def test_a_refusal_names_the_smallest_budget_which_can_then_be_met():
    model = plain()
    with pytest.raises(ValueError, match="smallest that can be met") as caught:
        shrink(model, 0.01, sample=X)
    share, count = re.search(r"is ([\d.]+), or (\d+) weights", str(caught.value)).groups()
    assert int(count) == 48 + 48 + 27 + 51
    for size in (float(share), int(count)):
        assert shrink(model, size, sample=X).count_params() == int(count)
    with pytest.raises(ValueError, match="smallest that can be met"):
        shrink(model, int(count) - 1, sample=X)


def test_layers_that_cannot_be_cut_stay_whole():
    kept = [
        layers.Conv1D(24, 1, groups=2, name="grouped"),
        layers.Dense(24, kernel_constraint="non_neg", name="monotonic"),
    ]
    model = stack(*kept, layers.Dense(24, name="free", trainable=False), shape=(2, 24))
    small = shrink(model, 0.8, sample=normal(20, 2, 24))
    assert list(small.shrink_report.ranks) == ["free"]
    assert [layer.trainable for layer in small.layers] == [True, True, False, False]
    for layer in kept:
        assert np.array_equal(small.get_layer(layer.name).kernel.numpy(), layer.kernel.numpy())


def test_a_layer_without_a_gradient_is_not_taken_for_useless():
    model = plain()
    labels = keras.Model(model.inputs[0], keras.ops.argmax(model.outputs[0], axis=-1))
    with pytest.raises(ValueError, match="no gradient from the outputs reaches 'first', 'second'"):
        shrink(labels, 0.5, sample=X)


def test_shared_layers_masks_and_several_inputs_survive_saving(tmp_path):
    tokens, other = keras.Input((None,), dtype="int32", name="tokens"), keras.Input((24,), name="b")
    shared = FaMeDense(24, "tanh", factors=2, name="shared")
    words = shared(layers.Embedding(5, 24, mask_zero=True)(tokens))
    model = keras.Model([tokens, other], layers.GlobalAveragePooling1D()(words) + shared(other))
    ids = np.tile([1, 2, 3, 4, 0, 0], (200, 1))
    batches = ({"b": X[:50], "tokens": ids[:50, :length]} for length in (3, 6))
    shrink(randomized(model), 0.5, sample=batches).save(tmp_path / "small.keras")
    small = keras.saving.load_model(tmp_path / "small.keras")
    assert small.count_params() == 5 * 24 + 2 * 48 + 24
    assert_same_predictions(small, model, [ids, X], 1e-4)


def test_a_factorized_attention_block_is_restored_and_the_layers_around_it_are_cut():
    entry = keras.Input((3, 24))
    x = layers.Dense(24, layers.LeakyReLU(), name="before")(entry)
    x = layers.MultiHeadAttention(1, 4, name="attention")(x, x)
    model = keras.Model(entry, layers.Dense(24, name="after")(x))
    noisy = factorize(model, deep=True, include_outputs=True)
    small = shrink(noisy, 0.85, sample=normal(100, 3, 24))
    assert small.shrink_report.ranks["after"] >= 4  # What one head of 4 can fill.
    assert type(small.get_layer("attention")) is layers.MultiHeadAttention
    assert_same_predictions(small, model, normal(5, 3, 24), 0.05)


def test_a_subclassed_model_is_traced_on_the_sample():
    class Residual(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner = FaMeDense(24, "relu", factors=2)

        def call(self, inputs):
            return inputs + self.inner(inputs)

    model = Residual()
    model(X)
    assert_same_predictions(shrink(model, 0.3, sample=pd.DataFrame(X)), model, X, 1e-4)


def test_a_shrunk_model_can_be_trained_and_shrunk_again():
    small = shrink(plain(), 0.7, sample=X)
    small.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    losses = small.fit(X, X[:, :3].argmax(axis=1), 200, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert shrink(small, 0.7, sample=X).count_params() <= 0.7 * small.count_params()


def test_mixed_precision_and_a_fixed_batch_size_are_kept():
    keras.config.set_dtype_policy("mixed_float16")
    model = keras.Sequential([keras.Input((24,), batch_size=16), FaMeDense(24, factors=2)])
    keras.config.set_dtype_policy("float32")
    small = shrink(model, 0.2, sample=X[:50])
    assert [layer.dtype_policy.name for layer in small.layers] == ["mixed_float16"] * 2
    assert (small.input_shape, small.shrink_report.rows) == ((16, 24), 10)
    assert_same_predictions(small, model, X[:16], 2e-2)


def test_a_long_sorted_array_is_read_to_its_end_and_an_endless_stream_is_not():
    model = stack(layers.Dense(24))
    x = np.zeros((12_000, 24), "float32")
    x[:6000, 0], x[6000:, 1] = normal(2, 6000)
    small = shrink(model, 24 + 2 * 48, sample=x)
    assert_same_predictions(small, model, x[-100:], 0.02)
    endless = itertools.repeat((x[::10], np.zeros(1200)))
    assert shrink(model, 0.5, sample=endless).shrink_report.rows == 1000


@pytest.mark.parametrize(
    ("size", "sample", "message"),
    [
        (0, X, "`size` must be a finite number above 0"),
        (math.nan, X, "`size` must be a finite number above 0"),
        (2.5, X, "a share of at most 1, or a whole number"),
        (0.5, None, "has no rows"),
        (0.5, X[:0], "has 0 rows"),
        (0.5, X[:9], "has 9 rows, and needs at least 10"),
        (0.5, (X, X[:, 0]), "and no targets"),
        (0.5, {"wrong": X}, r"Received: \['wrong'\]"),
        (0.5, X[:, :5], r"in `sample` it has \(200, 5\)"),
        (0.5, np.full(X.shape, "a"), "must be numbers"),
        (0.5, np.where(X > 3, np.nan, X), "^The model computes NaN or infinite values on `sample`"),
        (0.5, np.zeros_like(X), "All rows of `sample` are the same"),
        (0.5, iter(X), r"it has \(24,\).*yields batches"),
    ],
)
def test_bad_arguments_are_named(size, sample, message):
    with pytest.raises(ValueError, match=message):
        shrink(plain(), size, sample=sample)


def test_rows_that_all_differ_in_length_are_divided_like_any_others():
    model = stack(FaMeDense(24, factors=2), layers.GlobalAveragePooling1D(), shape=(None, 24))
    small = shrink(model, 0.3, sample=(X[None, :length] for length in range(3, 13)))
    assert small.shrink_report.rows == 2
    assert_same_predictions(small, model, X[None], 1e-4)


def test_large_outputs_limit_the_rows_as_large_inputs_do():
    model = stack(layers.RepeatVector(10_000))  # 240,000 numbers for each row.
    learning, _, held_out_rows = read_batches(iter([normal(5000, 24)]), model)
    assert (held_out_rows, max(map(len, learning))) == (256 // 5, 2)


def test_weights_that_tracing_turns_into_constants_count_towards_the_budget():
    class Projected(keras.Model):
        def __init__(self):
            super().__init__()
            self.inner, self.matrix = layers.Dense(24), self.add_weight((24, 50))

        def call(self, inputs):
            return keras.ops.matmul(self.inner(inputs), self.matrix)

    model = Projected()
    model(X)
    with pytest.raises(ValueError, match="or 1272 weights"):
        shrink(model, 1000, sample=X)
    report = shrink(model, 1320, sample=X).shrink_report
    assert (report.weights, report.original_weights) == (1320, model.count_params())


def test_a_frozen_kernel_stays_frozen_beside_a_bias_that_trains():
    model = stack(layers.Dense(24))
    model.layers[0].kernel.trainable = False
    assert [weight.name for weight in shrink(model, 0.5, sample=X).trainable_weights] == ["bias"]


def test_the_share_is_of_the_collapsed_model():
    model = stack(FaMeDense(24, factors=100))
    assert shrink(model, 0.5, sample=X).count_params() <= collapse(model).count_params() / 2
