from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

import epochal
from epochal.pipeline import predict_rows
from tests.forecasts import DAY, HOUR, MONTH, QUICK, ahead, day, job, quickly, rows_at
from tests.tabular import codes, plan, refused

BERLIN = ZoneInfo("Europe/Berlin")
MONTHS = np.datetime64("2020-08") + np.arange(43) * MONTH
WEEKS = [(date(2020, 3, 16) + timedelta(weeks=at)).isocalendar() for at in range(43)]
WEEKDAYS = [str(each) for each in np.busday_offset("2024-01-01", np.arange(43))]


def hours_until(end, count):
    return [(end - timedelta(hours=at)).astimezone(BERLIN) for at in reversed(range(count))]


CALENDARS = {
    "month ends": [str(month.astype("datetime64[D]") - DAY) for month in MONTHS + MONTH],
    "the 30th, after February": [
        f"{month}-{28 if str(month).endswith('02') else 30}" for month in MONTHS[5:34]
    ],
    "mid-quarters": [
        f"{month}-15" for month in np.datetime64("2001-01") + 3 * np.arange(43) * MONTH
    ],
    "years": [f"{year}-01-01" for year in range(1980, 2023)],
    "weekdays": WEEKDAYS,
    "weekdays with an offset": [f"{each}T00:00:00+09:00" for each in WEEKDAYS],
    "six days": [day(at) for at in range(23) if at % 7 != 6],
    "hours": [str(time) for time in np.datetime64("2024-01-01T00:30:00") + np.arange(43) * HOUR],
    "opening hours": [
        f"{day(at)}T{hour:02}:00:00" for at in range(22) if at % 7 < 5 for hour in (9, 10, 14)
    ],
    "months into summer time": [
        datetime(2020 + at // 12, at % 12 + 1, 1, tzinfo=BERLIN).isoformat() for at in range(41)
    ],
    "hours into summer time": [
        time.isoformat() for time in hours_until(datetime(2024, 3, 31, 6, tzinfo=UTC), 40)
    ],
    "numbers": list(range(1980, 2023)),
    "tenths": [round(at / 10, 1) for at in range(43)],
    "YYYYMM": [int(str(month).replace("-", "")) for month in MONTHS],
    "YYYYWW": [100 * year + week for year, week, _ in WEEKS],
    "ISO weeks": [f"{year}-W{week:02}" for year, week, _ in WEEKS],
    "quarters": [f"{2010 + at // 4}-Q{at % 4 + 1}" for at in range(43)],
}


@pytest.mark.parametrize("name", CALENDARS)
def test_times_go_on_as_the_calendar_does_and_a_line_stays_a_line(name):
    rows = rows_at(CALENDARS[name])
    model = quickly(rows[:-3])
    assert ahead(model, key="time") == ahead(model, rows[:-3], "time") == CALENDARS[name][-3:]
    if name != "hours into summer time":  # by the clock, that line has a step
        assert ahead(model) == pytest.approx([row["y"] for row in rows[-3:]], abs=0.01)
        assert "gaps_filled" not in codes(model.file.warnings)


def test_eight_digits_are_a_day():
    rows = rows_at([int(day(at).replace("-", "")) for at in range(31)])
    assert ahead(quickly(rows), rows, "time") == ["2024-02-01", "2024-02-02", "2024-02-03"]


def test_an_hour_that_the_clocks_repeat_may_come_twice_and_no_other():
    times = hours_until(datetime(2024, 10, 28, tzinfo=UTC), 80)
    rows = [{"t": f"{time:%Y-%m-%d %H:%M}", "y": time.hour} for time in times]
    assert ahead(quickly(rows)) == pytest.approx([2, 3, 4], abs=0.1)
    with refused("repeated_time"):
        plan([*rows, rows[-1]], **job())


@pytest.mark.filterwarnings("ignore::epochal.EpochalWarning")
def test_a_forecast_across_a_change_of_the_clocks_keeps_to_local_hours():
    times = hours_until(datetime(2024, 10, 27, 9, tzinfo=UTC), 90)
    frame = pl.DataFrame({"t": times, "y": [time.hour for time in times]})
    answer = epochal.fit(frame[:-12], training=QUICK, **job(12)).predict()
    assert answer["time"].equals(frame["t"][-12:], check_dtypes=True)
    assert answer["value"].to_list() == pytest.approx(frame["y"][-12:].to_list(), abs=0.1)


@pytest.mark.filterwarnings("ignore::epochal.EpochalWarning")
def test_dates_come_back_in_the_type_that_they_had():
    frame = pl.DataFrame(rows_at([date(2024, 1, at + 1) for at in range(20)]))
    model = epochal.fit(frame, training=QUICK, **job())
    assert model.predict()["time"].dtype == model.predict(frame)["time"].dtype == pl.Date
    assert model.predict(frame.cast({"t": pl.Datetime}))["time"].dtype == pl.Datetime


def test_a_series_gets_no_forecast_for_its_own_day_of_rest():
    rows = [
        {"s": shop, "t": day(at), "y": at}
        for at in range(40)
        for shop in ("always", "not sundays")
        if shop == "always" or at % 7 != 6
    ]
    times = ahead(quickly(rows, series="s"), key="time")
    assert times == [day(40), day(41), day(42), day(40), day(42)]


def test_the_gaps_of_a_sparse_series_are_not_taken_for_closed_times():
    hours = np.datetime64("2024-01-01T00:00:00") + np.array([0, 1, 2, 200, 405, 406, 700]) * HOUR
    rows = rows_at(map(str, hours))
    assert plan(rows, **job(season=1, missing="closed")).forecaster.calendar.open is None


def test_a_row_at_a_closed_time_is_left_out_and_reported():
    rows = rows_at(WEEKDAYS[:40])
    model = quickly(rows)
    answer = predict_rows(model, [*rows, {"t": day(54), "y": 1000}])
    assert codes(answer.warnings) == ["closed_times"]
    assert answer.predictions == predict_rows(model, rows).predictions
