import keras
import numpy as np
import pytest
from keras import layers, ops

from keras_fame import AdversarialModel, collapse
from keras_fame.layers import (
    ContrastNormalization,
    FaMeConv1D,
    FaMeConv2D,
    FaMeDense,
    MultiplicativeNoise,
    ZCAWhitening,
)
from tests.transforms.helpers import assert_same_predictions, normal, randomized


def sequential():
    stack = [MultiplicativeNoise(), FaMeConv2D(4, 3), layers.BatchNormalization(), layers.Flatten()]
    return keras.Sequential([keras.Input((5, 5, 2)), *stack, FaMeDense(3)]), normal(4, 5, 5, 2)


def nested_and_shared():
    shared = FaMeDense(4, "relu")
    inner = keras.Sequential([keras.Input((4,)), shared, layers.Dense(4)])
    inputs = {name: keras.Input((4,), name=name) for name in ("b", "a")}
    hidden = inner(inputs["a"]) * 2 + shared(inputs["b"])
    outputs = {"y": FaMeDense(2)(hidden), "z": inner(hidden)[:, :2]}
    return keras.Model(inputs, outputs), {"a": normal(3, 4), "b": -normal(3, 4)}


def time_distributed():
    inner = keras.Sequential([MultiplicativeNoise(), FaMeDense(3)])
    stack = [FaMeDense(5), inner, MultiplicativeNoise(), Residual(3)]
    wrapped = map(layers.TimeDistributed, stack)
    return keras.Sequential([keras.Input((2, 4)), *wrapped, layers.GRU(2)]), normal(3, 2, 4)


def adapted_normalization():
    normalization = layers.Normalization()
    normalization.adapt(5 + 3 * normal(20, 4))
    model = keras.Sequential([keras.Input((4,)), normalization, FaMeDense(3, layers.PReLU())])
    return model, normal(3, 4)


def whitened_images():
    whitening = ZCAWhitening()
    whitening.adapt(normal(50, 3, 3, 2))
    stack = [keras.Input((3, 3, 2)), ContrastNormalization(), whitening, FaMeConv2D(2, 2)]
    return keras.Sequential(stack), 4 + normal(2, 3, 3, 2)


def wrapped_for_training():
    network, x = subclassed()
    return AdversarialModel(network), x


def wrapper_inside_a_model():
    network, x = sequential()
    return keras.Sequential([keras.Input((5, 5, 2)), AdversarialModel(network)]), x


class Residual(keras.Layer):
    def __init__(self, width):
        super().__init__()
        self.parts = {"stack": [FaMeDense(6, "relu"), layers.Dropout(0.5), FaMeDense(width)]}
        self.gain = self.add_weight(shape=(width,), initializer="ones")
        self.supports_masking = True

    def build(self, input_shape):
        for layer in self.parts["stack"]:
            layer.build(input_shape)
            input_shape = layer.compute_output_shape(input_shape)

    def compute_output_shape(self, input_shape):
        return input_shape

    def call(self, x, scale=1.0, training=None):
        hidden = x
        for layer in self.parts["stack"]:
            hidden = layer(hidden)
        return x + hidden * self.gain * (7 if training else scale)


class MaskedSum(keras.Layer):
    def __init__(self):
        super().__init__()
        self.dense = FaMeDense(2)

    def call(self, x, mask=None):
        return ops.sum(self.dense(x) * ops.cast(ops.expand_dims(mask, -1), "float32"), axis=1)

    def compute_mask(self, inputs, previous_mask):
        return None


class TwoInputs(keras.Model):
    def __init__(self):
        super().__init__()
        self.block, self.head = Residual(4), FaMeDense(2)

    def call(self, inputs):
        return self.head(self.block(inputs["a"]) - self.block(inputs["b"], scale=3.0))


class Wrapping(keras.Model):
    def __init__(self, function):
        super().__init__(name="wrapping")
        self.dense, self.function = FaMeDense(4), function

    def call(self, x):
        return self.function(self.dense(x))


def subclassed():
    model, x = TwoInputs(), {"a": normal(3, 4), "b": -normal(3, 4)}
    model(x)
    return model, keras.tree.map_structure(lambda array: array[:2], x)


def masked_blocks():
    embedding = layers.Embedding(5, 4, mask_zero=True)
    stack = [keras.Input((4,), dtype="int32"), embedding, Residual(4), Residual(4), MaskedSum()]
    return keras.Sequential(stack), np.array([[3, 4, 0, 0], [1, 2, 3, 0]], "int32")


class Heads(keras.Layer):
    def __init__(self):
        super().__init__()
        self.split, self.merge = FaMeDense(6), FaMeDense(2)

    def call(self, x):
        batch, steps, _ = ops.shape(x)
        heads = ops.softmax(ops.reshape(self.split(x), (batch, -1, 2, 3)))
        self.add_loss(ops.mean(heads))
        return self.merge(ops.reshape(heads, (batch, steps, 6)))


def reshaped_by_batch_size_with_a_loss():
    return keras.Sequential([keras.Input((None, 4)), Heads()]), normal(3, 5, 4)


@pytest.mark.parametrize(
    "make",
    [
        sequential,
        nested_and_shared,
        time_distributed,
        adapted_normalization,
        subclassed,
        masked_blocks,
        reshaped_by_batch_size_with_a_loss,
        whitened_images,
        wrapped_for_training,
        wrapper_inside_a_model,
    ],
)
def test_every_kind_of_model_becomes_stock_layers_with_the_same_predictions(make, tmp_path):
    model, x = make()
    if make is not adapted_normalization:
        randomized(model)
    plain = collapse(model)
    assert_same_predictions(plain, model, x)
    assert not {id(weight) for weight in plain.weights} & {id(weight) for weight in model.weights}
    assert "keras_fame" not in plain.to_json()

    if make is not nested_and_shared:  # Keras cannot load a layer shared with a nested model.
        plain.save(tmp_path / "plain.keras")
        assert_same_predictions(keras.saving.load_model(tmp_path / "plain.keras"), model, x)


def test_a_sequential_model_keeps_its_type_and_names_and_loses_its_noise():
    model, _ = sequential()
    model.compile("sgd", lambda y, prediction: prediction)
    config = model.get_config()
    plain = collapse(model)
    assert isinstance(plain, keras.Sequential)
    assert plain.name == model.name
    assert [layer.name for layer in plain.layers] == [layer.name for layer in model.layers[1:]]
    assert [type(plain.layers[i]) for i in (0, -1)] == [layers.Conv2D, layers.Dense]
    assert not plain.compiled
    assert model.get_config() == config


def test_a_traced_block_still_adds_its_loss_afterwards():
    model, x = reshaped_by_batch_size_with_a_loss()
    collapse(model)
    model(x)
    assert list(map(float, model.losses)) == pytest.approx([1 / 3], rel=1e-5)


def test_a_shared_layer_stays_shared():
    model, _ = nested_and_shared()
    assert collapse(model).count_params() == 2 * (4 * 4 + 4) + (4 * 2 + 2)


def test_a_layer_unfrozen_inside_a_frozen_model_is_the_only_one_to_train():
    model = keras.Sequential([keras.Input((3,)), FaMeDense(4), layers.Dense(5), FaMeDense(2)])
    model.trainable = False
    model.layers[2].trainable = True
    plain = collapse(keras.Sequential([keras.Input((3,)), model]))
    assert not plain.layers[0].trainable
    assert [weight.shape for weight in plain.trainable_weights] == [(5, 2), (2,)]


def test_unregistered_functions_and_lambda_layers_carry_over():
    def cube(x):
        return x**3

    stack = [FaMeDense(3, cube), layers.Lambda(lambda x: x + 1), layers.Dense(2, cube)]
    model = keras.Sequential([keras.Input((4,)), *stack])
    assert_same_predictions(collapse(model), model, normal(3, 4))


def test_mixed_precision_is_kept():
    keras.config.set_dtype_policy("mixed_float16")
    model = keras.Sequential([keras.Input((4,)), FaMeDense(4), Residual(4), FaMeDense(2)])
    keras.config.set_dtype_policy("float32")
    plain = collapse(model)
    assert plain.layers[-1].dtype_policy.name == "mixed_float16"
    assert_same_predictions(plain, model, normal(3, 4), tolerance=1e-2)


def test_keep_factors_splits_only_the_layers_that_shrink():
    thin = FaMeConv1D(16, 3, padding="causal", dilation_rate=2, groups=2, factors=4, name="thin")
    dense = [FaMeDense(16, "relu", factors=2, name="low"), FaMeDense(4, name="full")]
    model = randomized(keras.Sequential([keras.Input((6, 8)), thin, *dense]))
    plain = collapse(model, keep_factors=True)
    names = [layer.name for layer in plain.layers]
    assert names == ["thin_factors", "thin", "low_factors", "low", "full"]
    assert plain.count_params() < collapse(model).count_params()
    assert_same_predictions(plain, model, normal(2, 6, 8))


def test_inputs_give_a_subclassed_model_its_names_types_and_free_sizes():
    model = Wrapping(ops.relu)
    model(normal(2, 5, 3))
    plain = collapse(model, inputs=keras.Input((None, 3), name="steps"))
    assert plain.input.name == "steps"
    assert_same_predictions(plain, model, normal(3, 7, 3))


def test_a_model_that_offers_a_serving_path_collapses_to_that_path():
    main, x = sequential()

    class Trainer(keras.Model):
        def serving_model(self):
            return main

    assert_same_predictions(collapse(Trainer()), main, x)


def test_a_call_that_branches_on_values_is_refused_by_name():
    model = Wrapping(lambda x: x if ops.sum(x) > 0 else -x)
    model.dense.build((None, 3))
    model.built = True
    with pytest.raises(ValueError, match=r"'wrapping'.*fails on symbolic inputs"):
        collapse(model, inputs=normal(2, 3))


def test_a_call_whose_trace_predicts_something_else_is_refused():
    counter = iter(range(100))
    model = Wrapping(lambda x: x + next(counter))
    model(normal(2, 3))
    with pytest.raises(ValueError, match=r"'wrapping'.*gives other predictions"):
        collapse(model)


def test_an_unbuilt_model_or_a_bare_layer_is_refused():
    with pytest.raises(ValueError, match="is not built"):
        collapse(keras.Sequential([FaMeDense(2)]))
    with pytest.raises(TypeError, match=r"must be a keras\.Model"):
        collapse(FaMeDense(2))


def test_a_layer_of_this_package_with_no_stock_form_is_never_left_behind():
    class Louder(MultiplicativeNoise):
        pass

    model = keras.Sequential([keras.Input((3,)), Louder(), FaMeDense(2)])
    assert "keras_fame" not in collapse(model).to_json()

    class Cell(keras.Layer):
        state_size = 2

        def __init__(self):
            super().__init__()
            self.dense = FaMeDense(2)

        def build(self, input_shape):
            self.dense.build(input_shape)

        def call(self, x, states):
            y = self.dense(x) + states[0]
            return y, [y]

    model = keras.Sequential([keras.Input((4, 3)), layers.RNN(Cell(), name="loop")])
    with pytest.raises(ValueError, match=r"'loop'.*cannot be rebuilt"):
        collapse(model)


def test_a_multi_head_attention_block_keeps_its_predictions():
    class Block(keras.Layer):
        def build(self, input_shape):
            self.attention = layers.MultiHeadAttention(2, 3, dropout=0.2)
            self.attention.build(input_shape, input_shape)
            self.norm, self.dense = layers.LayerNormalization(), FaMeDense(4, "gelu")
            self.norm.build(input_shape)
            self.dense.build(input_shape)

        def call(self, x):
            x = self.norm(x + self.attention(x, x, use_causal_mask=True))
            return x + self.dense(x)

    model = randomized(keras.Sequential([keras.Input((None, 4)), Block(), Block()]))
    assert_same_predictions(collapse(model), model, normal(2, 5, 4))
