"""A folder that was trained on a log of counts with a daily cycle and personal text."""

import zipfile

import numpy as np
import pandas as pd
import pytest

from _keras_fame_cli import main
from keras_fame_runtime import Predictor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*unlike the training rows")]

RANDOM, ROWS = np.random.default_rng(0), np.arange(240)
WHEN = pd.date_range("2024-03-01", periods=240, freq="h")
MEAN = 20 * np.maximum(np.sin(WHEN.hour.to_numpy() * np.pi / 12), 0)
LOG = pd.DataFrame({"at": WHEN, "x": RANDOM.normal(size=240), "calls": RANDOM.poisson(MEAN)})
LOG["caller"] = [f"Okonkwo{chr(0x4E00 + n // 2)}" for n in ROWS]
LOG["desk"] = np.where(ROWS % 80, np.where(ROWS % 7, "front", "back"), "Okonkwo's own")


def contents(path):
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def test_it_follows_the_cycle_above_zero_and_stores_no_name_even_after_an_update(tmp_path):
    table, folder = tmp_path / "log.csv", tmp_path / "model"
    LOG.to_csv(table, index=False)
    flags = ["--target=calls", "--time=at", "--steps=200", f"--out={folder}"]
    assert main(["train", str(table), *flags]) == 0
    LOG.assign(desk=LOG["caller"]).to_csv(table, index=False)
    assert main(["update", str(folder), str(table), "--force"]) == 0

    later = Predictor(folder).predict(LOG.assign(at=WHEN + pd.Timedelta(weeks=200)), 0.95, True)

    assert np.abs(later["prediction"] - MEAN).mean() < 1.5
    assert later["lower"].min() == 0
    assert later["unfamiliar"].mean() < 0.05
    assert not [x for x in folder.rglob("*") if x.is_file() and b"Okonkwo" in contents(x)]
