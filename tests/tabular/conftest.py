import keras
import numpy as np
import pandas as pd
import pytest

from keras_fame.tabular import _recipe


@pytest.fixture(scope="session")
def plant():
    """A table with every kind of column, gaps in each, and every fifth row unlabelled."""
    random, rows = np.random.default_rng(0), 120
    flow, site = random.normal(5000, 300, rows), random.choice(["Köln", "north", "a, b"], rows)
    signal = (flow - 5000) / 300 + (site == "north")
    table = pd.DataFrame(
        {
            "Flow (m³/h)": flow.round(1),
            "site": site,
            "running": pd.array(random.random(rows) < 0.5, "boolean"),
            "day": pd.date_range("2024-01-01", periods=rows),
            "lab": (signal + random.normal(0, 0.1, rows)).round(3),
            "grade": np.where(signal > 0, "pass", "fail"),
            "yield": (900 + 40 * signal + random.normal(0, 4, rows)).round(2),
        }
    )
    gaps = np.eye(rows, 7, dtype=bool)
    gaps[::5, -1] = gaps[40:50, 2] = True
    return table.mask(gaps)


@pytest.fixture
def fits(monkeypatch):
    """Records what each fit is given, and puts least squares in place of training a network."""
    calls = []

    def train(rows, seed, settings, progress):
        calls.append((rows, settings))
        x, y = rows.features[rows.has_label], rows.targets[rows.has_label]
        y = y if rows.classes is None else np.eye(rows.classes)[y]
        solution = np.linalg.lstsq(np.c_[x, np.ones(len(x))], y, rcond=1e-4)[0]
        network = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Dense(y.shape[1])])
        network.set_weights([solution[:-1], solution[-1]])
        gates = rows.aux.shape[1] if isinstance(rows.aux, np.ndarray) else len(rows.aux or {})
        history = {"loss": [4.0, 3.0, 2.0, 1.0], "phase": [0.0, 1.0, 2.0, 3.0]}
        return _recipe.Trained(network, history, np.ones((4, gates)), [1] * gates, dict(settings))

    monkeypatch.setattr(_recipe, "train", train)
    return calls
