"""Times as users write them: the frequency, the next times, and rows that don't fit."""

from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from runner.data.preprocessor import ReadRequest
from runner.errors import RunnerError
from tests.series import SHOPS, load, shops, whole


def of(times):
    return {"t": times, "y": np.arange(len(times)) * 1.5}


def spaced(start, count, **step):
    return [start + timedelta(**step) * index for index in range(count)]


def read(data, path="series.csv"):
    return data.source.preprocessor.read(ReadRequest(Path(path), data.spec, False))


MONTHS = pl.date_range(date(2019, 1, 1), date(2023, 12, 1), "1mo", eager=True)
WORKDAYS = [day for day in spaced(date(2024, 1, 1), 138, days=1) if day.weekday() < 5]
OPEN_HOURS = [time for time in spaced(datetime(2024, 1, 1), 24 * 28, hours=1) if 9 <= time.hour < 17]
HOURS = spaced(datetime(2023, 10, 26), 120, hours=1)
NEW_YEAR = ["2024-01-01", "2024-02-01"]


@pytest.mark.parametrize(
    ("times", "frequency", "following"),
    [
        (MONTHS, "every month", NEW_YEAR),
        (MONTHS.dt.month_end(), "every month", ["2024-01-31", "2024-02-29"]),
        *((MONTHS.dt.to_string(form), "every month", NEW_YEAR) for form in ("%Y-%m", "%b %Y", "%Y%m", "%m/%Y")),
        *((MONTHS.dt.to_string(form), "every month", NEW_YEAR) for form in ("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y")),
        ([f"{2014 + at // 4}-Q{at % 4 + 1}" for at in range(40)], "every quarter", ["2024-01-01", "2024-04-01"]),
        ([date(year, 7, 1) for year in range(1990, 2024)], "every year", ["2024-07-01", "2025-07-01"]),
        (list(range(1990, 2024)), "in steps of 1", ["2024", "2025"]),
        (spaced(date(2023, 1, 1), 53, weeks=1), "every week", ["2024-01-07", "2024-01-14"]),
        ([f"2023-W{week:02}" for week in range(1, 53)], "every week", ["2024-01-01", "2024-01-08"]),
        (WORKDAYS[:30] + WORKDAYS[31:], "every day, on Mon, Tue, Wed, Thu, Fri", ["2024-05-20", "2024-05-21"]),
        (OPEN_HOURS, "every hour, 8 times a day", ["2024-01-29 09:00:00", "2024-01-29 10:00:00"]),
        (
            spaced(datetime(2024, 1, 1), 96, minutes=15),
            "every 15 minutes",
            ["2024-01-02 00:00:00", "2024-01-02 00:15:00"],
        ),
    ],
)
def test_the_frequency_is_shown_and_gives_the_next_times(times, frequency, following):
    data = load(of(times))
    assert any(note.startswith(f"One series, {frequency}.") for note in data.notes), data.notes
    assert list(read(data).kept["t"]) == following


def test_the_order_of_the_rows_and_copies_of_them_change_nothing():
    clean, untidy = (
        load(shops(), **SHOPS),
        load(pl.concat([shops(), shops()[5:7]]).sample(fraction=1, shuffle=True, seed=0), **SHOPS),
    )
    for name in clean.splits:
        np.testing.assert_equal(whole(untidy.splits[name]), whole(clean.splits[name]))
    assert any("repeats another (2 in all)" in note for note in untidy.notes)


def test_a_gap_keeps_its_place_and_has_no_weight():
    data = load(
        pl.DataFrame(of(range(40))).filter(pl.col("t") != 36), lookback=4, test_fraction=0, validation_from="35"
    )
    x, y, weights = whole(data.splits["validation"])
    assert weights[..., 0].tolist() == [[1, 0], [0, 1], [1, 1], [1, 1]]
    assert x[2, :, 1].tolist() == [1, 1, 1, 0, 0, 0]
    np.testing.assert_allclose(data.spec.targets[""].in_units(y[2, :, 0]), [37 * 1.5, 38 * 1.5], rtol=1e-6)
    assert any(note.startswith("Gaps: 1 of 40 steps") for note in data.notes)


def test_an_hour_that_comes_twice_as_the_clocks_go_back_counts_once():
    data = load(of(sorted([*HOURS, datetime(2023, 10, 29, 2)])))
    assert any("2023-10-29 02:00:00 comes twice, as when the clocks go back" in note for note in data.notes)


@pytest.mark.parametrize(
    ("frame", "settings", "message"),
    [
        (of([*HOURS, HOURS[12]]), {}, "series.csv:122: the time 2023-10-26 12:00:00 is also on line 14"),
        (shops(), SHOPS | {"id": []}, "name what tells them apart: data.id=shop"),
        (of([*HOURS, datetime(2023, 10, 27, 3, 30)]), {}, "series.csv:122: 2023-10-27 03:30:00 is out of step"),
        (of([*HOURS, datetime(2203, 10, 27)]), {}, "series.csv:122: the rows come every hour, but nearly all"),
        (of([*HOURS, None]), {}, "series.csv:122: the column 't' is empty"),
        (of(HOURS), {"known": "y"}, "'y' is already named in data.target"),
        (of(HOURS), {"test_from": "2030-01-01"}, "leaves a split empty"),
        (of(HOURS), {"validation_from": "2023-10-29", "test_from": "2023-10-28"}, "must come after validation_from"),
        (of(HOURS), {"horizon": 500}, "horizon"),
    ],
)
def test_what_does_not_fit_is_named(frame, settings, message):
    with pytest.raises(RunnerError, match=message):
        load(frame, **settings)


def test_a_history_of_another_frequency_is_refused():
    data = load(of(HOURS))
    pl.DataFrame(of(spaced(date(2024, 1, 1), 50, days=1))).write_csv("daily.csv")
    with pytest.raises(RunnerError, match="has rows every day, but the run was trained on rows every hour"):
        read(data, "daily.csv")
