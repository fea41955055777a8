"""The 17 tables of the suite, and how each seed divides them."""

import functools
import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import further

TABLES = (
    *("air_quality", "beijing", "sru", "water_treatment", "tecator", "abalone", "bank"),
    *("student_dropout", "support2", "cleveland", "horse_colic", "parkinsons"),
    *("tennessee_eastman", "flights", "wilms", "turbine", "student"),
)
FURTHER = tuple(further.TARGETS)
TRAINING_ROWS, TEST_ROWS, FEW_LABELS = 2000, 1500, 200


@dataclass(frozen=True)
class Split:
    """Training and test rows. `y` holds every label, and `has_label` says which may be used."""

    x: pd.DataFrame
    z: pd.DataFrame | None
    y: np.ndarray
    has_label: np.ndarray
    order: dict[str, np.ndarray]
    """The estimators' `time` or `groups`."""
    x_test: pd.DataFrame
    y_test: np.ndarray
    classes: int

    def with_all_labels(self) -> "Split":
        return replace(self, has_label=np.ones_like(self.has_label))

    def error(self, predictions: np.ndarray) -> float:
        """The squared error over the test targets' variance, or the Brier score."""
        if self.classes:
            return float(np.square(predictions - np.eye(self.classes)[self.y_test]).sum(1).mean())
        return float(np.square(predictions - self.y_test).mean() / self.y_test.var())

    def interval_figures(self, lower: np.ndarray, upper: np.ndarray) -> dict[str, float]:
        """The coverage of 90 % intervals, and their interval score in spreads of the targets."""
        outside = np.maximum(lower - self.y_test, 0) + np.maximum(self.y_test - upper, 0)
        score = np.mean(upper - lower + 2 / 0.1 * outside) / self.y_test.std()
        return {"coverage": float(np.mean(outside == 0)), "interval_score": float(score)}


def draw(name: str, seed: int, data: Path) -> Split:
    table, roles = read(name, data)
    random = np.random.default_rng([seed, (*TABLES, *FURTHER).index(name)])
    rows = np.arange(len(table))
    if roles["split"] == "time":
        is_test = rows >= random.uniform(0.6, 0.75) * len(rows)
    else:
        unit = pd.factorize(table[roles["group"]])[0] if roles["split"] == "group" else rows
        is_test = random.permutation(unit.max() + 1)[unit] < (unit.max() + 1) / 3
    train, test = (
        np.sort(random.permutation(rows[side])[:most])
        for side, most in ((~is_test, TRAINING_ROWS), (is_test, TEST_ROWS))
    )
    has_label = random.permutation(len(train)) < min(FEW_LABELS, len(train) // 2)
    order = {"time": train} if roles["split"] == "time" else {}
    if roles["split"] == "group":
        order = {"groups": unit[train]}
    y, classes = table[roles["target"]].to_numpy(), 0
    if roles["task"] == "classification":
        y = pd.factorize(y, sort=True)[0]
        classes = int(y.max()) + 1
    x, z = table[roles["main"]], table[roles["aux"]].iloc[train] if roles["aux"] else None
    return Split(x.iloc[train], z, y[train], has_label, order, x.iloc[test], y[test], classes)


@functools.cache
def read(name: str, data: Path) -> tuple[pd.DataFrame, dict]:
    """Return a table, with its text and coded columns as categories, and its columns' roles."""
    roles = {"task": "regression", "split": "random"}
    if name == "turbine":
        table = pd.read_csv(data / "tables/gt_2011.csv")
        aux = ["AFDP", "GTEP", "TIT", "TAT", "CDP", "CO"]
        roles |= {"target": "NOX", "main": ["AT", "AP", "AH", "TEY"], "aux": aux}
    elif name == "student":
        table = pd.read_csv(data / "tables/student-por.csv", sep=";")
        roles |= {"target": "G3", "main": list(table.columns[:30]), "aux": ["G1", "G2"]}
    elif name in FURTHER:
        table, roles = further.read(name)
    else:
        table = pd.read_csv(data / f"suite/{name}.csv.gz")
        roles = json.loads((data / "suite/index.json").read_text("utf-8"))[name]
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    categories = {*text, *roles.get("integer_coded_categories", ())} - {roles["target"]}
    return table.astype(dict.fromkeys(categories, "category")), roles
