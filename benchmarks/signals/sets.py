"""The seven sets of signals, and how each seed divides them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

SETS = ("sports", "emg", "digits", "hydraulic", "ecg_waves", "ecg_beats", "turbofan")
LABELLED, NOISE_CHANNELS, CLIP = 200, 20, 5


@dataclass(frozen=True)
class Split:
    """Standardized windows, `[rows, steps, channels]`. Without `classes`, targets are numbers."""

    x: np.ndarray
    z: np.ndarray
    y: np.ndarray
    has_label: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    classes: int

    @property
    def per_step(self) -> bool:
        return bool(self.classes) and self.y.ndim == 2

    def shuffled(self, seed: int) -> "Split":
        return replace(self, z=np.random.default_rng(seed).permutation(self.z))

    def with_noise(self, seed: int) -> "Split":
        noise = np.random.default_rng(seed).normal(size=(*self.z.shape[:2], NOISE_CHANNELS))
        return replace(self, z=np.concatenate([self.z, noise.astype("float32")], axis=-1))

    def error(self, outputs: np.ndarray) -> float:
        """Return the share of wrong classes, or the RMSE over the targets' spread, in %."""
        if self.classes:
            return 100 * float(np.mean(outputs.argmax(axis=-1) != self.y_test))
        return 100 * float(np.sqrt(np.mean(np.square(outputs - self.y_test))))


def draw(name: str, seed: int, data: Path) -> Split:
    """A third of the groups test, and 200 of the other rows keep their label."""
    random = np.random.default_rng(seed)
    with np.load(data / "signals" / f"{name}.npz") as file:
        x, y, group = file["main"], file["y"], file["group"]
        z = np.concatenate([file[key] for key in sorted(file) if key.startswith("aux_")], axis=-1)
    groups = np.unique(group)
    tests = np.isin(group, random.choice(groups, round(len(groups) / 3), replace=False))
    train = random.permutation(np.flatnonzero(~tests))
    has_label = np.arange(len(train)) < LABELLED

    def standardized(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        values = values.astype("float32")
        axes = tuple(range(values.ndim - 1))
        return np.clip((values - values[rows].mean(axes)) / values[rows].std(axes), -CLIP, CLIP)

    x, z = standardized(x, train), standardized(z, train)
    classes = 0 if name == "turbofan" else int(y.max()) + 1
    y = y.astype("int32") if classes else standardized(y[:, None], train[has_label])
    return Split(x[train], z[train], y[train], has_label, x[tests], y[tests], classes)
