"""A loopback server that answers TF Serving's REST requests from a real SavedModel."""

import base64
import functools
import json
import re
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.types_pb2 import DataType


def stand_in(base_path):
    """Return a server, not yet running, for the versions in a folder under the name "model"."""
    load = functools.cache(tf.saved_model.load)  # Like the server, it loads each number once.

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.reply("/metadata", _metadata)

        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.reply(":predict", lambda x: _predict(x, json.loads(body, object_hook=_bytes)))

        def reply(self, ending, answer_for):
            versions = [int(path.name) for path in base_path.iterdir() if path.name.isdecimal()]
            route = re.fullmatch(rf"/v1/models/model(?:/versions/(\d+))?{ending}", self.path)
            version = route and int(route[1] or max(versions))
            try:
                status, answer = 404, {"error": f"Servable not found for request: {self.path}"}
                if version in versions:
                    status, answer = 200, answer_for(load(f"{base_path}/{version}"))
            except (KeyError, TypeError, ValueError, tf.errors.OpError) as error:
                status, answer = 400, {"error": f"{type(error).__name__}: {error}"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer, default=bytes.decode).encode())

    return HTTPServer(("127.0.0.1", 0), Handler)


def _bytes(value):
    return base64.b64decode(value["b64"]) if list(value) == ["b64"] else value


def _metadata(model):
    def inputs(signature):
        specs = signature.structured_input_signature[1]
        return {
            name: {"dtype": DataType.Name(x.dtype.as_datatype_enum)} for name, x in specs.items()
        }

    signatures = {name: {"inputs": inputs(x)} for name, x in model.signatures.items()}
    return {"metadata": {"signature_def": {"signature_def": signatures}}}


def _tensor(values, dtype):
    """Refuse what the server's JSON reader does: any value of another type than the input's."""
    for value in tf.nest.flatten(values):
        if dtype.is_floating:
            fits = type(value) is float or (type(value) is int and abs(value) < 2**24)
        else:
            fits = type(value) in {tf.string: (str, bytes), tf.bool: (bool,)}.get(dtype, (int,))
        if not fits:
            raise TypeError(f"JSON Value: {value!r} is not of expected type: {dtype.name}")
    return tf.constant(values, dtype)


def _written(name, tensor):
    """The server takes text whose name ends in `_bytes` for binary."""
    values = np.asarray(tensor).tolist()
    if tensor.dtype == tf.string and name.endswith("_bytes"):
        return tf.nest.map_structure(lambda x: {"b64": base64.b64encode(x).decode()}, values)
    return values


def _predict(model, request):
    signature = model.signatures[request.get("signature_name", "serving_default")]
    specs = signature.structured_input_signature[1]
    columns = request["instances"] if "instances" in request else request["inputs"]
    if "instances" in request and isinstance(columns[0], dict):
        for row in filter(lambda row: row.keys() != specs.keys(), columns):
            raise ValueError(f"JSON object: {row} keys must be equal to: {', '.join(specs)}")
        columns = {name: [row[name] for row in columns] for name in specs}
    elif not isinstance(columns, dict):
        (name,) = specs
        columns = {name: columns}
    outputs = signature(**{name: _tensor(x, specs[name].dtype) for name, x in columns.items()})
    outputs = {name: _written(name, value) for name, value in outputs.items()}
    first, *others = outputs.values()
    if "inputs" in request:
        return {"outputs": outputs if others else first}
    rows = [dict(zip(outputs, row, strict=True)) for row in zip(first, *others, strict=True)]
    return {"predictions": rows if others else first}
