from sklearn.utils.estimator_checks import parametrize_with_checks

from keras_fame.tabular import FaMeClassifier, FaMeRegressor

ROUNDING = "float32 sums depend, in their last digit, on the processor and on the other rows"
EXCEPTIONS = {
    FaMeClassifier: {},
    FaMeRegressor: {
        "check_methods_subset_invariance": ROUNDING,
        "check_methods_sample_order_invariance": ROUNDING,
    },
}


@parametrize_with_checks(
    [FaMeClassifier(steps=60), FaMeRegressor(steps=60)],
    expected_failed_checks=lambda estimator: EXCEPTIONS[type(estimator)],
    xfail_strict=False,
)
def test_the_estimators_keep_scikit_learns_contract(estimator, check):
    check(estimator)
