"""The report's parts, on predictions that no short training would give."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from keras_fame.comparison.internal import Losses
from keras_fame.tabular._comparison import figures, markup
from keras_fame.tabular._comparison.classes import Classes
from keras_fame.tabular._comparison.verdict import shipped_sentence
from keras_fame.tabular._data import Data
from keras_fame.tabular._task import Classification, Regression
from keras_fame.tabular._training.out_of_fold import OutOfFold
from keras_fame_runtime.internal import Notation

ODD = "<script>$\\x$ & 温度\n" + "w" * 300


@pytest.mark.parametrize(("classes", "rows"), [(2, 3), (2, 200), (1000, 500)])
def test_a_constant_prediction_has_no_lift_and_names_stay_text(classes, rows):
    task = Classification(np.array([f"{ODD}{i}" for i in range(classes)]), np.ones(classes))
    targets, ones = np.arange(rows) % classes, np.ones(rows)
    test = Data(pd.DataFrame(), False, task, targets, ones > 0, ones, None, None, None, Notation())
    answers = np.full((rows, classes), 1 / classes)
    unseen = OutOfFold(task, np.arange(rows), answers, test.truth(), ones)
    report = Classes().figures(unseen, {}, test, test, answers[0])
    page = "".join(Classes().panels(report))

    lifts = [each["lift"] for each in report["classes"]]
    assert lifts[:rows] == pytest.approx([1] * min(rows, classes))
    assert lifts[rows:] == [None] * (classes - rows)
    assert len(report["calibration"]["bins"]) == 1
    assert "<script" not in page
    assert "&lt;script&gt;$\\x$ &amp; 温度" in page
    assert len(page) < 60_000


def test_bars_of_nothing_can_be_drawn_and_their_names_stay_text():
    page = markup.bars([markup.Bar(ODD, "0", 0.0)])

    assert "<script" not in page
    assert "w" * 100 not in page


@pytest.mark.parametrize(
    ("slope", "bend", "expected"), [(0.01, 0, "average"), (1, 0, "linear"), (1, 0.5, None)]
)
def test_a_network_that_answers_like_a_simpler_model_is_named_so(slope, bend, expected):
    x, noise = np.random.default_rng(0).normal(size=(2, 60, 1))
    truth = (slope > 0.1) * x + bend * (x**2 - 1) + 0.5 * noise
    answers = {"no_aux": slope * x + bend * (x**2 - 1), "linear": x, "guess": 0 * x}
    unseen = {
        name: OutOfFold(Regression.of(truth), np.arange(60), each, truth, np.ones(60))
        for name, each in answers.items()
    }
    losses = Losses("RMSE", {name: each.losses() for name, each in unseen.items()}, np.arange(60))

    assert figures.in_effect(unseen, losses, "no_aux") == expected


@pytest.mark.parametrize(
    ("kept", "weights", "used"),
    [
        (True, {"linear": 0.4, "linear, taught": 0.6, "network": 0}, True),
        (True, {"linear": 0.7, "network": 0.3}, True),
        (True, {"linear": 1, "linear, taught": 0, "network": 0}, False),
        (False, {"linear": 0.2, "network": 0.8}, False),
    ],
)
def test_auxiliary_columns_count_as_used_only_if_a_member_with_weight_learnt_from_them(
    kept, weights, used
):
    trained = SimpleNamespace(
        network=SimpleNamespace(
            selected_aux=np.array([kept]), gate_history=np.ones((2, 1)), history={}
        ),
        committee=pd.DataFrame({"weight": weights}).rename_axis("member"),
        choices=SimpleNamespace(as_dict=dict),
        served=SimpleNamespace(model=SimpleNamespace(count_params=lambda: 9)),
    )
    report = figures.shipped(trained, SimpleNamespace(aux=pd.DataFrame({"lab": []})))
    sentence = shipped_sentence({**report, "best": "percolated", "in_effect": None})

    assert ("trained with auxiliary columns" in sentence) == used
    assert ("did not use them" in sentence) != used
