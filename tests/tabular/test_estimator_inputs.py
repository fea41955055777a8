"""What reaches training from the arguments of `fit`, and what reaches the model from `predict`."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from keras_fame.tabular import FaMeClassifier, FaMeRegressor
from keras_fame_runtime import TableWarning

pytestmark = pytest.mark.usefixtures("fits")

X = np.random.default_rng(0).normal(size=(30, 2))
Y = 1000 + X @ [30, -20]


@pytest.fixture
def fitted(plant):
    return FaMeRegressor().fit(plant.iloc[:, :4], plant["yield"], aux=plant[["lab", "grade"]])


def test_targets_train_standardized_and_come_back_in_their_units(fits):
    y = np.c_[Y, -Y / 1e6, np.full(30, 7)]
    regressor = FaMeRegressor().fit(X, y)

    np.testing.assert_allclose(fits[0][0].targets[:, 0], (Y - Y.mean()) / Y.std(), atol=1e-6)
    np.testing.assert_allclose(regressor.predict(X), y, rtol=1e-5)
    np.testing.assert_allclose(regressor.model_(X), y, rtol=1e-5)


@pytest.mark.parametrize(
    ("y", "has_label"),
    [
        (["b", None, "a"] * 10, None),
        (["b", np.nan, "a"] * 10, None),
        (pd.Series(["b", None, "a"] * 10, dtype="category"), None),
        (pd.Series([True, None, False] * 10, dtype="boolean"), None),
        ([5, np.nan, 2] * 10, None),
        ([5, -1, 2] * 10, [True, False, True] * 10),
    ],
)
def test_an_unlabelled_row_makes_no_class_and_is_not_scored(fits, y, has_label):
    x = np.tile(np.eye(3), (10, 1))
    classifier = FaMeClassifier().fit(x, y, has_label=has_label)

    assert classifier.classes_.tolist() == [y[2], y[0]]
    assert fits[0][0].has_label.tolist() == [True, False, True] * 10
    assert classifier.score(x, y, has_label=has_label) == 1


def test_a_text_auxiliary_column_is_one_hot_behind_one_gate(fitted, fits, plant):
    lab, grade = fits[0][0].aux.values()

    assert fitted.aux_names_.tolist() == ["lab", "grade"]
    np.testing.assert_allclose(lab[:, 0], plant["lab"], rtol=1e-6)
    np.testing.assert_array_equal(grade[:, 1], plant["grade"].map({"fail": 0, "pass": 1}))


def test_columns_match_by_name_and_extra_ones_are_ignored(fitted, plant):
    expected = fitted.predict(plant.iloc[:, :4])

    np.testing.assert_array_equal(fitted.predict(plant.iloc[:, ::-1]), expected)
    np.testing.assert_array_equal(fitted.predict(plant.rename(columns=str.upper)), expected)
    np.testing.assert_array_equal(fitted.predict(plant.astype("str")), expected)
    np.testing.assert_array_equal(fitted.predict(plant.iloc[:, :4].to_numpy()), expected)
    with pytest.raises(ValueError, match=r"no column 'site'\. Did you mean 'sites'"):
        fitted.predict(plant.rename(columns={"site": "sites"}))


def test_a_rows_prediction_does_not_depend_on_the_other_rows(fitted, plant):
    expected = fitted.predict(plant)

    np.testing.assert_allclose(fitted.predict(plant[::-1])[::-1], expected, rtol=1e-6)
    for row in range(5):
        np.testing.assert_allclose(fitted.predict(plant.iloc[[row]]), expected[row], rtol=1e-6)


def test_an_unseen_category_counts_as_missing_and_an_empty_column_is_noted(fitted, plant):
    with pytest.warns(TableWarning, match="row 0: 'moon' was not seen in training"):
        unseen = fitted.predict(plant.assign(site="moon"))
    with pytest.warns(TableWarning, match="'site' is empty"):
        missing = fitted.predict(plant.assign(site=None))

    np.testing.assert_array_equal(unseen, missing)


def test_a_date_may_arrive_as_unix_seconds_but_not_as_a_spreadsheet_serial(fitted, plant):
    row = plant.iloc[[10]]

    assert fitted.predict(row.assign(day=1704067200 + 10 * 86_400)) == fitted.predict(row)
    with pytest.raises(ValueError, match="row 10: '45302' is not a date"):
        fitted.predict(row.assign(day=45302))


def test_cross_validation_routes_each_folds_own_rows_through_a_pipeline(fits):
    pipeline = make_pipeline(StandardScaler(), FaMeRegressor())
    params = {"aux": np.arange(30), "groups": np.arange(30) % 3}
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(pipeline, X, Y, cv=GroupKFold(3), params=params)

    assert scores == pytest.approx([1, 1, 1])
    assert sorted(sorted(set(rows.aux[:, 0] % 3)) for rows, _ in fits) == [[0, 1], [0, 2], [1, 2]]
    assert [len(set(rows.groups)) for rows, _ in fits] == [2, 2, 2]


def test_times_as_text_are_ordered_as_dates(fits):
    FaMeRegressor().fit(X[:3], Y[:3], time=["13/02/2024", "01/03/2024", "20/01/2024"])

    assert fits[0][0].time.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("estimator", "y", "column", "warning"),
    [
        (FaMeRegressor(), Y, {"n": np.arange(30)}, "'n' looks like an identifier"),
        (FaMeRegressor(), Y, {"userId": np.arange(30) ** 2}, "'userId' looks like an identifier"),
        (FaMeRegressor(), Y, {"n": [f"a{i}" for i in range(30)]}, "identifier. It is ignored"),
        (FaMeRegressor(), Y, {"f": 1.8 * Y + 32}, "'f' copies the target"),
        (FaMeClassifier(), Y > 1000, {"t": np.where(Y > 1000, "a", "b")}, "'t' copies the target"),
    ],
)
def test_a_suspect_column_gets_the_only_warning(estimator, y, column, warning):
    with pytest.warns(TableWarning, match=warning) as caught:
        estimator.fit(pd.DataFrame({"x": X[:, 0], "paid": np.arange(30) ** 2, **column}), y)

    assert [entry.category for entry in caught].count(TableWarning) == 1


@pytest.mark.parametrize(
    ("estimator", "arguments", "message"),
    [
        (FaMeRegressor(steps=0), {}, "steps must be"),
        (FaMeRegressor(tune=-1), {}, "tune must be"),
        (FaMeRegressor(selection="best"), {}, "selection must be"),
        (FaMeRegressor(), {"aux": X[:5]}, "aux has 5 rows and X has 30"),
        (FaMeRegressor(), {"has_label": np.arange(30)}, "True or False"),
        (FaMeRegressor(), {"y": Y * np.nan, "has_label": [True] * 30}, "missing in row 0"),
        (FaMeRegressor(), {"y": Y * np.nan}, "at least 2 rows with a target"),
        (FaMeRegressor(), {"groups": [1, None] * 15}, "'groups' is missing in row 1"),
        (FaMeRegressor(), {"time": ["dawn", "dusk"] * 15}, "dates or numbers"),
        (FaMeRegressor(), {"X": pd.DataFrame({"x": [*range(29), "oops"]})}, "row 29: 'oops'"),
        (FaMeRegressor(), {"X": pd.DataFrame({"x": [[1]] * 30})}, "lists or records"),
        (FaMeClassifier(), {"y": ["a"] * 30}, "only one class, 'a'"),
        (FaMeClassifier(), {"X": np.ones((2002, 1)), "y": [*range(1001)] * 2}, "1,001 classes"),
        (
            FaMeRegressor(),
            {"X": pd.DataFrame({"c": [f"c{i}" for i in range(1001)] * 2}), "y": np.ones(2002)},
            "'c' has 1,001 categories",
        ),
        (
            FaMeRegressor(),
            {"X": pd.DataFrame({"c": pd.Categorical([*range(1000)] * 201)}), "y": np.ones(201_000)},
            "beyond the limit of 200,000,000 values",
        ),
    ],
)
def test_a_faulty_argument_is_refused_before_training(fits, estimator, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(**{"X": X, "y": Y, **arguments})

    assert not fits
