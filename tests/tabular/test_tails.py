"""A main column with values far beyond five standard deviations."""

import numpy as np
import pytest

from keras_fame.tabular import FaMeRegressor

pytestmark = pytest.mark.usefixtures("eager")

RANDOM = np.random.default_rng(0)
AMOUNT, OTHER, NOISE = np.exp(1.2 * RANDOM.normal(size=400)), *RANDOM.normal(size=(2, 400))
AMOUNT[:4] = 25, 30, 35, 40
FAR = np.array([[25.0, 0], [40, 0]])


def far_predictions(y, sign=1):
    model = FaMeRegressor(steps=4, random_state=0).fit(np.c_[sign * AMOUNT, OTHER], y)
    return model.predict(sign * FAR)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_target_that_keeps_rising_is_followed_to_the_end(sign):
    assert FAR[0, 0] > AMOUNT.mean() + 5 * AMOUNT.std()
    y = 100 * AMOUNT + 10 * OTHER + NOISE

    np.testing.assert_allclose(far_predictions(y, sign), 100 * FAR[:, 0], rtol=0.02)


def test_a_target_that_levels_off_leaves_the_tail_clipped():
    near, far = far_predictions(np.minimum(AMOUNT, 10) + OTHER + NOISE)

    assert near == far
