"""The time and peak memory of one estimator fit as the rows grow. Run it on an idle machine.

python -m benchmarks.auxiliary.scaling
"""

import multiprocessing
import resource
import time

import numpy as np

from benchmarks._common import markdown_table


def measure(rows: int) -> list[str]:
    """Fit in a new process, so that tracing counts and the peak is this fit's own."""
    from keras_fame.tabular import FaMeClassifier

    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 50))
    z = np.c_[x[:, :3], random.normal(size=(rows, 20))]
    y, has_label = (x[:, :3].sum(axis=1) > 0).astype(int), np.arange(rows) < rows // 9
    start = time.perf_counter()
    FaMeClassifier(random_state=0).fit(x, y, aux=z, has_label=has_label)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return [f"{rows:,}", f"{has_label.sum():,}", f"{seconds:.0f}", f"{peak / 1e6:.2f}"]


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        table = pool.map(measure, (2250, 20_000, 200_000), chunksize=1)
    print(markdown_table(["Rows", "Labelled", "Seconds", "Peak GB"], table))
