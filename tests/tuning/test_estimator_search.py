import numpy as np
import pytest

from keras_fame.tabular import FaMeRegressor, _recipe
from keras_fame.tabular._search import Range, search

SPACE = {"rate": (0.01, Range(1e-4, 1.0, log=True)), "norm": (0.0, Range(1, 4))}
DEFAULTS = {"rate": 0.01, "norm": 0.0}
ROWS = np.random.default_rng(0).exponential(size=200)


def noisy(rng):
    return ROWS + rng.normal(0, 0.1, ROWS.shape)


def test_defaults_come_first_and_the_rest_are_drawn_from_the_space(capsys):
    tried = []
    _, table = search(SPACE, lambda settings: tried.append(settings) or ROWS, 12, seed=0)

    assert tried[0] == DEFAULTS
    assert len({settings["rate"] for settings in tried}) == len(table) == 12
    assert all(1e-4 <= settings["rate"] <= 1 for settings in tried)
    assert all(1 <= settings["norm"] <= 4 for settings in tried[1:])
    assert capsys.readouterr().out == ""


def test_a_gain_far_below_the_spread_of_the_rows_is_found_because_rows_are_paired():
    rng = np.random.default_rng(0)
    settings, table = search(SPACE, lambda s: noisy(rng) - 0.07 * (s["norm"] > 3), 12, seed=0)

    assert settings["norm"] > 3
    assert table["chosen"].idxmax() == table["loss"].idxmin()
    assert table["standard_error"][1:].to_numpy() == pytest.approx(0.01, rel=0.2)


def test_luck_alone_seldom_displaces_the_defaults():
    rng = np.random.default_rng(0)
    results = [search(SPACE, lambda _: noisy(rng), 10, seed) for seed in range(20)]

    assert sum(table["loss"].idxmin() != 0 for _, table in results) >= 15
    assert sum(settings != DEFAULTS for settings, _ in results) <= 4


def test_seed_fixes_the_trials():
    first, again, other = (search(SPACE, lambda _: ROWS, 4, seed)[1] for seed in (0, 0, 1))

    assert first.equals(again)
    assert set(first["rate"]) & set(other["rate"]) == {0.01}


def test_one_trial_is_the_defaults():
    settings, table = search(SPACE, lambda _: ROWS, 1, seed=0)

    assert (settings, len(table)) == (DEFAULTS, 1)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("defaults_diverge", [True, False])
def test_a_diverged_trial_is_never_chosen(bad, defaults_diverge):
    def score(settings):
        return np.append(ROWS, bad if (settings == DEFAULTS) == defaults_diverge else 1.0)

    assert (search(SPACE, score, 2, seed=0)[0] != DEFAULTS) == defaults_diverge


def test_nothing_but_diverged_trials_is_an_error():
    with pytest.raises(ValueError, match="All 3 tuning trials diverged"):
        search(SPACE, lambda _: ROWS * np.nan, 3, seed=0)


def test_an_estimator_leaves_defaults_that_cannot_learn(monkeypatch):
    x = np.random.default_rng(0).normal(size=(1800, 2))
    y = np.abs(x[:, 0])  # No linear path can stand in for the network.
    results = []

    def crippled(space, *arguments):
        space = {**space, "learning_rate": (1e-9, space["learning_rate"][1])}
        results.extend(search(space, *arguments))
        return results

    monkeypatch.setattr(_recipe, "search", crippled)
    regressor = FaMeRegressor(steps=300, tune=2, random_state=0).fit(x, y)

    settings, table = results
    assert list(table["chosen"]) == [False, True]
    assert settings.items() <= regressor.settings_.items()
    assert regressor.score(x, y) > 0.5
