"""From an estimator's parameters and the arguments of `fit` to its fitted attributes."""

import copy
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
    """A copy of an estimator and a job for each share of `y`, with the others as auxiliary columns.

    Attributes:
        given_aux: How many auxiliary columns come before those others.
    """

    several: Sequence[Share]
    copies: list[Any]
    jobs: list[Job]
    given_aux: int

    @classmethod
    def of(
        cls, estimator: BaseEstimator, several: Sequence[Share], X: Any, aux: Any, *by_row: Any
    ) -> Self:
        copies = [copy.copy(estimator) for _ in several]
        if isinstance(weights := getattr(estimator, "class_weight", None), list):
            if len(weights) != len(several):
                raise ValueError(
                    f"class_weight has {len(weights)} entries for {len(several)} targets. Give one "
                    "for each, or one for all."
                )
            for each, own in zip(copies, weights, strict=True):
                each.set_params(class_weight=own)
        jobs = for_each_target(
            [share.name for share in several],
            lambda i: Job.of(copies[i], X, several[i].y, aux, several[i].has_label, *by_row),
        )
        given = jobs[0].data.aux
        taught = with_each_other([job.data for job in jobs], several, is_classifier(estimator))
        jobs = [job._replace(data=data) for job, data in zip(jobs, taught, strict=True)]
        return cls(several, copies, jobs, 0 if given is None else given.shape[1])

    @property
    def names(self) -> list[str]:
        return [share.name for share in self.several]

    def run(self, work: Callable[[Any, Job, str], _Result]) -> list[_Result]:
        """Do the work for each copy, job and name."""

        def announced(position: int) -> _Result:
            job, name = self.jobs[position], self.names[position]
            if job.progress:
                count = f"{position + 1} of {len(self.jobs)}"
                print(f"Target {count}: {quoted(name)}", file=sys.stderr, flush=True)
            return work(self.copies[position], job, name)

        return for_each_target(self.names, announced)


def fit_several(estimator: BaseEstimator, jobs: Jobs) -> None:
    trainer = Trainer(jobs.jobs[0].progress)

    def fit(each: BaseEstimator, job: Job, name: str) -> None:
        adopt(each, trainer.train(job.data, job.recipe, job.seed), job.data)

    jobs.run(fit)
    adopt_several(estimator, jobs, jobs.copies)


def adopt_several(estimator: BaseEstimator, jobs: Jobs, copies: Sequence[Any]) -> None:
    """Give an estimator the attributes of one that predicts all that these fitted copies do."""
    names, given = jobs.names, jobs.given_aux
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
