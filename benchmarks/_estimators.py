"""Fitting the estimators many times in one process."""

import warnings

from keras_fame.tabular._estimators import FaMeEstimator
from keras_fame.tabular._fitting import Job, adopt
from keras_fame.tabular._training.trainer import Trainer

TRAINER = Trainer()

warnings.filterwarnings("ignore", r".*unlike the training rows")


def fitted(estimator: FaMeEstimator, *arguments: object) -> FaMeEstimator:
    """What `estimator.fit(*arguments)` gives, tracing the network once for each shape."""
    job = Job.of(estimator, *arguments)
    adopt(estimator, TRAINER.train(job.data, job.recipe, job.seed), job.data)
    return estimator
