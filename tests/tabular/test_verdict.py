import re

import numpy as np
import pytest
from scipy import stats

from keras_fame.tabular._comparison.verdict import (
    Difference,
    Losses,
    aux_effect,
    aux_sentence,
    best_network,
    guess_sentence,
    simpler_sentence,
)
from keras_fame.tabular._comparison.wording import amount, figure, percent


def errors(**wrong):
    """Losses of models that each get this many of the same 100 rows wrong."""
    by_model = {name: (np.arange(100) < count).astype(float) for name, count in wrong.items()}
    return Losses("error rate", by_model, np.arange(100))


def test_independent_rows_get_the_paired_t_interval():
    losses = errors(a=10, b=22)
    difference = losses.difference("a", "b")

    expected = stats.ttest_rel(*losses.by_model.values()).confidence_interval()
    assert (difference.low, difference.high) == pytest.approx(expected)


def test_rows_that_err_together_still_get_an_interval_that_covers_the_truth():
    random, clusters = np.random.default_rng(0), np.repeat(np.arange(40), 5)
    covered = []
    for _ in range(400):
        a, b = random.normal(0, [[1.0], [1.5]], (2, 40))[:, clusters] ** 2
        difference = Losses("RMSE", {"a": a, "b": b}, clusters).difference("a", "b")
        covered.append(difference.low < 1.0 - 1.5 < difference.high)

    assert 0.92 < np.mean(covered) < 0.98


@pytest.mark.parametrize(
    ("percolated", "shuffled", "effect", "sentence"),
    [
        (10, 20, "helped", "helped: the held-out error rate was 10.0% with them and 20.0% without"),
        (30, 20, "hurt", "hurt: .*difference \\+10.0 points, 95% interval \\+4.0 to \\+16.0"),
        (19, 20, "unclear", "no clear evidence"),
        (10, 11, "unclear", "no clear evidence.*not clearly below the 11.0% of the same"),
    ],
)
def test_a_gain_counts_only_against_both_controls(percolated, shuffled, effect, sentence):
    losses = errors(percolated=percolated, no_aux=20, shuffled_aux=shuffled)

    assert aux_effect(losses) == effect
    assert re.search(sentence, aux_sentence(losses))


@pytest.mark.parametrize(
    ("linear", "opening"), [(5, "would do better"), (21, "may do as well"), (35, "would do worse")]
)
def test_the_better_simple_model_is_set_against_the_network(linear, opening):
    sentence = simpler_sentence(errors(no_aux=20, linear=linear, boosting=40), "no_aux")

    assert sentence.startswith(f"A simpler model {opening}: the error rate was {linear}.0% for a")


@pytest.mark.parametrize(
    ("percolated", "best"), [(10, "percolated"), (20, "percolated"), (30, "no_aux")]
)
def test_the_auxiliary_columns_are_kept_unless_they_did_worse(percolated, best):
    assert best_network(errors(percolated=percolated, no_aux=20)) == best


@pytest.mark.parametrize(
    ("wrong", "opening"), [(5, "beats"), (19, "does not clearly beat"), (35, "does worse than")]
)
def test_the_network_is_set_against_the_guess(wrong, opening):
    losses = errors(no_aux=wrong, guess=20)

    assert guess_sentence(losses, losses, "no_aux") == (
        f"The model {opening} a constant guess: error rate {wrong}.0% against 20.0%."
    )


def test_a_weight_counts_as_that_many_copies_of_one_observation():
    random = np.random.default_rng(0)
    by_model = {"a": random.exponential(size=30), "b": random.exponential(size=30)}
    copies = random.integers(1, 5, 30)
    rows = np.repeat(np.arange(30), copies)
    weighted = Losses("RMSE", by_model, np.arange(30), copies / copies.mean()).difference("a", "b")
    repeated = Losses("RMSE", {k: v[rows] for k, v in by_model.items()}, rows).difference("a", "b")

    assert vars(weighted) == pytest.approx(vars(repeated))


def test_one_held_out_group_allows_no_claim():
    losses = errors(percolated=0, no_aux=50, shuffled_aux=50)
    losses = Losses("error rate", losses.by_model, np.zeros(100))

    assert aux_effect(losses) == "unclear"
    assert "the held-out rows allow no interval" in aux_sentence(losses)


def test_models_with_the_same_mistakes_get_no_interval_of_zero_width():
    assert errors(a=10, b=10).difference("a", "b") == Difference(0, None, None)


@pytest.mark.parametrize(
    ("value", "text"), [(2.5, "2.500"), (123456.7, "123,457"), (0.000012, "1.200e-05")]
)
def test_an_error_is_printed_readably_at_any_scale(value, text):
    assert figure(value, "RMSE") == text


def test_rounding_hides_neither_the_few_nor_the_exceptions():
    assert [percent(share) for share in (0, 0.001, 0.999, 1)] == [
        "0%",
        "under 1%",
        "over 99%",
        "100%",
    ]
    assert amount(99.97) == "100"
