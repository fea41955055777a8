from sklearn.utils.estimator_checks import parametrize_with_checks

from keras_fame.tabular import FaMeClassifier, FaMeRegressor

EXCEPTIONS = {}


@parametrize_with_checks(
    [FaMeClassifier(steps=60), FaMeRegressor(steps=60)],
    expected_failed_checks=lambda estimator: EXCEPTIONS,
)
def test_the_estimators_keep_scikit_learns_contract(estimator, check):
    check(estimator)
