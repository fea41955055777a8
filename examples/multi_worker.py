"""Train one FaMe model in two processes.

On a cluster, run this file on every machine, each with its own TF_CONFIG. Without TF_CONFIG it
starts two workers on this machine.
"""

import json
import os
import socket
import subprocess
import sys


def train():
    import keras
    import numpy as np

    import keras_fame

    # The strategy comes before any other TensorFlow operation.
    strategy = keras_fame.distribute.MultiWorkerMirroredStrategy()
    keras.utils.set_random_seed(0)

    # Every worker holds all the rows and takes its share of each batch.
    x = np.random.default_rng(0).normal(size=(1024, 8)).astype("float32")
    y = np.sin(x[:, 0]) + x[:, 1]

    with strategy.scope():
        hidden = keras_fame.layers.FaMeDense(32, "relu", noise_stddev=0.3)
        model = keras.Sequential([keras.Input((8,)), hidden, keras.layers.Dense(1)])
        model.compile(keras.optimizers.Adam(0.01), "mse")
    model.fit(x, y, batch_size=128, epochs=5, verbose=0)
    loss = model.evaluate(x, y, batch_size=128, verbose=0)

    if strategy.cluster_resolver.task_id == 0:
        served = keras_fame.collapse(model)
        print(f"{strategy.num_replicas_in_sync} replicas reached a loss of {loss:.3f}.")
        print(f"The served model has {served.count_params()} parameters.")


def start_local_workers():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
    workers = []
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        environment = os.environ | {"TF_CONFIG": config, "no_grpc_proxy": "127.0.0.1"}
        workers.append(subprocess.Popen([sys.executable, __file__], env=environment))
    try:
        return any(worker.wait() for worker in workers)
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    sys.exit(train() if "TF_CONFIG" in os.environ else start_local_workers())
