"""A script that runs a file in TFLite Micro, which ends its process when a kernel's check fails.

It takes a folder, an arena size and the number of outputs. The folder has `model.tflite` and
`inputs.npz`, with an array of batches for each input, and gets `outputs.npz` in the same form.
"""

import sys
from pathlib import Path

import numpy as np


def main(folder: Path, arena_size: int, outputs: int) -> None:
    from tflite_micro.python.tflite_micro import runtime

    interpreter = runtime.Interpreter.from_file(folder / "model.tflite", arena_size=arena_size)
    results = []
    with np.load(folder / "inputs.npz") as inputs:
        for batch in zip(*inputs.values(), strict=True):
            for position, values in enumerate(batch):
                interpreter.set_input(np.ascontiguousarray(values), position)
            interpreter.invoke()
            results.append([np.array(interpreter.get_output(i)) for i in range(outputs)])
    np.savez(folder / "outputs.npz", *map(np.array, zip(*results, strict=True)))
    interpreter.print_allocations()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
