"""What each quantization costs the FaMe paper's MNIST network in test accuracy.

python -m benchmarks.export.quantization --data-dir DATA
"""

import argparse
import tempfile
from pathlib import Path

import keras
from ai_edge_litert.interpreter import Interpreter

import keras_fame
from benchmarks._common import markdown_table, read_mnist
from benchmarks.export.speed import mnist

BATCH = 250


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data-dir", type=Path, required=True, help="holds mnist/")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    (x, y), (x_test, y_test) = (
        read_mnist(args.data_dir / "mnist", split) for split in ("train", "t10k")
    )

    keras.utils.set_random_seed(args.seed)
    model = mnist(fame=True)
    rate = keras.optimizers.schedules.CosineDecay(1e-3, args.epochs * len(x) // BATCH)
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy")
    model.fit(x, y, BATCH, args.epochs, verbose=0)
    trained = model.predict(x_test, BATCH, verbose=0).argmax(axis=1)

    rows = [["Keras, uncollapsed", "", f"{100 * (trained == y_test).mean():.2f}", "", ""]]
    with tempfile.TemporaryDirectory() as folder:
        for quantization in (None, "float16", "dynamic", "int8"):
            result = keras_fame.export.to_tflite(model, f"{folder}/model.tflite", quantization, x)
            predict = Interpreter(str(result.path)).get_signature_runner()
            labels = predict(inputs=x_test)["outputs"].argmax(axis=1)
            rows.append(
                [
                    f"TFLite {quantization or 'float32'}",
                    f"{result.path.stat().st_size:,}",
                    f"{100 * (labels == y_test).mean():.2f}",
                    str((labels != trained).sum()),
                    f"{100 * result.quantization_error:.3f}" if quantization else "",
                ]
            )
    header = ["Model", "Bytes", "Test accuracy, %", "Labels changed", "Reported error, % of spread"]
    print(markdown_table(header, rows))


if __name__ == "__main__":
    main()
