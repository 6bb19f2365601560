import numpy as np
import pandas as pd
import pytest

from gandalf_explain.core.errors import InputError
from gandalf_explain.data.split import split_rows


def parts(split):
    return split.train, split.validation, split.test


def assert_partition(split, n_rows):
    assert sorted(np.concatenate(parts(split))) == list(range(n_rows))


def test_rows_sorted_by_class_are_stratified():
    classes = np.repeat([0, 1, 2], [700, 270, 30])
    split = split_rows(1000, classes=classes, random_state=0)
    assert_partition(split, 1000)
    assert [len(part) for part in parts(split)] == [680, 120, 200]
    for part in parts(split):
        expected = len(part) * np.array([0.7, 0.27, 0.03])
        assert np.abs(np.bincount(classes[part]) - expected).max() <= 1
    assert split.notes == ()


def test_every_row_is_equally_likely_to_be_held_out():
    tests = [split_rows(20, classes=[0, 1] * 10, random_state=s).test for s in range(300)]
    assert np.abs(np.bincount(np.concatenate(tests)) / 300 - 0.2).max() < 0.08


def test_the_seed_fixes_the_split():
    first, again, other = (split_rows(100, random_state=seed).test for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("size", [1, 2])
def test_a_tiny_class_trains_and_is_named(size):
    classes = np.repeat([0, 1, 2], [50, 50, size])
    split = split_rows(
        len(classes), classes=classes, class_names=("a", "b", "rare"), random_state=0
    )
    assert 2 in classes[split.train]
    assert "'rare'" in split.notes[0]


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_classes_reach_every_part(seed):
    groups = np.random.default_rng(seed).integers(60, size=600)
    classes = (groups < 12).astype(int)
    split = split_rows(
        600, classes=classes, groups=pd.Series(groups, name="shop"), random_state=seed
    )
    assert_partition(split, 600)
    assert sum(len(set(groups[part])) for part in parts(split)) == len(set(groups))
    assert all(set(classes[part]) == {0, 1} for part in parts(split))
    assert abs(len(split.test) - 120) < 15
    assert "shop" in split.description


def test_rows_without_a_group_are_spread():
    split = split_rows(100, groups=pd.Series([None] * 100, dtype="category"), random_state=0)
    assert len(split.test) == 20
    assert "100 rows have no group" in split.notes[0]


def test_the_latest_rows_are_held_out_and_equal_times_stay_together():
    days = pd.Series(pd.to_datetime(np.random.default_rng(0).integers(40, size=300), unit="D"))
    days[:3] = pd.NaT
    split = split_rows(300, times=days, random_state=0)
    assert_partition(split, 300)
    train, validation, test = (days[part] for part in parts(split))
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert train.isna().sum() == 3


def test_groups_can_be_ordered_in_time():
    groups = np.arange(100) // 10
    split = split_rows(100, groups=groups, times=-np.arange(100), random_state=0)
    assert set(groups[split.test]) == {0, 1}


def test_a_share_may_be_zero_and_no_other_part_is_empty():
    sizes = [len(part) for part in parts(split_rows(100, test_share=0, random_state=0))]
    assert sizes == [85, 15, 0]
    assert len(split_rows(1, test_share=0, validation_share=0, random_state=0).train) == 1
    assert [len(p) for p in parts(split_rows(3, classes=[0, 1, 2], random_state=0))] == [1, 1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": ["a", "b"] * 5}, "at least 3 groups"),
        ({"times": [1] * 10}, "at least 3 distinct times"),
        ({"times": list("abcdefghij")}, "dates or numbers"),
        ({"test_share": 1.0}, "from 0 to below 1"),
    ],
)
def test_impossible_splits_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        split_rows(10, random_state=0, **arguments)
