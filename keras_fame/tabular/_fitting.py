"""From an estimator's parameters and the arguments of `fit` to its fitted attributes."""

import sys
import time as clock
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import check_random_state

from keras_fame.tabular._data import Data, read_data
from keras_fame.tabular._merged import Part, merged
from keras_fame.tabular._several import Share, side_by_side, with_each_other
from keras_fame.tabular._training.recipe import Recipe, named_teachers
from keras_fame.tabular._training.trainer import Progress, Trained, Trainer
from keras_fame_runtime.internal import Target, for_each_target, quoted

_Result = TypeVar("_Result")


class Job(NamedTuple):
    """An estimator's parameters and the arguments of its `fit`, checked."""

    data: Data
    recipe: Recipe
    seed: int
    progress: Progress | None

    @classmethod
    def of(cls, estimator: BaseEstimator, *arguments: Any) -> Self:
        given, classify = estimator.get_params(deep=False), is_classifier(estimator)
        teachers = named_teachers(given["teachers"], "predict_proba" if classify else "predict")
        recipe = Recipe(
            given["steps"], given["selection"], given["tune"], teachers, given["n_jobs"]
        )
        data = read_data(
            *arguments, classify=classify, class_weight=given.get("class_weight"), gap=given["gap"]
        )
        seed = int(check_random_state(given["random_state"]).randint(2**30))
        return cls(data, recipe, seed, _progress_printer() if given["verbose"] else None)


def adopt(estimator: BaseEstimator, trained: Trained, data: Data) -> None:
    """Give an estimator the attributes of one that was fitted on this data."""
    attributes: Any = vars(estimator)
    attributes.pop("feature_names_in_", None)
    if data.named:
        estimator.feature_names_in_ = np.array(data.main.columns, object)
    labels = [str(label) for label in data.task.fitted_attributes().get("classes_", ())]
    attributes.update(
        data.task.fitted_attributes(),
        model_=trained.served.model,
        checked_model_=trained.served.checked_model,
        committee_=trained.committee,
        columns_=list(trained.columns),
        n_features_in_=len(trained.columns),
        aux_names_=np.array([] if data.aux is None else data.aux.columns, object),
        selected_aux_=trained.network.selected_aux,
        gate_history_=trained.network.gate_history,
        history_=trained.network.history,
        settings_=trained.choices.as_dict(),
        _targets=[Target(labels or None, trained.served.calibration)],
        _positions=[slice(None)],
        _flat_target=data.targets.ndim == 1,
        _notation=data.notation,
    )


def target_of(estimator: BaseEstimator) -> Target:
    """The classes or the calibration of an estimator that was fitted as one network."""
    [target] = estimator._targets
    return target


class Jobs(NamedTuple):
    """A job for each share of the targets, with the other targets as auxiliary columns.

    Attributes:
        given_aux: For each, how many auxiliary columns come before those others.
    """

    several: Sequence[Share]
    jobs: list[Job]
    given_aux: list[int]

    @classmethod
    def of(cls, several: Sequence[Share]) -> Self:
        jobs = for_each_target(
            [share.name for share in several],
            lambda i: Job.of(several[i].estimator, *several[i].arguments),
        )
        given = [0 if job.data.aux is None else job.data.aux.shape[1] for job in jobs]
        taught = with_each_other([job.data for job in jobs], several)
        jobs = [job._replace(data=data) for job, data in zip(jobs, taught, strict=True)]
        return cls(several, jobs, given)

    @property
    def names(self) -> list[str]:
        return [share.name for share in self.several]

    def run(self, work: Callable[[int], _Result]) -> list[_Result]:
        """Do the work for each position."""

        def announced(position: int) -> _Result:
            if self.jobs[position].progress and len(self.jobs) > 1:
                count = f"{position + 1} of {len(self.jobs)}"
                print(
                    f"Target {count}: {quoted(self.names[position])}", file=sys.stderr, flush=True
                )
            return work(position)

        return for_each_target(self.names, announced)


def fit_several(estimator: BaseEstimator, jobs: Jobs) -> None:
    trainer = Trainer(jobs.jobs[0].progress)

    def fitted(position: int) -> BaseEstimator:
        (data, recipe, seed, _), own = jobs.jobs[position], jobs.several[position].estimator
        adopt(own, trainer.train(data, recipe, seed), data)
        return own

    adopt_several(estimator, jobs, jobs.run(fitted))


def adopt_several(estimator: BaseEstimator, jobs: Jobs, copies: Sequence[Any]) -> None:
    """Give an estimator the attributes of one that predicts all that these fitted copies do."""
    names, given = jobs.names, jobs.given_aux[0]
    positions = [share.positions for share in jobs.several]
    # A comparison may have chosen some copies, or all, to go without auxiliary columns.
    offered = [each for each in copies if len(each.aux_names_)] or copies
    parts = [Part(each.columns_, each.model_, each.checked_model_) for each in copies]
    whole, targets = merged(parts, [target_of(each) for each in copies], names)
    attributes: Any = vars(estimator)
    attributes.pop("feature_names_in_", None)
    attributes.update(vars(copies[0]) | estimator.get_params(deep=False))
    if is_classifier(estimator):
        attributes["classes_"] = [each.classes_ for each in copies]
    else:
        whole = side_by_side(whole, targets, positions)
    attributes.update(
        model_=whole.model,
        checked_model_=whole.checked_model,
        committee_=pd.concat([each.committee_ for each in copies], keys=names, names=["target"]),
        columns_=list(whole.columns),
        aux_names_=offered[0].aux_names_[:given],
        selected_aux_=np.any([each.selected_aux_[:given] for each in offered], axis=0),
        gate_history_=offered[0].gate_history_[:, :given],
        _targets=targets,
        _positions=positions,
        _flat_target=False,
    )


def _progress_printer(every: float = 5.0) -> Progress:
    """Print a line at the start and then every few seconds, which also suits a log file."""
    last = -np.inf

    def progress(stage: str, share: float) -> None:
        nonlocal last
        if clock.monotonic() - last >= every:
            last = clock.monotonic()
            print(f"  {stage}: {share:.0%}", file=sys.stderr, flush=True)

    return progress
