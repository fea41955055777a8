"""Estimators match the columns of any frame by name, and read new rows as they did the old."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from keras_fame.tabular import FaMeRegressor

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "flow": [f"{value:.2f}".replace(".", ",") for value in RANDOM.normal(2, 0.5, 40)],
        2024: RANDOM.normal(size=40),
        "line": pd.Categorical(np.arange(40) % 3),
        "day": pd.date_range("2024-01-01", periods=40).strftime("%d/%m/%Y"),
        "remark": None,
    }
)
TOOK = pd.to_timedelta(600 + 60 * X[2024], unit="s")

pytestmark = [
    pytest.mark.usefixtures("eager"),
    pytest.mark.filterwarnings("ignore:Column .* (is empty|copies the target)"),
]


@pytest.fixture(scope="module")
def regressor(eager):
    return FaMeRegressor(steps=4, random_state=0).fit(pa.table(X.rename(columns=str)), TOOK)


@pytest.mark.parametrize(
    "rows",
    [
        X.iloc[:, ::-1],
        pa.table(X.iloc[:, ::-1].rename(columns=str)),
        X.iloc[:, ::-1].rename(columns=str).to_records(),
        X.assign(line=X["line"].map("{:.1f}".format), remark="leak"),
    ],
    ids=["reordered", "arrow", "records", "respelled"],
)
def test_the_same_rows_in_another_form_get_the_same_predictions(regressor, rows):
    np.testing.assert_array_equal(regressor.predict(rows), regressor.predict(X))


def test_a_doubtful_cell_is_read_as_training_showed(regressor):
    written = X[:1].assign(flow="2,125", day="01/02/2024")

    expected = regressor.predict(X[:1].assign(flow=2.125, day="2024-02-01"))
    assert regressor.predict(written) == expected
    with pytest.raises(ValueError, match="decimal mark or a thousands separator"):
        regressor.predict(written.assign(flow="2.125"))


def test_a_target_of_durations_is_in_seconds_and_one_of_dates_is_refused(regressor):
    assert regressor.predict(X).mean() == pytest.approx(600, abs=60)
    for stored in (
        TOOK,
        TOOK.astype(object),
        TOOK.to_frame(),
        TOOK.astype("duration[ns][pyarrow]"),
    ):
        assert regressor.score(X, stored) == regressor.score(X, TOOK.dt.total_seconds())
    with pytest.raises(ValueError, match="target holds dates"):
        FaMeRegressor().fit(X, pd.Timestamp("2024-01-01") + TOOK)


def test_columns_that_are_only_numbered_match_by_their_numbers():
    rows = pd.DataFrame(RANDOM.normal(size=(40, 2)), columns=[2023, 2024])
    regressor = FaMeRegressor(steps=4, random_state=0).fit(rows, rows.sum(axis=1))

    np.testing.assert_array_equal(regressor.predict(rows.iloc[:, ::-1]), regressor.predict(rows))
    np.testing.assert_array_equal(regressor.predict(rows.to_numpy()), regressor.predict(rows))
    with pytest.raises(ValueError, match="no column '2023'"):
        regressor.predict(rows.set_axis([2024, 2025], axis="columns"))
