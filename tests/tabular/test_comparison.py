import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from keras_fame.tabular import FaMeClassifier, FaMeRegressor, _comparison, compare

pytestmark = pytest.mark.usefixtures("fits")

ROW = np.arange(80)
X = np.random.default_rng(0).normal(size=(80, 2))
Y = np.where(ROW % 4, X @ [3, -2] + np.sin(ROW), np.nan)


def test_no_model_sees_a_held_out_row_until_the_winner_is_trained_again(fits, monkeypatch):
    seen, baselines = [], _comparison.baseline_predictions
    monkeypatch.setattr(
        _comparison, "baseline_predictions", lambda *a: seen.append(a[0].main) or baselines(*a)
    )
    estimator = FaMeRegressor(tune=3, random_state=0)
    comparison = compare(estimator, X, Y, aux=ROW)
    (percolated, _), (no_aux, _), (shuffled, _), (refit, _) = fits

    training = sorted(set(ROW) - set(comparison.held_out))
    assert (len(training), np.isnan(Y[comparison.held_out]).sum()) == (60, 5)
    assert percolated.aux[:, 0].tolist() == seen[0].index.tolist() == training
    assert sorted(shuffled.aux[:, 0]) == training != shuffled.aux[:, 0].tolist()
    assert no_aux.aux is None
    for rows in (percolated, no_aux, shuffled):
        x = X[training]
        np.testing.assert_allclose(rows.features, (x - x.mean(0)) / x.std(0), atol=1e-5)
    assert len(refit.features) == 80
    assert [settings["tune"] for _, settings in fits] == [3, 3, 3, 0]
    assert not hasattr(estimator, "model_")


def test_the_score_is_the_error_on_the_labelled_held_out_rows():
    comparison = compare(FaMeRegressor(random_state=0), X, Y, refit=False)
    residuals = (Y - comparison.estimator.predict(X))[comparison.held_out]

    assert comparison.scores.index.tolist() == ["no_aux", "linear", "boosting"]
    assert comparison.scores["error"]["no_aux"] == pytest.approx(np.nanmean(residuals**2) ** 0.5)
    assert comparison.scores["error"]["linear"] < comparison.scores["error"]["boosting"]
    assert (comparison.aux_effect, comparison.best) == (None, "no_aux")


@pytest.mark.parametrize(
    ("spoiled", "effect", "best"),
    [([0], "hurt", "no_aux"), ([1, 2], "helped", "percolated"), ([1], "unclear", "percolated")],
)
def test_the_better_network_is_the_one_returned(fits, monkeypatch, spoiled, effect, best):
    predict = _comparison._predict
    monkeypatch.setattr(
        _comparison, "_predict", lambda *a: predict(*a) + 9 * (len(fits) - 1 in spoiled)
    )
    comparison = compare(FaMeRegressor(random_state=0), X, Y, aux=ROW)

    assert (comparison.aux_effect, comparison.best) == (effect, best)
    assert len(comparison.estimator.aux_names_) == (best == "percolated")


def test_whole_groups_or_the_latest_rows_are_held_out():
    grouped = compare(FaMeRegressor(), X, Y, groups=ROW // 10, refit=False)
    timed = compare(FaMeRegressor(), X, Y, time=-ROW, refit=False)

    assert np.unique(grouped.held_out // 10, return_counts=True)[1].tolist() == [10, 10]
    assert timed.held_out.tolist() == list(range(20))


def test_a_class_with_one_row_does_not_stop_the_comparison():
    labels = np.where(ROW == 0, "rare", np.where(X[:, 0] > 0, "high", "low"))
    comparison = compare(FaMeClassifier(random_state=0), X, labels)

    assert comparison.metric == "error rate"
    assert comparison.scores["error"].max() <= 0.2
    assert comparison.estimator.classes_.tolist() == ["high", "low", "rare"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:8], "y": Y[:8]}, "needs 10 rows with a target, not 6"),
        ({"groups": np.zeros(80)}, "share one group or one time"),
        ({"y": np.ones(80)}, "single value"),
        ({"y": X}, "one target column"),
    ],
)
def test_rows_that_allow_no_comparison_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(FaMeRegressor(), **{"X": X, "y": Y, **arguments})


def test_another_kind_of_estimator_is_refused():
    with pytest.raises(TypeError, match="Expected a FaMeClassifier or FaMeRegressor"):
        compare(Ridge(), X, Y)


def test_the_report_needs_no_other_file_and_keeps_names_as_text(tmp_path):
    name = "<b>$\\x$ & 温度</b>"
    labels = np.where(X[:, 0] > 0, name, "$title")
    comparison = compare(FaMeClassifier(), X, labels, aux=pd.DataFrame({name: X[:, 1]}))
    comparison.write_report(tmp_path, title=name)
    page = (tmp_path / "report.html").read_text("utf-8")
    report = json.loads((tmp_path / "report.json").read_text("utf-8"))

    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "report.json"]
    assert "<b>" not in page
    assert page.count("&lt;b&gt;$\\x$ &amp; 温度") == 5  # Title, heading, gate and both axes.
    assert all(link.startswith(("#", "data:")) for link in re.findall('(?:href|src)="(.*?)"', page))
    assert page.count("<svg") == 3
    assert page.count(">percolation<") == 2
    assert " ".join(report["verdict"]) == comparison.verdict
    pd.testing.assert_frame_equal(pd.DataFrame(report["scores"], dtype=float).T, comparison.scores)
    assert np.sum(report["confusion"]["counts"]) == len(comparison.held_out)


def test_boosting_on_many_rows_learns_an_interaction_that_the_linear_model_cannot():
    x = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    errors = compare(FaMeRegressor(random_state=0), x, x.prod(axis=1), refit=False).scores["error"]

    assert errors["boosting"] < 0.1 * errors["linear"]
