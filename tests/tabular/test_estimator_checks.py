import pytest
import tensorflow as tf
from sklearn.utils.estimator_checks import parametrize_with_checks

from keras_fame.tabular import FaMeClassifier, FaMeRegressor

ROUNDING = "float32 sums depend, in their last digit, on the processor and on the other rows"
EXCEPTIONS = {
    FaMeClassifier: {"check_methods_sample_order_invariance": ROUNDING},
    FaMeRegressor: {
        "check_methods_subset_invariance": ROUNDING,
        "check_methods_sample_order_invariance": ROUNDING,
    },
}
NEED_SKILL = {"check_classifiers_train", "check_classifiers_classes", "check_regressors_train"}


@pytest.fixture(autouse=True)
def _barely_trained_unless_skill_counts(estimator, check):
    """Tracing each new shape of input would take longer than a few eager steps."""
    steps = estimator.steps
    if check.func.__name__ not in NEED_SKILL:
        estimator.set_params(steps=4)
        tf.config.run_functions_eagerly(True)
    yield
    estimator.set_params(steps=steps)
    tf.config.run_functions_eagerly(False)


@parametrize_with_checks(
    [FaMeClassifier(steps=60), FaMeRegressor(steps=60)],
    expected_failed_checks=lambda estimator: EXCEPTIONS[type(estimator)],
    xfail_strict=False,
)
def test_the_estimators_keep_scikit_learns_contract(estimator, check):
    check(estimator)
