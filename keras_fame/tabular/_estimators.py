"""scikit-learn estimators that train with auxiliary columns and predict without them."""

import numbers
import sys
import time as clock
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted

from keras_fame._types import Tensor
from keras_fame.tabular import _recipe
from keras_fame.tabular._data import Data, as_targets, is_present, read_data
from keras_fame.tabular._encoder import Encoder, predict_matrix
from keras_fame.tabular._frames import durations_in_seconds, with_trained_names
from keras_fame_runtime.internal import Notation, TableSpec, describe, to_matrix

_SELECTIONS = ("natural_gradient", "simple_gradient", None)


class FaMeEstimator(BaseEstimator):
    """What the classifier and the regressor share."""

    __metadata_request__fit: ClassVar = dict.fromkeys(("aux", "has_label", "groups", "time"), True)
    __metadata_request__score: ClassVar = {"has_label": True}

    def __init__(
        self,
        *,
        steps: int | None = None,
        selection: str | None = "natural_gradient",
        tune: int = 0,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.steps = steps
        self.selection = selection
        self.tune = tune
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        aux: Any = None,
        has_label: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Train on the main and auxiliary columns.

        Args:
            X: The main columns: an array of numbers, or a DataFrame that may also hold text,
                booleans and dates. Cells may be missing.
            y: The targets. NaN or `None` marks a row without a label.
            aux: Columns that exist only during training, in the same forms as `X`.
            has_label: One boolean for each row. Where it is false, `y` may hold anything.
            groups: Rows with one value stay on one side of the inner validation.
            time: Numbers or dates. The inner validation uses the latest rows.

        Returns:
            This estimator.
        """
        return self._train(self._read(X, y, aux, has_label, groups, time))

    def _read(self, X: Any, y: Any, aux: Any, has_label: Any, groups: Any, time: Any) -> Data:
        if self.steps is not None and not _is_count(self.steps, 1):
            raise ValueError(f"steps must be None or a positive integer, not {self.steps!r}.")
        if not _is_count(self.tune, 0):
            raise ValueError(f"tune must be a number of trials, 0 or more, not {self.tune!r}.")
        if self.selection not in _SELECTIONS:
            raise ValueError(f"selection must be one of {_SELECTIONS}, not {self.selection!r}.")
        return read_data(X, y, aux, has_label, groups, time, classify=is_classifier(self))

    def _train(self, data: Data, chosen: Mapping[str, Any] | None = None) -> Self:
        """Train on rows that are already read. `chosen` repeats an earlier fit's choices."""
        columns = describe(data.main)
        matrix = to_matrix(data.main, columns)
        encoder = Encoder(columns, matrix)
        targets, to_output = _training_targets(data)
        rows = _recipe.Rows(
            features=encoder.transform(matrix),
            targets=targets,
            has_label=data.has_label,
            classes=None if data.classes is None else len(data.classes),
            aux=data.aux_input(),
            groups=data.groups,
            time=data.time,
        )
        settings = {"steps": self.steps, "selection": self.selection, "tune": self.tune}
        trained = _recipe.train(
            rows,
            int(check_random_state(self.random_state).randint(2**30)),
            settings if chosen is None else {**chosen, "tune": 0},
            _progress_printer() if self.verbose else None,
        )

        inputs = keras.Input((len(columns),), name="features")
        outputs = to_output(trained.network(encoder(inputs)))
        self.model_ = keras.Model(inputs, outputs, name="table_model")
        self.columns_, self._notation = columns, data.notation
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if data.named:
            self.feature_names_in_ = np.array(data.main.columns, object)
        if data.classes is not None:
            self.classes_ = data.classes
        self.aux_names_ = np.array([] if data.aux is None else data.aux.columns, object)
        self.selected_aux_ = np.asarray(trained.selected_aux, bool)
        self.gate_history_ = trained.gate_history
        self.history_ = trained.history
        self.settings_ = trained.settings
        self._flat_target = data.targets.ndim == 1
        return self

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        named = hasattr(self, "feature_names_in_")
        X = with_trained_names(X, self.columns_, named, type(self).__name__)
        table = TableSpec(self.columns_, notation=getattr(self, "_notation", Notation())).read(X)
        return predict_matrix(self.model_, to_matrix(table, self.columns_), self.columns_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags


class FaMeClassifier(ClassifierMixin, FaMeEstimator):
    """A classifier that can learn from columns it will not have when it predicts.

    Args:
        steps: The number of training steps. By default it is chosen from the data, along with
            other settings; giving it skips those choices.
        selection: How auxiliary columns are selected: `"natural_gradient"`, `"simple_gradient"`,
            or `None` to keep them all.
        tune: The number of trials in a search for better settings.
        random_state: An integer makes `fit` repeat exactly.
        verbose: Whether to show progress on standard error.

    Attributes:
        model_: A plain Keras model from a float32 matrix of raw columns to class probabilities.
        classes_: The labels, in the order of the probabilities.
        columns_: The `name`, `kind` and `categories` of each column of that matrix.
        aux_names_: The names of the auxiliary columns.
        selected_aux_: Whether each auxiliary column was kept.
        gate_history_: The probability of keeping each, `[epochs, auxiliary columns]`.
        history_: The Keras logs, one value for each epoch.
        settings_: The settings that were given or chosen, for reading. Their names may change.

    Example:
        ```py
        classifier = FaMeClassifier(random_state=0).fit(X, y, aux=lab_results)
        classifier.predict_proba(X_new)
        ```
    """

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`. A DataFrame's columns match by name."""
        return self._outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label for each row."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def score(self, X: Any, y: Any, sample_weight: Any = None, has_label: Any = None) -> float:
        """The accuracy on the rows that have a label."""
        return _score(accuracy_score, y, self.predict(X), sample_weight, has_label)


class FaMeRegressor(RegressorMixin, FaMeEstimator):
    """A regressor that can learn from columns it will not have when it predicts.

    The arguments and attributes are those of `FaMeClassifier`, without `classes_`. `y` may have
    several columns, and `model_` returns values in their units.

    Example:
        ```py
        regressor = FaMeRegressor(random_state=0).fit(X, y, aux=lab_results)
        regressor.predict(X_new)
        ```
    """

    def predict(self, X: Any) -> np.ndarray:
        """Values in the target's units. A DataFrame's columns match by name."""
        values = self._outputs(X).astype("float64")
        return values[:, 0] if self._flat_target else values

    def score(self, X: Any, y: Any, sample_weight: Any = None, has_label: Any = None) -> float:
        """R² on the rows that have a label."""
        return _score(r2_score, durations_in_seconds(y), self.predict(X), sample_weight, has_label)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _training_targets(data: Data) -> tuple[np.ndarray, Callable[[Tensor], Tensor]]:
    """What the network learns to predict, and the way from there to what the model returns."""
    if data.classes is not None:
        return data.targets, keras.layers.Identity(name="probabilities")
    values = data.targets.reshape(len(data.targets), -1)
    mean, spread = values[data.has_label].mean(axis=0), values[data.has_label].std(axis=0)
    standardized = (values - mean) / np.where(spread > 0, spread, 1) * data.has_label[:, None]
    to_units = keras.layers.Rescaling(spread.tolist(), mean.tolist(), name="prediction")
    return standardized.astype("float32"), to_units


def _score(
    metric: Callable[..., float], y: Any, predicted: np.ndarray, weights: Any, has_label: Any
) -> float:
    y = as_targets(y)
    check_consistent_length(y, predicted, weights, has_label)
    present = is_present(y) & (True if has_label is None else np.asarray(has_label, bool))
    labels = pd.DataFrame(y[present]).infer_objects()
    weights = None if weights is None else np.asarray(weights)[present]
    return float(metric(labels, predicted[present], sample_weight=weights))


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= least


def _progress_printer(every: float = 5.0) -> Callable[[str, float], None]:
    """Print a line at the start and then every few seconds, which also suits a log file."""
    last = -np.inf

    def progress(stage: str, share: float) -> None:
        nonlocal last
        if clock.monotonic() - last >= every:
            last = clock.monotonic()
            print(f"  {stage}: {share:.0%}", file=sys.stderr, flush=True)

    return progress
