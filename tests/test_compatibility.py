"""What every later release must keep: the public names, and the files that this one saved."""

import argparse
from pathlib import Path

import keras
import numpy as np
import pytest

import _keras_fame_cli
import keras_fame
from docs.write_api import public_objects, signature

FIXTURES = Path(__file__).with_name("fixtures")


def public_surface():
    lines = [path + signature(value) for path, value in public_objects()]
    for name, command in _keras_fame_cli._COMMANDS.items():
        parser = argparse.ArgumentParser(add_help=False)
        command.add_arguments(parser)
        lines += [
            f"keras-fame {name} {' '.join(a.option_strings) or a.dest}" for a in parser._actions
        ]
    return lines


def test_public_names_signatures_and_flags_are_the_pinned_ones():
    assert public_surface() == (FIXTURES / "public_api.txt").read_text().splitlines()


@pytest.mark.filterwarnings("error:Skipping variable loading")
@pytest.mark.parametrize("name", ["layers", "percolative"])
def test_a_saved_model_predicts_as_it_did(name):
    model = keras.saving.load_model(FIXTURES / f"models_v1/{name}.keras")
    saved = np.load(FIXTURES / f"models_v1/{name}.npz")
    np.testing.assert_allclose(model(saved["x"]), saved["predictions"], rtol=1e-4, atol=1e-5)


def test_a_model_saved_during_percolation_finishes_its_schedule():
    model = keras.saving.load_model(FIXTURES / "models_v1/percolative.keras")
    saved = np.load(FIXTURES / "models_v1/percolative.npz")
    assert model.phase == "percolation"
    assert model.optimizer.iterations == saved["iterations"]
    np.testing.assert_array_equal(model.gate_probabilities, saved["gates"])
    history = model.fit({"main": saved["x"], "aux": saved["z"]}, saved["y"], epochs=2, verbose=0)
    assert history.history["phase"] == [2, 3]
    np.testing.assert_allclose(keras_fame.collapse(model)(saved["x"]), model(saved["x"]), atol=1e-5)
