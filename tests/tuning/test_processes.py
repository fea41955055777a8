"""Searching and training with real processes on the loopback interface."""

import json

import keras
import numpy as np
import pytest

pytestmark = pytest.mark.slow


def test_two_workers_share_a_search_and_the_chief_restores_the_best(
    run_processes, free_ports, tmp_path
):
    oracle = {"KERASTUNER_ORACLE_IP": "127.0.0.1", "KERASTUNER_ORACLE_PORT": str(free_ports[0])}
    names = ["chief", "tuner0", "tuner1"]
    run_processes("tuner_node.py", *(oracle | {"KERASTUNER_TUNER_ID": name} for name in names))

    workers, trials = zip(*(p.stem.split(".") for p in tmp_path.glob("*.began")), strict=True)
    report = json.loads((tmp_path / "report.json").read_text())
    assert (set(workers), sorted(trials)) == ({"tuner0", "tuner1"}, ["0", "1", "2", "3"])
    assert report["first"] == pytest.approx(report["defaults"])
    assert list(report["ranking"])[-1] == "2"
    assert report["reproduced"] == pytest.approx(min(report["ranking"].values()))


def descend(weights, x, y):
    """One step of SGD on the squared error of a linear FaMe layer and a `Dense` layer."""
    u, v, b, w, c = np.split(weights, np.cumsum([16, 32, 8, 8]))
    u, v, w = u.reshape(4, 4), v.reshape(4, 8), w.reshape(8, 1)
    hidden = x @ u @ v + b
    error = 2 * (hidden @ w + c - y) / len(x)
    back = error @ w.T
    gradients = [x.T @ back @ v.T, (x @ u).T @ back, back.sum(0), hidden.T @ error, error.sum(0)]
    return weights - 0.05 * np.concatenate([gradient.ravel() for gradient in gradients])


def test_two_workers_train_one_model(run_processes, free_ports, tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(65, 4)).astype("float32")  # One worker's last batch is empty.
    y = x[:, :1] - x[:, 1:2]
    z = np.hstack([y, rng.normal(size=(65, 2))]).astype("float32")
    np.savez(tmp_path / "data.npz", x=x, y=y, z=z, has_label=np.arange(65) % 4 > 0)
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports]}
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    run_processes("training_worker.py", *({"TF_CONFIG": json.dumps(each)} for each in configs))

    first, second = (np.load(tmp_path / f"worker{index}.npz") for index in range(2))
    for name in set(first) - {"noise"}:
        np.testing.assert_allclose(first[name], second[name], 1e-6, equal_nan=False, err_msg=name)
    assert not np.allclose(first["noise"], second["noise"])

    expected = first["initial"]
    for rows in np.tile(np.arange(64).reshape(4, 16), (2, 1)):
        expected = descend(expected, x[rows], y[rows])
    np.testing.assert_allclose(first["quiet_weights"], expected, atol=1e-5)
    served = keras.saving.load_model(tmp_path / "quiet.keras")
    np.testing.assert_allclose(first["predictions"], served(x), atol=1e-5)

    for name in ("quiet", "noisy", "percolative"):
        error = np.mean((keras.saving.load_model(tmp_path / f"{name}.keras")(x) - y) ** 2)
        assert error == pytest.approx(first[f"{name}_losses"][1, -1], rel=1e-3), name
        assert error < 0.2 * y.var(), name
    assert first["percolated"]
    assert np.ptp(first["gates"]) > 0
