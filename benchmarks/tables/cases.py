"""Single cases: a curve and a rule among idle columns, and a sensor calibrated for a short time.

python -m benchmarks.tables.cases --data-dir DATA
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks._common import markdown_table
from benchmarks._estimators import fitted
from benchmarks.tables.suite import read
from keras_fame.tabular import FaMeRegressor


def rmse(model, x, y) -> str:
    return f"{np.sqrt(np.mean((model.predict(x) - y) ** 2)):.3f}"


def quadratic():
    x = np.random.default_rng(0).normal(size=(4_000, 20))
    y = 2 * x[:, 0] + x[:, 1] ** 2
    seen, new = (x[:2_000], y[:2_000]), (x[2_000:], y[2_000:])
    yield "Quadratic", "keras-fame", rmse(fitted(FaMeRegressor(random_state=0), *seen), *new)
    yield "Quadratic", "Boosting", rmse(HistGradientBoostingRegressor().fit(*seen), *new)


def rule():
    random = np.random.default_rng(0)
    x = random.lognormal(size=(2_300, 8))
    y = 3.0 * ((x[:, 0] > 1.5) ^ (x[:, 1] < 0.7)) + random.normal(0, 0.5, len(x))
    seen, new = (x[:300], y[:300]), (x[300:], y[300:])
    yield "Rule", "keras-fame", rmse(fitted(FaMeRegressor(random_state=0), *seen), *new)
    helped = FaMeRegressor(random_state=0, teachers=[HistGradientBoostingRegressor()])
    yield "Rule", "keras-fame, with boosting in `teachers`", rmse(fitted(helped, *seen), *new)
    yield "Rule", "Boosting", rmse(HistGradientBoostingRegressor().fit(*seen), *new)


def calibration(data: Path):
    table, roles = read("air_quality", data)
    x, z, y = table[roles["main"]], table[roles["aux"]], table[roles["target"]]
    hours = np.arange(len(table))

    def later(days: int, aux, rows: slice = slice(None)) -> str:
        cut = 24 * days
        arguments = x[rows], y[rows], aux, hours[rows] < cut, None, hours[rows]
        return rmse(fitted(FaMeRegressor(random_state=0), *arguments), x[cut:], y[cut:])

    yield "10 days of labels", "The other analysers all year", later(10, z)
    yield "10 days of labels", "No auxiliary columns", later(10, None)
    early = slice(24 * 56)
    yield "8 weeks of everything", "Those rows alone", later(56, z[early], early)
    yield "8 weeks of everything", "With the later rows", later(56, z[early].reindex(z.index))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds suite/")
    rows = [*quadratic(), *rule(), *calibration(parser.parse_args().data_dir)]
    print(markdown_table(["Case", "Model", "RMSE"], rows))


if __name__ == "__main__":
    main()
