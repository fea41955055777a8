import gc
import os
import socket
import subprocess
import sys
from pathlib import Path

import keras_tuner
import pytest


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """The tuner collects garbage twice a trial. Spare it TensorFlow's million objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def space():
    """Return a function that fixes single values and offers lists as choices."""

    def make(**entries):
        hp = keras_tuner.HyperParameters()
        for name, value in entries.items():
            (hp.Choice if isinstance(value, list) else hp.Fixed)(name, value)
        return hp

    return make


@pytest.fixture
def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


@pytest.fixture
def run_processes(tmp_path):
    """Return a function that runs a script in `tmp_path`, at once for each environment."""
    started = []

    def run(script, *environments, returncode=0):
        command = [sys.executable, Path(__file__).parent / "scripts" / script]
        logs = [tmp_path / f"process{n}.log" for n in range(len(environments))]
        for extra, log in zip(environments, logs, strict=True):
            environment = os.environ | {"no_grpc_proxy": "127.0.0.1", **extra}
            with log.open("w") as file:
                started.append(
                    subprocess.Popen(
                        command, cwd=tmp_path, env=environment, stdout=file, stderr=file
                    )
                )
        # A process whose partner has failed would wait for it for up to an hour.
        running = dict(zip(started, logs, strict=True))
        for _ in range(600):
            for process, log in list(running.items()):
                try:
                    assert process.wait(0.3) == returncode, log.read_text()[-6000:]
                    del running[process]
                except subprocess.TimeoutExpired:
                    continue
        assert not running, [log.read_text()[-3000:] for log in logs]

    yield run
    for process in started:
        process.kill()
        process.wait()
