import numpy as np
import pytest

from keras_fame.tabular import _recipe
from keras_fame.tabular._linear import fit_linear
from keras_fame.tabular._rows import Rows

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1000, 30)).astype("float32")
WEIGHTS = RANDOM.normal(size=(30, 1)) / np.sqrt(30)
CLEAN = (X @ WEIGHTS).astype("float32")
ROWS = Rows(
    features=X,
    targets=(CLEAN + RANDOM.normal(size=CLEAN.shape)).astype("float32"),
    has_label=np.arange(1000) < 100,
    classes=None,
    aux=np.c_[50 + 7 * CLEAN, RANDOM.normal(size=1000)].astype("float32"),
)


def test_the_linear_path_learns_from_a_selected_column_what_noisy_labels_hide():
    taught, alone = (
        np.square(fit_linear(ROWS, np.array([first, False]), 0)[0] - WEIGHTS).sum()
        for first in (True, False)
    )
    assert taught < alone / 4


@pytest.mark.parametrize("share", [0.0, 0.3, 1.0])
def test_blending_finds_the_share_of_each_path(share):
    network, linear = RANDOM.normal(size=(2, 50, 1))
    weights, losses = _recipe._blend(network, linear, (1 - share) * network + share * linear, False)
    assert weights == pytest.approx([1 - share, share])
    assert losses.max() < 1e-12


def test_a_noisy_linear_table_ends_up_mostly_linear_and_its_choices_repeat(monkeypatch):
    monkeypatch.setattr(_recipe, "_STEPS", 480)
    trained = _recipe.train(ROWS, 0)
    assert trained.selected_aux.tolist() == [True, False]
    assert trained.settings["path_weights"][1] >= 0.5
    assert np.square(trained.network(X) - CLEAN).mean() < 0.1
    again = _recipe.train(ROWS, 0, trained.settings)
    np.testing.assert_array_equal(again.network(X), trained.network(X))
