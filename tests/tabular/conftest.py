import numpy as np
import pandas as pd
import pytest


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
