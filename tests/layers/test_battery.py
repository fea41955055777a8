"""Every layer crossed with every property that a Keras layer should have."""

import json
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops

from keras_fame import layers

BACKEND = keras.backend.backend()
NOISY = {
    "dense": (layers.FaMeDense, {"units": 5, "activation": "tanh", "max_norm": 2.0}, (3, 4)),
    "dense_wide": (layers.FaMeDense, {"units": 3, "factors": 300, "use_bias": False}, (4,)),
    "conv1d": (
        layers.FaMeConv1D,
        {"filters": 4, "kernel_size": 3, "padding": "causal", "noise_distribution": "bernoulli"},
        (6, 2),
    ),
    "conv2d": (layers.FaMeConv2D, {"filters": 4, "kernel_size": 2, "groups": 2}, (5, 5, 4)),
    "conv3d": (
        layers.FaMeConv3D,
        {"filters": 2, "kernel_size": 2, "factors": 3, "noise_per": "channel"},
        (3, 3, 3, 2),
    ),
    "noise": (layers.MultiplicativeNoise, {"noise_stddev": 0.3}, (3, 4)),
}
CASES = {
    **NOISY,
    "contrast": (layers.ContrastNormalization, {"epsilon": 0.01}, (4, 4, 2)),
    "whitening": (layers.ZCAWhitening, {"epsilon": 0.01}, (2, 2, 3)),
}
every_layer = pytest.mark.parametrize("case", CASES)
every_noisy_layer = pytest.mark.parametrize("case", NOISY)


def make(case, **overrides):
    cls, arguments, shape = CASES[case]
    layer = cls(**arguments | overrides)
    x = np.random.default_rng(0).normal(size=(16, *shape)).astype("float32")
    if hasattr(layer, "adapt"):
        layer.adapt(x)
    return layer, x


def run(layer, x, **kwargs):
    return ops.convert_to_numpy(layer(x, **kwargs))


def all_side_by_side(**overrides):
    """One model of every layer, so that slow checks compile or start only once."""
    inputs, outputs, x = {}, {}, {}
    for case in CASES:
        layer, x[case] = make(case, **(overrides if case in NOISY else {}))
        inputs[case] = keras.Input(x[case].shape[1:], name=case)
        outputs[case] = layer(inputs[case])
    return keras.Model(inputs, outputs), x


def test_the_battery_covers_every_public_layer():
    covered = {cls.__name__ for cls, _, _ in CASES.values()}
    assert set(layers.__all__) - covered <= {"AuxGate"}  # Tested with percolation.


@every_layer
def test_symbolic_and_real_output_shapes_agree(case):
    layer, x = make(case)
    assert layer(keras.Input(x.shape[1:])).shape == (None, *run(layer, x).shape[1:])
    assert run(layer, x[:1], training=True).shape == layer.compute_output_shape(x[:1].shape)


@every_layer
def test_a_config_survives_json(case):
    layer, x = make(case, name="mine", trainable=False)
    layer(x)
    text = json.dumps(keras.saving.serialize_keras_object(layer))
    copy = keras.saving.deserialize_keras_object(json.loads(text))
    assert type(copy) is type(layer)
    assert json.dumps(copy.get_config()) == json.dumps(layer.get_config())
    for name, value in CASES[case][1].items():
        assert value in np.ravel(copy.get_config()[name])


@every_layer
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64"])
def test_another_precision_gives_its_dtype_and_the_same_values(case, policy):
    if policy == "float64" and BACKEND != "tensorflow":
        pytest.skip("Keras computes in float32 there, in its stock layers too")
    (plain, x), (layer, _) = make(case), make(case, dtype=policy)
    expected = run(plain, x)
    noisy = layer(x, training=True)
    assert keras.backend.standardize_dtype(noisy.dtype) == policy.removeprefix("mixed_")
    assert bool(ops.all(ops.isfinite(noisy)))
    layer.set_weights(plain.get_weights())
    np.testing.assert_allclose(run(layer, x).astype("float32"), expected, atol=0.08)


@every_noisy_layer
def test_noise_is_on_in_training_only_and_new_for_each_row_and_call(case):
    layer, x = make(case)
    x = np.repeat(x[:1], 2, axis=0)
    first, second = run(layer, x, training=True), run(layer, x, training=True)
    assert not np.allclose(first, second)
    assert not np.allclose(first[0], first[1])
    np.testing.assert_array_equal(run(layer, x), run(layer, x, training=False))
    quiet, _ = make(case, noise_stddev=0)
    np.testing.assert_array_equal(run(quiet, x, training=True), run(quiet, x))


@every_noisy_layer
def test_noisy_outputs_average_to_the_inference_output(case):
    layer, x = make(case, **({"activation": None} if case == "dense" else {}))
    noisy = run(layer, np.repeat(x[:1], 2000, axis=0), training=True)
    standard_error = noisy.std(axis=0) / np.sqrt(len(noisy))
    assert np.all(np.abs(noisy.mean(axis=0) - run(layer, x[:1])[0]) < 5 * standard_error)


@every_noisy_layer
def test_a_seed_repeats_the_noise(case):
    outputs = []
    for global_seed, seed in enumerate([7, 7, 8]):
        keras.utils.set_random_seed(global_seed)
        layer, x = make(case, seed=seed)
        layer.build(x.shape)
        layer.set_weights([np.full(w.shape, 0.1) for w in layer.weights])
        outputs.append(run(layer, x, training=True))
    np.testing.assert_array_equal(outputs[0], outputs[1])
    assert not np.allclose(outputs[0], outputs[2])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_fit_moves_every_trainable_weight_and_draws_noise_in_every_step(jit_compile):
    if jit_compile and BACKEND == "torch":
        pytest.skip("torch.compile needs a C++ compiler")
    model, x = all_side_by_side()
    before = [w.numpy() for w in model.weights]
    y = {case: np.ones((16, *model.output[case].shape[1:])) for case in CASES}
    model.compile("sgd", dict.fromkeys(CASES, "mse"), jit_compile=jit_compile)
    history = model.fit(x, y, batch_size=16, epochs=3, shuffle=False, verbose=0).history
    for weight, old in zip(model.weights, before, strict=True):
        assert np.allclose(weight.numpy(), old) != weight.trainable, weight.path
    assert len(set(history["noise_loss"])) == 3
    assert len(set(history["contrast_loss"])) == 1


@pytest.mark.slow
def test_a_saved_model_predicts_the_same_in_a_process_that_only_imports_the_package(tmp_path):
    model, x = all_side_by_side(seed=3)
    model(x, training=True)
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "x.npz", **x)
    # Off TensorFlow's backend, the package must also work where TensorFlow is missing.
    hide = "" if BACKEND == "tensorflow" else "sys.modules['tensorflow'] = None"
    script = f"""
import sys
{hide}
import keras, keras_fame, numpy as np
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
x = dict(np.load(sys.argv[1] + "/x.npz"))
for training in (False, True):
    y = keras.tree.map_structure(keras.ops.convert_to_numpy, model(x, training=training))
    np.savez(f"{{sys.argv[1]}}/{{training}}.npz", **y)
"""
    environment = os.environ | {"KERAS_BACKEND": BACKEND, "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, env=environment)
    for training in (False, True):  # The noise goes on where it was saved.
        with np.load(tmp_path / f"{training}.npz") as loaded:
            for case, expected in model(x, training=training).items():
                np.testing.assert_allclose(loaded[case], ops.convert_to_numpy(expected), atol=1e-5)


@every_noisy_layer
@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("noise_stddev", -0.1),
        ("noise_stddev", float("nan")),
        ("noise_stddev", "1"),
        ("noise_distribution", "uniform"),
    ],
)
def test_bad_noise_is_refused_by_name(case, argument, value):
    with pytest.raises(ValueError, match=f"`{argument}` must be"):
        make(case, **{argument: value})
