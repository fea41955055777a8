"""`evaluate`, on folders that were trained on the `plant` table, and fresh rows like it."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from _keras_fame_cli import main
from keras_fame_runtime import Predictor
from keras_fame_runtime.internal import Promise, Reference, describe

FIXTURES = Path(__file__).parents[1] / "fixtures"
NUMBERS, CLASSES = FIXTURES / "train_v2/regression", FIXTURES / "train_v2/classification"
FLOW = "Flow (m³/h)"

pytestmark = pytest.mark.filterwarnings("ignore::keras_fame_runtime.TableWarning")


def plant(rows=200):
    random = np.random.default_rng(1)
    flow, site = random.normal(5000, 300, rows), random.choice(["Köln", "north", "a, b"], rows)
    signal = (flow - 5000) / 300 + (site == "north")
    return pd.DataFrame(
        {
            FLOW: flow.round(1),
            "site": site,
            "running": random.random(rows) < 0.5,
            "day": pd.date_range("2024-05-01", periods=rows, freq="h"),
            "grade": np.where(signal > 0, "pass", "fail"),
            "yield": (900 + 40 * signal + random.normal(0, 4, rows)).round(2),
        }
    )


@pytest.fixture
def evaluate(tmp_path, capfd):
    """The command's output, as figures with --json, or its messages if it is to fail."""

    def evaluate(folder, rows, *flags, status=0, warning=""):
        rows.to_csv(tmp_path / "new.csv", index=False)
        assert main(["evaluate", str(folder), str(tmp_path / "new.csv"), *flags]) == status
        output, messages = capfd.readouterr()
        assert warning in messages
        return messages if status == 1 else json.loads(output) if "--json" in flags else output

    return evaluate


@pytest.fixture
def with_roles(tmp_path):
    def with_roles(**roles):
        path = shutil.copytree(NUMBERS, tmp_path / "model") / "table.json"
        saved = json.loads(path.read_text())
        path.write_text(json.dumps(saved | {"roles": saved["roles"] | roles}))
        return path.parent

    return with_roles


def rmse(errors, weights=None):
    return pytest.approx(np.sqrt(np.average(errors**2, weights=weights)), rel=1e-5)


def test_the_figures_are_those_of_the_predictions_on_the_labelled_rows(evaluate):
    rows = plant()
    rows.loc[:9, "yield"], rows.loc[:3, FLOW] = [np.nan] * 5 + [-999] * 5, 9_000
    found = evaluate(NUMBERS, rows, "--json", "--interval=0.8")
    predicted, truth = Predictor(NUMBERS).predict(rows, 0.8, checks=True), rows["yield"][10:]
    errors = predicted["prediction"][10:] - truth

    assert (found["rows"], found["score"]["rows"]) == (200, 190)
    assert found["score"]["errors"] == {"RMSE": rmse(errors)}
    assert found["score"]["bias"] == pytest.approx(errors.mean(), abs=1e-4)
    inside = truth.between(predicted["lower"][10:], predicted["upper"][10:])
    assert found["score"]["coverage"] == pytest.approx(inside.mean())
    assert found["guess_errors"] == {"RMSE": rmse(found["promise"]["guess"][0] - truth)}
    assert found["unfamiliar_rows"] == predicted["unfamiliar"].sum() >= 4
    assert sum(period["score"]["rows"] for period in found["periods"]) == 190
    assert (found["degraded"], found["drifted"]) == (False, [])


def test_a_wrong_unit_is_named_and_fails_a_scheduled_job_only_when_asked(evaluate):
    rows = plant().assign(**{FLOW: lambda rows: rows[FLOW] * 10})
    text = evaluate(NUMBERS, rows, "--fail-if-degraded", status=3)

    assert "The model has degraded" in text
    assert "A constant guess does better" in text
    assert f"200 of 200 (100.0%); out of range: '{FLOW}'" in text
    assert f"'{FLOW}': 100% of values are above" in text
    assert evaluate(NUMBERS, rows) == text
    assert "not clearly degraded" in evaluate(NUMBERS, rows, "--fail-if-degraded", "--tolerance=99")
    assert "not clearly degraded" in evaluate(NUMBERS, plant(1), "--fail-if-degraded")


def test_a_name_that_the_terminal_cannot_show_is_escaped(evaluate, monkeypatch):
    monkeypatch.setattr("sys.stdout", screen := io.TextIOWrapper(io.BytesIO(), "ascii"))
    evaluate(NUMBERS, plant().assign(**{FLOW: 9_000}))

    screen.flush()
    assert rb"'Flow (m\xb3/h)': 100% of values" in screen.buffer.getvalue()


def test_periods_follow_the_stored_time_column_or_else_the_file(evaluate, with_roles):
    rows = plant(60).assign(at=pd.date_range("2025-01-01", periods=60).strftime("%d/%m/%Y"))
    rows.loc[40:, "yield"] += 50
    folder = with_roles(time="AT")

    def periods(rows, **expected):
        found = evaluate(folder, rows, "--json", **expected)["periods"]
        return [(each["first"], each["score"]["errors"]["RMSE"] > 30) for each in found]

    by_time = [("2025-01-01", False), ("2025-01-21", False), ("2025-02-10", True)]
    assert periods(rows[::-1]) == by_time
    by_row = [("2", True), ("22", False), ("42", False)]
    assert periods(rows[::-1].drop(columns="at"), warning="in the file's order") == by_row


def test_rows_from_the_time_of_training_get_a_warning(evaluate):
    folder = FIXTURES / "served_v2/several"
    rows = pd.read_csv(folder.with_name("rows.csv"))
    both = pd.concat([rows.assign(Date="2024-03-02"), rows])

    warning = "18 of 36 scored rows of 'level', from 2024-03-02 01:00 to 2024-03-02 09:00, lie in"
    evaluate(folder, both, warning=warning)


def test_several_targets_are_scored_under_their_own_names(evaluate):
    folder = FIXTURES / "served_v2/several"
    rows = pd.read_csv(folder.with_name("rows.csv"))
    both = evaluate(folder, rows, "--json")["targets"]

    assert evaluate(folder, rows, "--json", "--target=grade,level")["targets"] == both
    assert evaluate(folder, rows, "--json", "--target=grade")["targets"] == {"grade": both["grade"]}


def test_rows_count_by_the_stored_weight(evaluate, with_roles):
    rows, folder = plant().assign(tonnes=np.arange(200) % 4), with_roles(weight="tonnes")
    rows.loc[::4, "yield"] += 100
    errors = Predictor(NUMBERS).predict(rows)["prediction"] - rows["yield"]

    found = evaluate(folder, rows, "--json")["score"]
    assert (found["rows"], found["errors"]["RMSE"]) == (150, rmse(errors, rows["tonnes"]))
    found = evaluate(folder, rows.drop(columns="tonnes"), "--json", warning="rows count alike")
    assert found["score"]["errors"]["RMSE"] == rmse(errors)


def test_a_classifier_is_scored_on_labels_it_never_saw_but_not_on_gaps(evaluate):
    rows = plant()
    rows.loc[:4, "grade"] = ["NA", "?", None, "\x1b[2Jscrap", "\x1b[2Jscrap"]
    found, predicted = evaluate(CLASSES, rows, "--json"), Predictor(CLASSES).predict(rows)[3:]
    given = [row.get(f"probability_{rows['grade'][at]}", 1e-6) for at, row in predicted.iterrows()]

    wrong = predicted["prediction"] != rows["grade"][3:]
    expected = {"log loss": -np.log(np.maximum(given, 1e-6)).mean(), "error rate": wrong.mean()}
    assert found["score"]["errors"] == pytest.approx(expected, rel=1e-5)
    assert found["unseen_labels"] == {"\x1b[2Jscrap": 2}
    assert r"count as errors: 2, with '\x1b[2Jscrap'" in evaluate(CLASSES, rows)
    swapped = plant().replace({"grade": {"pass": "fail", "fail": "pass"}})
    assert "has degraded: its log loss" in evaluate(CLASSES, swapped)


def test_an_earlier_folder_is_scored_as_far_as_it_can_be(evaluate, tmp_path):
    folder = shutil.copytree(FIXTURES / "train_v1/classification", tmp_path / "model")
    flags = "--target=grade", "--fail-if-degraded"

    assert "Pass --target" in evaluate(folder, plant(), status=1)
    assert "Restore its report.json, or train" in evaluate(folder, plant(), *flags, status=1)
    assert "Train again for intervals, checks and drift" in evaluate(folder, plant(), flags[0])
    shutil.copy(FIXTURES / "served_v1/folder/report.json", folder)
    assert "training promised 19.2%" in evaluate(folder, plant(), *flags)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        ({"yield": None}, [], "No row has a value in 'yield'"),
        ({"yield": "high"}, [], "'high' is not a number"),
        ({}, ["--target=site"], "'site' is an input of the model"),
        ({}, ["--target=yeild"], "Did you mean 'yield'"),
        ({}, ["--interval=0.999"], "needs 999 held-out labels"),
    ],
)
def test_what_cannot_be_scored_is_an_error(evaluate, change, flags, message):
    assert message in evaluate(NUMBERS, plant(30).assign(**change), *flags, status=1)


def test_a_target_that_looks_like_a_code_gets_a_warning(evaluate):
    rows = plant()
    rows.loc[7, "yield"] = 99_999
    evaluate(NUMBERS, rows, warning="pass --na=99999")


def sample(rows, random):
    return pd.DataFrame(
        {
            "skewed": random.lognormal(size=rows),
            "tied": random.choice([0, 0.1, 7], rows, p=[0.8, 0.15, 0.05]),
            "sparse": np.where(random.random(rows) < 0.9, np.nan, random.normal(size=rows)),
            "few": pd.Categorical(random.choice(list("abc"), rows)),
            "many": pd.Categorical(random.integers(300, size=rows).astype(str)),
        }
    )


@pytest.mark.parametrize("trained", [30, 5_000])
@pytest.mark.parametrize("new", [1, 15, 300, 20_000])
def test_a_fresh_sample_of_any_size_has_not_drifted(trained, new):
    random = np.random.default_rng(0)
    for _ in range(5):
        table = sample(trained, random)
        reference = Reference.of(table, describe(table), None)
        assert not reference.drifts(sample(new, random), describe(table), None)


def test_shifts_gaps_and_new_categories_have_drifted_but_other_groups_have_not():
    random = np.random.default_rng(0)
    table, new = sample(300, random), sample(100, random)
    columns, reference = describe(table), Reference.of(table, describe(table), None)
    new = new.assign(skewed=new["skewed"] / 10, tied=np.nan, few=pd.Categorical(["z"] * 100))

    found = {drift.column: drift.what.split()[0] for drift in reference.drifts(new, columns, None)}
    assert found == {"skewed": "below", "tied": "missing", "few": "of"}
    groups = pd.Series(np.arange(100) // 50)
    two = sample(100, random).assign(skewed=groups + 5.0)
    assert reference.drifts(two, columns, None)
    assert not reference.drifts(two, columns, groups)


@pytest.mark.parametrize(("held_out", "new"), [(25, 5), (25, 2_000), (500, 20), (500, 500)])
def test_luck_seldom_counts_as_degraded_and_four_times_the_error_mostly_does(held_out, new):
    random = np.random.default_rng(0)

    def is_degraded(factor):
        then, now = random.laplace(size=held_out) ** 2, (factor * random.laplace(size=new)) ** 2
        promise = Promise(held_out, {"RMSE": then.mean() ** 0.5})
        return now.mean() ** 0.5 > promise.limit(now, np.ones(new), np.arange(new), 0.2)

    assert np.mean([is_degraded(1) for _ in range(200)]) <= 0.04
    assert np.mean([is_degraded(4) for _ in range(200)]) >= 0.6
