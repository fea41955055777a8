"""export/client.py against a stand-in, and against TF Serving itself if that is on PATH."""

import contextlib
import json
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from export.client import Client, ServingError, main
from keras_fame.export import to_saved_model
from keras_fame.layers import FaMeDense
from tests.export.stand_in import stand_in

FOLDER = Path(__file__).parents[2] / "export"


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture(scope="module")
def image_model():
    return keras.Sequential([keras.Input((2, 2, 3)), keras.layers.Flatten(), FaMeDense(2)])


@pytest.fixture(scope="module")
def base_path(image_model, two_by_two, tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    to_saved_model(image_model, path, encoded_images=True, warmup=True)
    to_saved_model(two_by_two, path, class_names={"alarm": ["no", "yes"]}, warmup=True)
    return path


@contextlib.contextmanager
def running(base_path):
    with stand_in(base_path) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module", params=["stand-in", "tensorflow_model_server"])
def url(request, base_path, tmp_path_factory):
    if request.param == "stand-in":
        with running(base_path) as address:
            yield address
        return
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not on PATH")
    config = tmp_path_factory.mktemp("config") / "models.config"
    config.write_text((FOLDER / config.name).read_text().replace("/models/model", str(base_path)))
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        grpc, rest = a.getsockname()[1], b.getsockname()[1]
    flags = [f"--port={grpc}", f"--rest_api_port={rest}", f"--model_config_file={config}"]
    with subprocess.Popen([request.param, *flags]) as process:
        try:
            wait_for(rest)  # It listens only once its models are loaded.
            yield f"http://127.0.0.1:{rest}"
        finally:
            process.terminate()


def wait_for(port):
    for _ in range(600):
        with socket.socket() as connection:
            if connection.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail("The server did not start within a minute.")


def test_rows_and_columns_give_the_models_predictions(url, two_by_two, rows):
    wide, narrow = rows[:3], rows[3:6]
    size, alarm = two_by_two([wide, narrow])
    client = Client("model", url)
    columns = client.predict_columns({"wide": wide, "narrow": narrow})
    np.testing.assert_allclose(columns["size"], size, atol=1e-5)
    assert columns["alarm_label"] == ["yes" if p > 0.5 else "no" for p in alarm[:, 0]]

    answers = client.predict_rows([{"wide": wide[i], "narrow": narrow[i]} for i in range(3)])
    assert answers == [{name: columns[name][i] for name in columns} for i in range(3)]


def test_an_earlier_version_takes_bare_arrays_and_image_files(url, image_model, tmp_path, capsys):
    pixels = np.arange(12, dtype="uint8").reshape(1, 2, 2, 3)
    expected = image_model(pixels)
    client = Client("model", url, version=1)
    np.testing.assert_allclose(client.predict_rows(pixels), expected, atol=1e-4)
    np.testing.assert_allclose(client.predict_columns(pixels), expected, atol=1e-4)

    (tmp_path / "a.png").write_bytes(tf.io.encode_png(pixels[0]).numpy())
    (tmp_path / "a.json").write_text(json.dumps({"inputs": pixels.tolist()}), "utf-8-sig")
    for arguments in (["--images", f"{tmp_path}/a.png"], [f"{tmp_path}/a.json"]):
        main(["model", *arguments, "--url", url, "--version", "1"])
        np.testing.assert_allclose(json.loads(capsys.readouterr().out), expected, atol=1e-4)


def test_values_are_sent_in_the_types_that_the_current_version_takes(base_path, tmp_path):
    town, size = keras.Input((), dtype="string", name="town"), keras.Input((), name="size")
    code = keras.layers.StringLookup(vocabulary=["", "3"])(town)
    echo = keras.Model([town, size], {"code": code, "seen": size * 1})
    towns, sizes = [None, np.nan, pd.NA, 3, 3.0, "x"], [None, "", pd.NA, True, 2**30, "2.5"]
    rows = [{"town": a, "size": b, "id": 7} for a, b in zip(towns, sizes, strict=True)]
    shutil.copytree(base_path / "1", tmp_path / "1")
    with running(tmp_path) as url:
        client = Client("model", url)
        client.predict_rows(np.zeros((1, 2, 2, 3), int))
        to_saved_model(echo, tmp_path)
        answers = client.predict_rows(rows)
        columns = client.predict_columns({"town": towns, "size": sizes, "id": [7] * 6})
        with pytest.raises(ServingError, match="'large' is not of expected type"):
            client.predict_rows([{"town": "3", "size": "large"}])
    for result in (columns, pd.DataFrame(answers)):
        assert list(result["code"]) == [1, 1, 1, 2, 2, 0]
        np.testing.assert_array_equal(result["seen"], [np.nan, np.nan, np.nan, 1, 2**30, 2.5])


def test_outputs_that_the_server_takes_for_binary_are_decoded(tmp_path):
    text = keras.Input((), dtype="string", name="text")
    outputs = {name: keras.layers.Identity()(text) for name in ("label_total_bytes", "raw_bytes")}
    to_saved_model(keras.Model(text, outputs), tmp_path)
    with running(tmp_path) as url:
        rows = Client("model", url).predict_rows(["é"])
        columns = Client("model", url).predict_columns(["é"])
    assert rows == [{"label_total_bytes": "é", "raw_bytes": "é".encode()}]
    assert columns == {name: [value] for name, value in rows[0].items()}


def test_the_servers_errors_are_reported(url, rows):
    with pytest.raises(ServingError, match="HTTP 404: Servable not found") as refusal:
        Client("other", url).predict_rows(rows)
    assert refusal.value.status == 404
    with pytest.raises(ServingError, match=r"(?s)HTTP 400: .*broad"):
        Client("model", url).predict_rows([{"broad": rows[0], "narrow": rows[0]}])


def test_a_server_that_does_not_answer_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client("model", f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=0.05)
        with pytest.raises(ServingError, match=r"No answer from .* timed out"):
            client.predict_rows([[1]])


def test_the_configuration_parses_and_names_the_folder_that_compose_mounts():
    config = text_format.Parse((FOLDER / "models.config").read_text(), ModelServerConfig())
    (model,) = config.model_config_list.config
    assert f":{model.base_path}:ro" in (FOLDER / "compose.yaml").read_text()
