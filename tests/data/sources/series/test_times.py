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
WEEKS = spaced(date(2020, 6, 1), 238, weeks=1)  # up to week 51 of 2024
TENTHS = spaced(datetime(2024, 5, 1, 10), 600, milliseconds=100)
NEW_YEAR = ["2024-01-01", "2024-02-01"]
SHOP_HOURS = [
    time
    for time in spaced(datetime(2024, 1, 1), 24 * 20 - 11, hours=1)
    if 9 <= time.hour < [18, 18, 18, 18, 18, 14, 0][time.weekday()]
]


def rolled(days, roll, weekmask="1111100"):
    return np.busday_offset(days.to_numpy(), 0, roll, weekmask)


def on_days(*days):
    return pl.concat([MONTHS.dt.replace(day=day) if day < 31 else MONTHS.dt.month_end() for day in days]).sort()


def since_1970(times, unit):
    return pl.Series(times).dt.epoch(unit)


def written(times, form):
    return pl.Series(times).dt.to_string(form)


def forecast_times(data, path="series.csv"):
    return list(list(read(data, path).kept.values())[-1])


@pytest.mark.parametrize(
    ("times", "calendar", "following"),
    [
        (MONTHS, "every month", NEW_YEAR),
        (MONTHS.dt.month_end(), "every month", ["2024-01-31", "2024-02-29"]),
        *((written(MONTHS, form), "every month", NEW_YEAR) for form in ("%Y-%m", "%b %Y", "%m/%Y", "%YM%m", "%m.%Y")),
        *((written(MONTHS, form), "every month", NEW_YEAR) for form in ("%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%b-%y")),
        ([f"{2014 + at // 4}-Q{at % 4 + 1}" for at in range(40)], "every quarter", ["2024-01-01", "2024-04-01"]),
        ([f"{2004 + at // 2} H{at % 2 + 1}" for at in range(40)], "every 2 quarters", ["2024-01-01", "2024-07-01"]),
        ([date(year, 7, 1) for year in range(1990, 2024)], "every year", ["2024-07-01", "2025-07-01"]),
        (list(range(1990, 2024)), "in steps of 1", ["2024", "2025"]),
        (list(range(200_001, 200_200)), "in steps of 1", ["200200", "200201"]),
        ([f"{at}-{(at + 1) % 100:02}" for at in range(1980, 2024)], "every year", ["2024-01-01", "2025-01-01"]),
        ([f"{at}/{at + 1}" for at in range(1980, 2024)], "every year", ["2024-01-01", "2025-01-01"]),
        (spaced(date(2023, 1, 1), 53, weeks=1), "every week", ["2024-01-07", "2024-01-14"]),
        (spaced(date(2021, 1, 1), 40, weeks=2), "every 2 weeks", ["2022-07-15", "2022-07-29"]),
        (spaced(date(2021, 1, 1), 40, weeks=4), "every 4 weeks", ["2024-01-26", "2024-02-23"]),
        *(
            (written(WEEKS, form), "every week", ["2024-12-23", "2024-12-30"])
            for form in ("%G-W%V", "%G-%V", "KW %V/%G")
        ),
        (WORKDAYS[:30] + WORKDAYS[31:], "every working day", ["2024-05-20", "2024-05-21"]),
        (WORKDAYS[:20], "every working day", ["2024-01-29", "2024-01-30"]),
        (sorted([*WORKDAYS, date(2024, 3, 3)]), "every working day", ["2024-05-20", "2024-05-21"]),
        (
            [day for day in spaced(date(2024, 1, 1), 137, days=1) if day.weekday() not in (4, 5)],
            "every day, on Mon, Tue, Wed, Thu, Sun",
            ["2024-05-19", "2024-05-20"],
        ),
        (WORKDAYS[0::5] + WORKDAYS[2::5] + WORKDAYS[4::5], "every day, on Mon, Wed, Fri", ["2024-05-20", "2024-05-22"]),
        (OPEN_HOURS, "every hour, Mon to Sun from 09:00 to 16:00", ["2024-01-29 09:00:00", "2024-01-29 10:00:00"]),
        (
            SHOP_HOURS,
            "every hour, Mon to Fri from 09:00 to 17:00, Sat from 09:00 to 13:00",
            ["2024-01-20 13:00:00", "2024-01-22 09:00:00"],
        ),
        (
            spaced(datetime(2024, 1, 1), 96, minutes=15),
            "every 15 minutes",
            ["2024-01-02 00:00:00", "2024-01-02 00:15:00"],
        ),
        (
            [f"2024-01-{1 + at // 24:02} {at % 24 + 1:02}:00" for at in range(96)],
            "every hour",
            ["2024-01-05 01:00:00", "2024-01-05 02:00:00"],
        ),
        (TENTHS, "every 100 milliseconds", ["2024-05-01 10:01:00.000", "2024-05-01 10:01:00.100"]),
        (rolled(on_days(31)[:-10], "backward"), "every month, on the last working day", ["2023-03-31", "2023-04-28"]),
        (
            rolled(on_days(31)[2::3], "backward"),
            "every quarter, on the last working day",
            ["2024-03-29", "2024-06-28"],
        ),
        (rolled(MONTHS[:-3], "forward"), "every month, on the first working day", ["2023-10-02", "2023-11-01"]),
        (
            rolled(MONTHS[:-3], "backward"),
            "every month, on day 1 or the working day before",
            ["2023-09-29", "2023-11-01"],
        ),
        (rolled(on_days(15), "forward", "Fri"), "every month, on the third Fri", ["2024-01-19", "2024-02-16"]),
        (on_days(1, 15), "every month, on day 1 and day 15", ["2024-01-01", "2024-01-15"]),
        (on_days(15, 31), "every month, on day 15 and the last day", ["2024-01-15", "2024-01-31"]),
        (on_days(1, 11, 21), "every month, on day 1 and day 11 and day 21", ["2024-01-01", "2024-01-11"]),
        (
            rolled(on_days(15, 31)[:-8], "backward"),
            "every month, on day 15 or the working day before and the last working day",
            ["2023-09-15", "2023-09-29"],
        ),
        (
            MONTHS.filter(MONTHS.dt.month().is_between(6, 8)),
            "every month, in Jun, Jul, Aug",
            ["2024-06-01", "2024-07-01"],
        ),
        (written(MONTHS[::3], "Q%q '%y"), "every quarter", ["2024-01-01", "2024-04-01"]),
        (written(WORKDAYS, "%G-W%V-%u"), "every working day", ["2024-05-20", "2024-05-21"]),
        (
            [each + timedelta(minutes=30) for each in OPEN_HOURS],
            "every hour, Mon to Sun from 09:30 to 16:30",
            ["2024-01-29 09:30:00", "2024-01-29 10:30:00"],
        ),
        # Numbers keep their form.
        (written(MONTHS, "%Y%m"), "every month", ["202401", "202402"]),
        (written(MONTHS, "%Y.%m").cast(pl.Float64), "every month", ["2024.01", "2024.02"]),
        (written(MONTHS[::3], "%Y%q"), "every quarter", ["20241", "20242"]),
        (written(WEEKS, "%G%V"), "every week", ["202452", "202501"]),
        (written(spaced(date(2019, 1, 7), 103, weeks=1), "%G%V"), "every week", ["202053", "202101"]),
        (written(WORKDAYS, "%Y%m%d"), "every working day", ["20240520", "20240521"]),
        (written(HOURS, "%Y%m%d%H"), "every hour", ["2023103100", "2023103101"]),
        ((2001 + (np.arange(60) + 0.5) / 12).round(3), "every month", ["2006.042", "2006.125"]),
        ((2001 + np.arange(60) / 12).round(2), "every month", ["2006.00", "2006.08"]),
        (2001 + np.arange(60) * 0.0833333294, "every month", ["2006.000000", "2006.083333"]),
        (2001 + np.arange(60) / 4, "every quarter", ["2016.00", "2016.25"]),
        ((since_1970(HOURS, "s") / 86400 + 25569).round(6), "every hour", ["45230", "45230.04166667"]),
        (since_1970(HOURS, "s"), "every hour", ["1698710400", "1698714000"]),
        (1.7e9 + np.arange(100) / 4, "every 250 milliseconds", ["1700000025.0", "1700000025.25"]),
        (since_1970(TENTHS, "ms"), "every 100 milliseconds", ["1714557660000", "1714557660100"]),
        (since_1970(TENTHS, "ns"), "every 100 milliseconds", ["1714557660000000000", "1714557660100000000"]),
    ],
)
def test_the_calendar_is_shown_and_gives_the_next_times(times, calendar, following):
    data = load(of(times))
    assert any(note.startswith(f"One series, {calendar}.") for note in data.notes), data.notes
    assert forecast_times(data) == following


def test_a_holiday_does_not_change_the_rule_of_a_months_day():
    days = np.busday_offset(on_days(31).to_numpy(), 0, "backward", holidays=["2019-12-31", "2021-05-31", "2021-12-31"])
    assert forecast_times(load(of(days), horizon=3)) == ["2024-01-31", "2024-02-29", "2024-03-29"]


def test_a_clock_that_wavers_keeps_its_step():
    jitter = np.random.default_rng(0).integers(-2, 3, 300)
    data = load(of([datetime(2024, 1, 1) + timedelta(seconds=60 * at + int(late)) for at, late in enumerate(jitter)]))
    assert data.notes[0].startswith("One series, every minute.")


def test_a_step_with_more_digits_than_the_file_does_not_drift():
    following = forecast_times(load(of((2001 + np.arange(500) * 7 / 365.25).round(4))))
    assert [float(each) for each in following] == pytest.approx(2001 + np.array([500, 501]) * 7 / 365.25, abs=2e-4)


def test_rows_that_are_missing_by_chance_close_no_day_or_hour():
    hours = pl.Series(spaced(datetime(2024, 1, 1), 24 * 42, hours=1)).sample(fraction=0.5, seed=0).sort()
    assert load(of(hours), gaps="missing").notes[0].startswith("One series, every hour.")


@pytest.mark.parametrize(
    ("times", "parts", "following"),
    [
        (MONTHS, {"Year": "%Y", "Month": "%b"}, NEW_YEAR),
        (MONTHS, {"m": "%B", "yy": "%Y"}, NEW_YEAR),
        (MONTHS, {"a": "%Y", "b": "%-m"}, NEW_YEAR),
        (MONTHS[::3], {"Year": "%Y", "Period": "Q%q"}, ["2024-01-01", "2024-04-01"]),
        (WEEKS, {"Week": "%V", "Year": "%G"}, ["2024-12-23", "2024-12-30"]),
        (WORKDAYS, {"Day": "%d", "Month": "%m", "Year": "%Y"}, ["2024-05-20", "2024-05-21"]),
        (WORKDAYS, {"year": "%Y", "day_of_year": "%j"}, ["2024-05-20", "2024-05-21"]),
        *(
            (HOURS, parts, ["2023-10-31 00:00:00", "2023-10-31 01:00:00"])
            for parts in (
                {"dteday": "%m/%d/%Y", "hr": "%-H"},
                {"Date": "%Y%m%d", "Time": "%I:%M %p"},
                {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H", "minute": "%M"},
            )
        ),
    ],
)
def test_a_time_may_be_spread_over_columns(times, parts, following):
    frame = {name: written(times, form) for name, form in parts.items()} | {"y": of(times)["y"]}
    data = load(frame, time=list(parts))
    assert read(data).kept["time"].to_list() == following
    assert data.spec.info["past"] == 0


def berlin(start, hours):
    return pl.Series(spaced(start, hours, hours=1)).dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin")


@pytest.mark.parametrize(
    ("last", "following"),
    [
        (datetime(2024, 3, 30, 23), ["2024-03-31 01:00:00+01:00", "2024-03-31 03:00:00+02:00"]),
        (datetime(2024, 10, 26, 23), ["2024-10-27 02:00:00+02:00", "2024-10-27 02:00:00+01:00"]),
        (datetime(2024, 10, 28, 23), ["2024-10-29 01:00:00+01:00", "2024-10-29 02:00:00+01:00"]),
    ],
)
def test_the_hours_are_those_that_exist_in_the_zone(last, following):
    times = berlin(last - timedelta(hours=5999), 6000)  # with a change of the clocks
    in_utc = written(times.dt.convert_time_zone("UTC"), "%Y-%m-%dT%H:%MZ")
    local = pl.DataFrame(of(written(times, "%Y-%m-%d %H:%M")))
    for frame, zone, expected in (
        (of(written(times, "%Y-%m-%dT%H:%M%:z")), None, following),
        (of(in_utc), "Europe/Berlin", following),
        (local, "europe/berlin", [each[:-6] for each in following]),
        (local.reverse(), "Europe/Berlin", [each[:-6] for each in following]),
    ):
        new = read(load(frame, timezone=zone, lookback=4, season=1))
        assert list(new.kept["t"]) == expected
        np.testing.assert_array_equal(new.x.grid.targets[4:-2, 0], np.arange(6000) * 1.5)


def test_days_and_opening_hours_stay_on_the_local_clock_when_it_changes():
    hours = berlin(datetime(2024, 1, 1), 24 * 90)
    for kept, expected in (
        ([0], ["2024-04-01", "2024-04-02"]),
        ([9, 10], ["2024-03-31 09:00:00", "2024-03-31 10:00:00"]),
    ):
        times = written(hours.filter(hours.dt.hour().is_in(kept)), "%Y-%m-%dT%H:%M%:z")
        assert forecast_times(load(of(times), timezone="Europe/Berlin")) == expected


@pytest.mark.parametrize(
    ("times", "frequency", "following"),
    [
        (written(WEEKS[31:43], "%G%V"), "week", ["202113", "202114"]),
        (list(range(1990, 2024)), "year", ["2024", "2025"]),
        (WORKDAYS, "day", ["2024-05-18", "2024-05-19"]),
        (WORKDAYS[:10], "business_day", ["2024-01-15", "2024-01-16"]),
        (
            [each + timedelta(hours=7 * at % 24) for at, each in enumerate(spaced(HOURS[0], 30, days=1))],
            "1d",
            ["2023-11-25", "2023-11-26"],
        ),
    ],
)
def test_the_frequency_may_be_given(times, frequency, following):
    assert forecast_times(load(of(times), frequency=frequency, gaps="missing")) == following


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
        (of([f"2021-W{at:02}" for at in range(1, 54)]), {}, "series.csv:54: '2021-W53' is no ISO week, since 2021 has"),
        (
            of(list(range(202101, 202154))),
            {},
            "series.csv:54: '202153' is no ISO week, since 2021 has the weeks 1 to 52",
        ),
        (
            of(spaced(datetime(2024, 3, 30), 60, hours=1)),
            {"timezone": "Europe/Berlin"},
            ":28: 2024-03-31 02:00:00 never",
        ),
        (of(HOURS), {"timezone": "Berlin"}, "Write one such as Europe/Berlin"),
        (of(range(50)), {"timezone": "Europe/Berlin"}, "plain numbers, which have no zone"),
        (of(HOURS), {"frequency": "1M"}, "'1M' is no frequency"),
        (of(HOURS), {"frequency": "day"}, "is in one step with that on line 2, every day.*data.aggregate"),
        (of(HOURS), {"frequency": "15m"}, "has rows every hour, but data.frequency asks for rows every 15 minutes"),
        (of(MONTHS) | {"hour": 3, "week": 1}, {"time": ["hour", "week"]}, "'hour' and 'week' don't make a time"),
        (of(HOURS), {"target_transform": "log"}, "series.csv:2: the target 'y' has 1 of 120 values at or below 0"),
        (of(HOURS), {"refit": True}, "only the model forecaster"),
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
