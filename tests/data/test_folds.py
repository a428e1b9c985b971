import itertools

import numpy as np
import pytest

from runner.config.schema import CrossValidation, DataSettings
from runner.data.splits.splitter import Splitter
from runner.errors import SettingError

ROWS = 203


def cut(folds=4, rows=ROWS, **by):
    return [Splitter(DataSettings(), CrossValidation(folds, k + 1)).divide(rows, **by) for k in range(folds)]


def assert_partition(parts):
    held_out = np.concatenate([each["validation"] for each in parts])
    assert sorted([*held_out, *parts[0]["test"]]) == list(range(ROWS))
    for each in parts:
        assert sorted(np.concatenate(list(each.values()))) == list(range(ROWS))


def test_the_test_split_is_that_of_a_plain_run_and_each_other_row_is_held_out_once():
    parts = cut()
    assert_partition(parts)
    assert all(np.array_equal(each["test"], Splitter(DataSettings()).divide(ROWS)["test"]) for each in parts)


def test_folds_keep_the_classes_in_proportion_also_in_a_sorted_table():
    classes = np.repeat([0, 1, 2], [150, 44, 9])
    parts = cut(strata=classes)
    assert_partition(parts)
    counts = np.array([np.bincount(classes[each["validation"]], minlength=3) for each in parts])
    assert (np.ptp(counts, axis=0) <= 1).all()


def test_a_group_stays_in_one_split():
    groups = np.random.default_rng(0).integers(0, 30, ROWS)
    parts = cut(groups=groups)
    assert_partition(parts)
    for each in parts:
        assert sum(len(set(groups[rows])) for rows in each.values()) == len(set(groups))


def test_ordered_folds_train_on_the_past_alone():
    times = np.random.default_rng(0).integers(0, 60, ROWS)
    parts = cut(order=times)
    for each in parts:
        train, validation, test = (times[each[name]] for name in ("train", "validation", "test"))
        assert train.max() < validation.min() <= validation.max() < test.min()
    for earlier, later in itertools.pairwise(parts):
        assert sorted([*earlier["train"], *earlier["validation"]]) == list(later["train"])
    assert sum(map(len, parts[-1].values())) == ROWS


@pytest.mark.parametrize(
    ("by", "message"),
    [
        ({"rows": 4}, "3 rows are too few for 4 folds"),
        ({"groups": np.arange(ROWS) % 4}, "3 groups are too few"),
        ({"order": np.arange(ROWS) % 5}, "3 times to validate on are too few"),
        ({"brought": ["validation"]}, "a validation split of its own"),
    ],
)
def test_data_that_gives_no_folds_is_refused(by, message):
    with pytest.raises(SettingError, match=message):
        cut(**by)
