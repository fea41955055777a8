"""How the estimators train: their settings, and the choices made on inner validation."""

import inspect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from keras_fame.percolation import PercolativeModel
from keras_fame.tabular._linear import fit_linear
from keras_fame.tabular._network import Run, fit_network
from keras_fame.tabular._rows import Rows
from keras_fame.tabular._search import Range, search
from keras_fame.tabular._splits import split_rows

Progress = Callable[[str, float], None]
"""Receives the name of a stage and the share of it that is done."""

_FEW_LABELS, _STEPS, _MOST_STEPS = 250, 960, 9600
_FOLDS, _FOLD_STEPS = 3, 1 / 3
_VALIDATED_ENOUGH, _MOST_VALIDATION_ROWS = 500, 20_000
_LINEAR_SHARES = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class Trained:
    """The outcome of training.

    Attributes:
        network: Stock layers from features to class probabilities or standardized values.
        history: The Keras logs, one value for each epoch.
        gate_history: Gate probabilities, `[epochs, gates]`; no gates without auxiliary input.
        selected_aux: One boolean for each gate.
        settings: What was chosen or given. Passing them to `train` repeats the choices.
    """

    network: keras.Model
    history: dict[str, list[float]]
    gate_history: np.ndarray
    selected_aux: np.ndarray
    settings: dict[str, Any]


def train(
    rows: Rows,
    seed: int,
    settings: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
) -> Trained:
    """Train one network.

    `settings` overrides the defaults by name, `PercolativeModel`'s too. Unless it holds `steps`,
    the weights of the network and of the linear path beside it are chosen on inner validation.
    """
    report = progress or (lambda stage, share: None)
    defaults, given = _defaults(rows), dict(settings or {})
    trials, paths = given.pop("tune", 0), given.pop("path_weights", [1.0, 0.0])
    chooses = not given.get("steps")
    settings = defaults | given | {"steps": given.get("steps") or defaults["steps"]}
    validation = _Validation(rows, seed, report)
    if trials and validation.splits:
        space = {k: (settings.get(k, d), values) for k, (d, values) in _space(rows).items()}
        numbers = itertools.count(1)

        def score(trial: dict[str, Any]) -> np.ndarray:
            return validation(settings | trial, f"trial {next(numbers)} of {trials}")[1]

        settings |= search(space, score, trials, seed)[0]
    if chooses and validation.splits:
        paths = validation(settings, "validating")[0]

    run = fit_network(rows, seed, lambda share: report("training", share), **settings)
    network = _with_linear_path(run, rows, paths, seed)
    settings["path_weights"] = paths
    return Trained(network, run.history, run.gate_history, _selected(run), settings)


def _defaults(rows: Rows) -> dict[str, Any]:
    """More labels get longer, faster and less regularized training."""
    plenty = max(rows.has_label.sum() / _FEW_LABELS, 1)
    return {
        "steps": min(round(_STEPS * plenty**0.3), _MOST_STEPS),
        "batch_size": 128 if plenty < 4 else 256,
        "learning_rate": round(float(0.006 * min(plenty**0.2, 2)), 4),
        "noise_stddev": round(float(0.46 * plenty**-0.4), 2),
        "weight_decay": round(float(0.13 * plenty**-0.5), 3),
    }


def _space(rows: Rows) -> dict[str, tuple[float, Range]]:
    ranges = {
        "learning_rate": Range(1e-3, 2e-2, log=True),
        "noise_stddev": Range(0.05, 1.0),
        "weight_decay": Range(0.003, 1.0, log=True),
        "adversarial_step": Range(0.0, 0.2),
        "distillation_weight": Range(0.3, 10.0, log=True),
    }
    if rows.aux is not None:
        ranges["gate_cost"] = Range(0.3, 10.0, log=True)
    parameters = inspect.signature(PercolativeModel).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()} | _defaults(rows)
    return {name: (defaults[name], values) for name, values in ranges.items()}


class _Validation:
    """Short runs that predict labelled rows they have not seen."""

    def __init__(self, rows: Rows, seed: int, report: Progress) -> None:
        self.rows, self.seed, self.report = rows.sample(_MOST_VALIDATION_ROWS, seed), seed, report
        rows = self.rows
        splits = split_rows(
            rows.has_label,
            folds=_FOLDS,
            strata=None if rows.classes is None else rows.targets,
            groups=rows.groups,
            time=rows.time,
            seed=seed,
        )
        splits = [(seen, new[rows.has_label[new]]) for seen, new in splits]
        splits = [(seen, new) for seen, new in splits if rows.has_label[seen].sum() > 2]
        self.splits = splits[:1] if splits and len(splits[0][1]) >= _VALIDATED_ENOUGH else splits

    def __call__(self, settings: Mapping[str, Any], stage: str) -> tuple[list[float], np.ndarray]:
        """Return the best weights for the two paths, and each row's loss under them."""
        short = {**settings, "steps": round(settings["steps"] * _FOLD_STEPS)}
        parts = []
        for index, (seen, new) in enumerate(self.splits):

            def progress(share: float, done: int = index) -> None:
                self.report(stage, (done + share) / len(self.splits))

            training, x = self.rows.take(seen), self.rows.features[new]
            run = fit_network(training, self.seed, progress, **short)
            kernel, bias = fit_linear(training, _selected(run), self.seed)
            parts.append((run.network(x).numpy(), x @ kernel + bias, self.rows.targets[new]))
        network, linear, targets = map(np.concatenate, zip(*parts, strict=True))
        return _blend(network, linear, targets, self.rows.classes is not None)


def _blend(
    network: np.ndarray, linear: np.ndarray, targets: np.ndarray, classify: bool
) -> tuple[list[float], np.ndarray]:
    def losses(outputs: np.ndarray) -> np.ndarray:
        if not classify:
            return np.square(outputs - targets).mean(axis=1)
        return -log_softmax(outputs, axis=1)[np.arange(len(targets)), targets]

    to_logits = 1.0
    if classify:
        to_logits = minimize_scalar(lambda scale: losses(scale * linear).mean(), bounds=(0, 30)).x
    weights = [[float(1 - share), float(share * to_logits)] for share in _LINEAR_SHARES]
    scored = [(w, losses(w[0] * network + w[1] * linear)) for w in weights]
    return min(scored, key=lambda pair: pair[1].mean())


def _selected(run: Run) -> np.ndarray:
    return run.gate_history[-1] > 0.5


def _with_linear_path(run: Run, rows: Rows, weights: list[float], seed: int) -> keras.Model:
    """Return the weighted sum of both paths as one network, without a path of weight zero."""
    features = keras.Input(rows.features.shape[1:], name="features")
    paths = []
    if weights[0]:
        head = run.network.get_layer("head")
        head.set_weights([weights[0] * value for value in head.get_weights()])
        paths.append(run.network(features))
    if weights[1] or not paths:
        linear = keras.layers.Dense(rows.outputs, name="linear")
        paths.append(linear(features))
        linear.set_weights([weights[1] * value for value in fit_linear(rows, _selected(run), seed)])
    outputs = keras.layers.Add()(paths) if len(paths) > 1 else paths[0]
    if rows.classes is not None:
        outputs = keras.layers.Softmax()(outputs)
    return keras.Model(features, outputs, name="predictor")
