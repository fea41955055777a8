"""A loopback server that answers TF Serving's REST predict requests from a real SavedModel."""

import base64
import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import tensorflow as tf


def stand_in(base_path):
    """Return a server, not yet running, for the versions in a folder under the name "model"."""
    versions = {int(path.name): tf.saved_model.load(str(path)) for path in base_path.iterdir()}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            route = re.fullmatch(r"/v1/models/model(?:/versions/(\d+))?:predict", self.path)
            model = route and versions.get(int(route[1] or max(versions)))
            try:
                status, answer = 404, {"error": f"Servable not found for request: {self.path}"}
                if model:
                    status, answer = 200, _predict(model, json.loads(body, object_hook=_bytes))
            except (KeyError, TypeError, ValueError, tf.errors.OpError) as error:
                status, answer = 400, {"error": f"{type(error).__name__}: {error}"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer, default=bytes.decode).encode())

    return HTTPServer(("127.0.0.1", 0), Handler)


def _bytes(value):
    return base64.b64decode(value["b64"]) if list(value) == ["b64"] else value


def _predict(model, request):
    signature = model.signatures[request.get("signature_name", "serving_default")]
    specs = signature.structured_input_signature[1]
    columns = request["instances"] if "instances" in request else request["inputs"]
    if "instances" in request and isinstance(columns[0], dict):
        columns = {name: [row[name] for row in columns] for name in columns[0]}
    elif not isinstance(columns, dict):
        (name,) = specs
        columns = {name: columns}
    outputs = signature(**{name: tf.constant(x, specs[name].dtype) for name, x in columns.items()})
    outputs = {name: np.asarray(value).tolist() for name, value in outputs.items()}
    first, *others = outputs.values()
    if "inputs" in request:
        return {"outputs": outputs if others else first}
    rows = [dict(zip(outputs, row, strict=True)) for row in zip(first, *others, strict=True)]
    return {"predictions": rows if others else first}
