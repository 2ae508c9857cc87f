import numpy as np
import pytest

from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows
from tests.service import expect, on_sqlite, shared_data
from tests.tabular import LIMITS, codes, evaluated, fitted, plan, refused, trained

QUICK = {"epochs": 1, "members": 1}


def job(horizon=3, **forecast):
    return {"target": "y", "forecast": {"time": "t", "horizon": horizon, **forecast}}


def rows_at(times):
    return [{"t": time, "y": 5 + at} for at, time in enumerate(times)]


HOUR, DAY, MONTH = (np.timedelta64(1, unit) for unit in "hDM")


def shops(days):
    """Two shops of very different sizes, each with a trend, a weekly pattern and a little noise."""
    noise = np.random.default_rng(0).normal(0, 0.3, (2, 200)).tolist()
    return [
        {
            "shop": shop,
            "t": str(np.datetime64("2024-01-01") + day * DAY),
            "y": size * (50 + day / 2 + [0, 1, 2, 3, 9, 14, -9][day % 7] + noise[at][day]),
        }
        for day in days
        for at, (shop, size) in enumerate([("=big", 1000), ("small", 1)])
    ]


@on_sqlite
def test_airpassengers_has_under_half_the_seasonal_naive_error(api):
    lines = shared_data("airpassengers.csv").read_text().split()[1:]
    rows = [{"t": line.split(",")[0], "y": int(line.split(",")[1])} for line in lines]
    done = api.train({"data": rows[:-12], **job(12)})
    answer = api.predict(done["model_id"], rows[-36:-12])["predictions"]
    assert [step["time"] for step in answer] == [row["t"] for row in rows[-12:]]
    errors = [abs(step["value"] - row["y"]) for step, row in zip(answer, rows[-12:], strict=True)]
    assert np.mean(errors) < 47.8 / 2
    scores = api.evaluate(done["model_id"], data=rows)["metrics"]
    assert (scores["mae"], scores["baseline"]["mae"]) == pytest.approx((np.mean(errors), 47.8333))
    assert expect(api.get(f"/models/{done['model_id']}"))["target"] == "y"
    assert api.train(done["spec"])["metrics"] == done["metrics"]


def test_several_series_in_any_order_are_each_continued_at_their_own_level():
    result = fitted(shops(range(140))[::-1], **job(7, series="shop"))
    assert result.metrics["mae"] < result.metrics["baseline"]["mae"] / 3
    model = TrainedModel.from_json(result.model.to_json(), LIMITS)
    answer = predict_rows(model, shops(range(150, 190)))
    truth = {(row["shop"], row["t"]): row["y"] for row in shops(range(190, 197))}
    given = {(step["series"], step["time"]): step["value"] for step in answer.predictions}
    assert given == pytest.approx(truth, rel=0.02)
    assert answer.to_csv().startswith(b"series,time,value\n'=big,2024-07-09,")
    assert evaluated(model, shops(range(60)))["rows"] == 14
    with refused("series_too_short", "'=big' has 5 steps"):
        predict_rows(model, shops(range(5)))
    with refused("conflicting_fields", field="from_model"):
        plan(shops(range(140)), base=model)


MONTHS = np.datetime64("2020-08") + np.arange(43) * MONTH


@pytest.mark.parametrize(
    "times",
    [
        [str(month.astype("datetime64[D]") - DAY) for month in MONTHS + MONTH],
        [f"{month}-15" for month in np.datetime64("2001-01") + 3 * np.arange(43) * MONTH],
        [f"{year}-01-01" for year in range(1980, 2023)],
        [str(day) for day in np.busday_offset("2024-01-01", np.arange(43))],
        [str(time) for time in np.datetime64("2024-01-01T00:30:00") + np.arange(43) * HOUR],
        list(range(1980, 2023)),
        [round(at / 10, 1) for at in range(43)],
    ],
    ids=["month ends", "quarters", "years", "weekdays", "hours", "numbers", "tenths"],
)
def test_times_go_on_as_the_calendar_does_and_a_line_stays_a_line(times):
    rows = rows_at(times)
    answer = predict_rows(trained(rows[:-3], training=QUICK, **job()), rows[:-3])
    assert [step["time"] for step in answer.predictions] == times[-3:]
    assert [step["value"] for step in answer.predictions] == pytest.approx([45, 46, 47], abs=0.01)


def test_a_season_is_found_where_no_calendar_gives_it():
    rows = [{"t": at, "y": np.sin(at * 2 * np.pi / 17).item()} for at in range(200)]
    assert plan(rows, **job()).spec.forecast.season == 17


def test_no_training_window_reaches_the_steps_that_validate():
    rows = rows_at(range(100))
    spiked = [row | {"y": 1e6} if row["t"] >= 85 else row for row in rows]
    plain, other = (plan(each, **job()).rows.training.columns for each in (rows, spiked))
    assert all(np.array_equal(plain[name].values, other[name].values) for name in plain)


def test_gaps_are_filled_and_reported():
    assert codes(plan(rows_at([*range(30), *range(32, 60)]), **job()).warnings) == ["gaps_filled"]


@pytest.mark.parametrize(
    ("times", "fields", "code", "places"),
    [
        ([*range(40), 7], job(), "repeated_time", {"row": 41, "column": "t"}),
        ([*range(40), 40.5], job(), "uneven_times", {"row": 41}),
        ([*range(40), 10**9], job(), "uneven_times", {"row": 41}),
        ([*range(40), None], job(), "unreadable_value", {"row": 41}),
        (range(40), job(30), "series_too_short", {"field": "forecast.horizon"}),
        ([1], job(), "series_too_short", {}),
        ("abcdef", job(), "wrong_column_type", {"field": "forecast.time"}),
        (range(40), job() | {"features": ["t"]}, "conflicting_fields", {"field": "features"}),
    ],
)
def test_what_is_no_series_is_refused(times, fields, code, places):
    with refused(code, **places):
        plan(rows_at(times), **fields)
