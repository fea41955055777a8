"""Fine-tune a trained network with FaMe noise, and compare its float and int8 TFLite files."""

import keras
from ai_edge_litert.interpreter import Interpreter
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import keras_fame

keras.utils.set_random_seed(0)
x, y = load_digits(return_X_y=True)
x_train, x_test, y_train, y_test = train_test_split(x.astype("float32"), y, random_state=0)


def train(model: keras.Model) -> keras.Model:
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    model.fit(x_train, y_train, batch_size=100, epochs=5, verbose=0)
    return model


plain = keras.Sequential(
    [
        keras.Input((64,), name="pixels"),
        keras.layers.Rescaling(1 / 16),
        keras.layers.Dense(256, "relu"),
        keras.layers.Dense(10, "softmax", name="probabilities"),
    ]
)
noisy = train(keras_fame.factorize(train(plain)))

for quantization in (None, "int8"):
    name = quantization or "float32"
    result = keras_fame.export.to_tflite(noisy, f"digits-{name}.tflite", quantization, x_train)
    predict = Interpreter(str(result.path)).get_signature_runner()
    accuracy = (predict(pixels=x_test)["probabilities"].argmax(axis=1) == y_test).mean()
    print(f"{name}: {result.path.stat().st_size:,} bytes, {accuracy:.1%} of held-out digits right")
