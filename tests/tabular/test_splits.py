import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keras_fame.tabular._splits import split_rows

ROWS = st.lists(
    st.tuples(st.booleans(), st.integers(0, 6), st.integers(0, 9)), min_size=1, max_size=40
).map(lambda rows: [np.array(column) for column in zip(*rows, strict=True)])


@given(ROWS, st.booleans(), st.booleans())
def test_any_split_divides_all_rows_and_leaves_labels_on_both_sides(rows, grouped, timed):
    has_label, groups, time = rows
    splits = split_rows(has_label, groups=groups if grouped else None, time=time if timed else None)

    for training, validation in splits:
        assert sorted([*training, *validation]) == list(range(len(has_label)))
        assert has_label[training].any()
        assert has_label[validation].any()
        if grouped:
            assert not set(groups[training]) & set(groups[validation])
        elif timed:
            assert time[training].max() < time[validation].min()
    units = groups if grouped else time if timed else np.arange(len(time))
    assert bool(splits) == (len(set(units[has_label])) > 1)


def test_random_folds_share_out_each_class_and_the_unlabelled_rows_evenly():
    strata = np.repeat([0, 1, -1], [40, 10, 100])
    splits = split_rows(strata >= 0, strata=strata)

    assert sorted(np.concatenate([part for _, part in splits])) == list(range(150))
    for _, validation in splits:
        assert np.bincount(strata[validation] + 1).tolist() == [20, 8, 2]


def test_time_holds_out_the_latest_labels_and_every_unlabelled_row_after_them():
    time = np.random.default_rng(0).permutation(100)
    [(_, validation)] = split_rows(time < 50, time=time)

    assert sorted(time[validation]) == list(range(40, 100))


def test_groups_with_time_hold_out_the_latest_groups():
    groups = np.repeat(list("edcba"), 4)
    [(_, validation)] = split_rows(np.ones(20, bool), groups=groups, time=np.arange(20))

    assert set(groups[validation]) == {"a"}


def test_the_seed_fixes_the_folds():
    first, again, other = (split_rows(np.ones(50, bool), seed=seed)[0][1] for seed in (1, 1, 2))

    assert first.tolist() == again.tolist() != other.tolist()
