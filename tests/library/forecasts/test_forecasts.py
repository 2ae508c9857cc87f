import json

import numpy as np
import pytest

from epochal.evaluation.comparison import why_not_better
from epochal.evaluation.report import Evaluation
from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows, train_job, up_to_date
from epochal.planning.plan import Inputs, Plan
from epochal.training.ensemble import Trainer
from gpu_engine import ArrayBackend
from tests.forecasts import HOUR, QUICK, ahead, day, job, mae, quickly, rows_at
from tests.service import ROOT, expect, on_sqlite, shared_data
from tests.tabular import LIMITS, codes, evaluated, plan, read, refused, trained

FROZEN = ROOT / "tests" / "frozen" / "forecast-1"
SAMPLES = json.loads((FROZEN / "samples.json").read_text())


def shops(days):
    """Two shops of very different sizes, each with a trend, a weekly pattern and a little noise."""
    noise = np.random.default_rng(0).normal(0, 0.3, (2, 200)).tolist()
    return [
        {
            "shop": shop,
            "t": day(number),
            "y": size * (50 + number / 2 + [0, 1, 2, 3, 9, 14, -9][number % 7] + noise[at][number]),
        }
        for number in days
        for at, (shop, size) in enumerate([("=big", 1000), ("small", 1)])
    ]


@pytest.fixture(scope="module")
def shop_model():
    return quickly(shops(range(140))[::-1], 7, series="shop")


@on_sqlite
def test_airpassengers_has_under_half_the_seasonal_naive_error(api):
    lines = shared_data("airpassengers.csv").read_text().split()[1:]
    rows = [{"t": line.split(",")[0], "y": int(line.split(",")[1])} for line in lines]
    done = api.train({"data": rows[:-12], **job(12)})
    answer = api.predict(done["model_id"], rows[:-12])["predictions"]
    assert [step["time"] for step in answer] == [row["t"] for row in rows[-12:]]
    error = mae([step["value"] for step in answer], [row["y"] for row in rows[-12:]])
    assert error < 47.8 / 2
    scores = api.evaluate(done["model_id"], data=rows)["metrics"]
    assert (scores["mae"], scores["baseline"]["mae"]) == pytest.approx((error, 47.8333))
    assert expect(api.get(f"/models/{done['model_id']}"))["target"] == "y"
    assert api.train(done["spec"])["metrics"] == done["metrics"]


@on_sqlite
def test_the_service_forecasts_without_inputs_and_shows_no_values_in_the_summary(api):
    rows = rows_at(range(1000, 1040))
    model = api.train({"data": rows, "training": QUICK, **job()})["model_id"]
    expected = api.predict(model, rows)["predictions"]
    for request in ({"json": {"model": model}}, {"params": {"model": model}}):
        assert expect(api.post("/predict", **request))["predictions"] == expected
    body = {"model": model, "inputs": [], "interval": 0.8}
    lines = api.post("/predict", json=body, headers={"Accept": "text/csv"}).text.split()
    assert (lines[0], len(lines)) == ("time,value,lower,upper", 4)
    assert "tails" not in api.get(f"/models/{model}").text


def test_several_series_in_any_order_are_each_continued_at_their_own_level(shop_model):
    answer = predict_rows(shop_model, shops(range(150, 190)))
    truth = {(row["shop"], row["t"]): row["y"] for row in shops(range(190, 197))}
    given = {(step["series"], step["time"]): step["value"] for step in answer.predictions}
    assert given == pytest.approx(truth, rel=0.02)
    assert answer.to_csv().startswith(b"series,time,value\n'=big,2024-07-09,")
    with refused("conflicting_fields", field="from_model"):
        plan(shops(range(140)), base=shop_model)


def test_metrics_weigh_each_series_alike_and_say_when_steps_were_learnt(shop_model):
    metrics = shop_model.file.metrics
    assert metrics["mase"] < metrics["baseline"]["mase"] / 3
    rows = shops(range(150))
    result = evaluated(shop_model, rows)
    assert (result["rows"], result["warnings"]) == (14, [])
    small = np.array([row["y"] for row in rows[1::2]])
    error = mae(ahead(shop_model, rows[1:-14:2]), small[-7:])
    each = result["metrics"]["series"]
    assert each["small"]["mase"] == pytest.approx(error / mae(small[7:-7], small[:-14]))
    assert result["metrics"]["mase"] == pytest.approx(np.mean([s["mase"] for s in each.values()]))
    assert evaluated(shop_model, shops(range(143)))["warnings"][0]["code"] == "scored_on_training"


def test_a_model_holds_one_window_of_each_series_and_new_rows_go_on_from_it(shop_model):
    file = shop_model.file
    assert [len(tail.values) for tail in file.history.tails] == [file.forecaster.window] * 2
    assert ahead(shop_model) == ahead(shop_model, shops(range(140)))
    assert ahead(shop_model, shops(range(140, 142))) == ahead(shop_model, shops(range(142)))
    with refused("missing_data", field="inputs"):
        predict_rows(shop_model.with_fields(history=None), None)


def test_rows_that_overlap_the_end_of_training_go_on_from_it_if_they_agree(shop_model):
    assert ahead(shop_model, shops(range(138, 142))) == ahead(shop_model, shops(range(142)))
    others = [row | {"y": 3} for row in shops(range(138, 142))]
    assert ahead(shop_model, others) == pytest.approx([3] * 14)


@pytest.mark.parametrize("days", [3, 7, 9])
def test_an_evaluation_needs_only_the_new_rows(shop_model, days):
    rows, origin = shops(range(140, 140 + days)), 140 + max(days - 7, 0)
    forecasts = np.reshape(ahead(shop_model, shops(range(origin))), (2, 7)).T.ravel()
    truth = [row["y"] for row in rows[-14:]]
    result = evaluated(shop_model, rows)
    assert result["metrics"]["mae"] == pytest.approx(mae(forecasts[: len(truth)], truth))
    assert not result["warnings"]


def test_a_contest_is_on_one_scale_and_on_new_steps(shop_model):
    def verdict(new, old):
        return why_not_better(new, old, "regression", None)

    new, learnt = (
        Evaluation(**evaluated(shop_model, shops(range(at, at + 7)))) for at in (140, 137)
    )
    assert "trained on" in verdict(learnt, new)
    rescaled = {
        key: each | {"mase": each["mase"] * 2} for key, each in new.metrics["series"].items()
    }
    old = new.model_copy(update={"metrics": {"mase": new.metrics["mase"] * 2, "series": rescaled}})
    assert verdict(new, old) == "The two score the same."


def test_a_series_that_ended_long_before_the_others_is_named(shop_model):
    rows = [row for row in shops(range(140)) if row["shop"] != "small" or row["t"] < day(100)]
    (warning,) = predict_rows(shop_model, rows).warnings
    assert (warning.code, warning.detail[-8:]) == ("series_ended", "'small'.")


def test_days_between_training_and_the_next_sale_count_as_zero():
    sales = [{"t": day(at), "y": 1} for at in (0, 1, 2, 6, 7, 12, 13, 20, 24, 25, 29)]
    model, later = quickly(sales, missing="zero"), [{"t": day(50), "y": 1}]
    assert ahead(model, later) == ahead(model, sales + later)


def test_short_new_and_sparse_series_are_forecast_and_named():
    odd = [("new", 99, 40), ("short", 97, 8), ("short", 98, 8), ("short", 99, 8)]
    odd += [("sparse", number, 20) for number in (3, 41, 99)] + [("unopened", 100, None)]
    rows = shops(range(100)) + [{"shop": s, "t": day(number), "y": y} for s, number, y in odd]
    model = quickly(rows, series="shop")
    answer = predict_rows(model, rows)
    last = {step["series"]: step["value"] for step in answer.predictions}
    assert last == pytest.approx(
        {"=big": 110_000, "small": 110, "new": 40, "short": 8, "sparse": 20}, rel=0.02
    )
    for warnings in (model.file.warnings, answer.warnings):
        named = {each.code: each.detail for each in warnings}
        assert named["short_series"].endswith("'new', 'short', 'sparse'.")
        assert named["series_left_out"].endswith("'unopened'.")


def test_intervals_hold_their_share_of_the_values():
    random = np.random.default_rng(0)
    sizes = np.exp(random.normal(size=(150, 1)))
    walks = sizes * (100 + random.normal(size=(150, 36)).cumsum(axis=1))
    rows = [
        {"s": 100 + at, "t": step, "y": y}
        for at, walk in enumerate(walks[:, :30].tolist())
        for step, y in enumerate(walk)
    ]
    model = quickly(rows, 6, series="s")
    for coverage in (0.5, 0.8, 0.95):
        lower, upper = (ahead(model, key=key, interval=coverage) for key in ("lower", "upper"))
        truth = walks[:, 30:].ravel()
        assert ((lower <= truth) & (truth <= upper)).mean() == pytest.approx(coverage, abs=0.05)


def noisy(values):
    noise = np.random.default_rng(0).normal(size=len(values))
    return [{"t": day(at), "y": y} for at, y in enumerate((values + noise).tolist())]


def test_one_wild_value_moves_neither_the_forecast_nor_its_interval():
    model = quickly(noisy(np.where(np.arange(100) == 92, 5000, 100)))
    for key in ("lower", "value", "upper"):
        assert ahead(model, key=key, interval=0.5) == pytest.approx([100] * 3, abs=5)


def test_a_peak_that_comes_each_season_is_no_wild_value():
    model = quickly(noisy(np.where(np.arange(150) % 30 == 1, 500, 100)), season=30)
    assert ahead(model) == pytest.approx([100, 500, 100], rel=0.05)


def test_a_new_level_among_the_held_out_steps_does_not_blow_up_the_interval():
    model = quickly(noisy(np.where(np.arange(100) < 88, 100, 200)), 4)
    assert min(ahead(model, key="lower", interval=0.8)) > 130


def test_hours_follow_both_their_day_and_their_week():
    hours = np.arange(24 * 7 * 4 + 48)
    is_weekend = (hours // 24 + 5) % 7 >= 5
    truth = 100 + np.where(is_weekend, 10, 40) * np.sin(hours * np.pi / 12) - 30 * is_weekend
    values = truth + np.random.default_rng(0).normal(0, 3, len(hours))
    times = np.datetime64("2024-01-06T00:00:00") + hours * HOUR
    model = quickly(
        [{"t": str(t), "y": y} for t, y in zip(times, values.tolist(), strict=True)][:-48], 48
    )
    assert model.file.forecaster.seasons == [24, 168]
    assert mae(ahead(model), truth[-48:]) < 2


def test_days_follow_both_their_week_and_their_year():
    days = np.arange(3 * 365 + 60)
    truth = 200 + 50 * np.sin(days * 4 * np.pi / 365.25) + 20 * (days % 7 == 5)
    values = truth + np.random.default_rng(0).normal(0, 5, len(days))
    model = quickly([{"t": day(at), "y": y} for at, y in enumerate(values[:-60].tolist())], 60)
    assert mae(ahead(model), truth[-60:]) < 3


def test_days_without_a_sale_count_as_zero_and_the_forecast_is_the_mean():
    sales = np.random.default_rng(0).poisson(0.3, (8, 150))
    rows = [
        {"s": int(at), "t": day(number), "y": int(sales[at, number])}
        for at, number in np.argwhere(sales)
    ]
    model = quickly(rows, series="s")
    assert "gaps_as_zero" in codes(model.file.warnings)
    assert np.mean(ahead(model)) == pytest.approx(0.3, abs=0.06)
    assert set(ahead(model, key="time")) == {day(150), day(151), day(152)}
    assert min(ahead(model, key="lower", interval=0.9)) == 0
    closed = quickly(rows[:60], series="s", missing="closed")
    assert np.mean(ahead(closed)) > 1
    assert "gaps_filled" not in codes(closed.file.warnings)


def test_the_interval_of_rare_sales_holds_zero_even_right_after_one():
    sales = {2: 3, 3: 5, 39: 2, 60: 9, 79: 4, 80: 4, 122: 2}
    model = quickly([{"t": day(at), "y": y} for at, y in sales.items()], missing="zero")
    assert ahead(model, key="lower", interval=0.8) == [0, 0, 0]


def test_a_season_is_found_where_no_calendar_gives_it():
    rows = [{"t": at, "y": np.sin(at * 2 * np.pi / 17).item()} for at in range(200)]
    assert plan(rows, **job()).spec.forecast.season == 17


def test_measuring_never_trains_on_held_out_steps_and_the_served_model_does():
    rows = [{"t": at, "y": at + at % 5} for at in range(100)]
    spiked = [row | {"y": 1e6} if row["t"] >= 85 else row for row in rows]
    plain, other = (plan(each, **job()).rows.training.columns for each in (rows, spiked))
    assert all(np.array_equal(plain[name].values, other[name].values) for name in plain)
    served = quickly(rows).file.metrics["training_rows"]
    assert served == len(plain["input"]) + 15 * 3


def test_intervals_keep_their_measured_width_when_the_network_is_trained_again():
    walks = 100 + np.random.default_rng(0).normal(size=(60, 20)).cumsum(axis=1)
    rows = [{"s": 100 + at, "t": step, "y": float(y)} for (at, step), y in np.ndenumerate(walks)]
    past, log_widths = [row for row in rows if row["t"] < 14], []
    for refit in (False, True):
        training = {"members": 1, "batch_size": 32, "refit": refit, "seed": 0}
        model = trained(rows, training=training, **job(6, series="s"))
        lower, upper = (ahead(model, past, key, interval=0.8) for key in ("lower", "upper"))
        log_widths.append(np.log(np.subtract(upper, lower)).mean())
    assert log_widths[0] == pytest.approx(log_widths[1], abs=1e-3)


def test_a_network_of_ones_own_is_sized_for_the_method():
    network = {"layers": [{"type": "gru", "units": 2}, {"type": "dense", "units": 3}]}
    model = trained(rows_at(range(20)), network=network, training=QUICK, **job())
    assert ahead(model, key="time") == [20, 21, 22]


def test_gaps_and_a_short_backtest_are_reported():
    assert codes(plan(rows_at([*range(30), *range(32, 60)]), **job()).warnings) == ["gaps_filled"]
    assert codes(plan(rows_at(range(40)), **job(30)).warnings) == ["short_backtest"]


@pytest.mark.parametrize(
    ("times", "fields", "code", "places"),
    [
        ([*range(40), 7], job(), "repeated_time", {"row": 41, "column": "t"}),
        ([*range(40), 40.5], job(), "uneven_times", {"row": 41}),
        ([*range(40), 10**9], job(), "uneven_times", {"row": 41}),
        ([*range(40), None], job(), "unreadable_value", {"row": 41}),
        (range(40), job(40), "series_too_short", {"field": "forecast.horizon"}),
        ([1], job(), "series_too_short", {}),
        ("abcdef", job(), "wrong_column_type", {"field": "forecast.time"}),
        (range(40), job() | {"features": ["t"]}, "conflicting_fields", {"field": "features"}),
        (range(40), job(known=["y"]), "conflicting_fields", {"field": "forecast.known"}),
        (range(40), job(known=["x"]), "unknown_column", {"field": "forecast.known"}),
    ],
)
def test_what_is_no_series_is_refused(times, fields, code, places):
    with refused(code, **places):
        plan(rows_at(times), **fields)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_model_of_the_first_method_answers_as_it_did(name):
    sample = SAMPLES[name]
    model = TrainedModel.from_document(sample["model"], LIMITS)
    answer = predict_rows(TrainedModel.from_json(model.to_json(), LIMITS), sample["inputs"])
    assert answer.predictions == [pytest.approx(step) for step in sample["predictions"]]
    metrics = evaluated(model, sample["inputs"])["metrics"]
    assert metrics["mae"] == pytest.approx(sample["metrics"]["mae"])
    assert metrics["baseline"]["mae"] == pytest.approx(sample["metrics"]["baseline"]["mae"])
    with refused("no_interval"):
        ahead(model, sample["inputs"], interval=0.8)


def test_a_stored_model_of_todays_method_answers_as_it_did():
    sample = json.loads((FROZEN.with_name("forecast-2") / "sample.json").read_text())
    model = TrainedModel.from_document(sample["model"], LIMITS)
    for key in ("value", "lower", "upper"):
        expected = [step[key] for step in sample["predictions"]]
        assert ahead(model, key=key, interval=0.8) == pytest.approx(expected, rel=1e-5)
    sample["model"]["history"]["tails"][0]["traits"] = []
    with refused("damaged_model", field="history"):
        TrainedModel.from_document(sample["model"], LIMITS)


def test_a_job_that_was_planned_for_the_first_method_trains():
    stored = Plan.from_bytes((FROZEN / "weekdays.plan.npz").read_bytes())
    inputs = Inputs(stored.spec, read(SAMPLES["weekdays"]["inputs"]))
    model = train_job(up_to_date(stored, inputs), inputs, Trainer(ArrayBackend())).model
    assert ahead(model, key="time") == [s["time"] for s in SAMPLES["weekdays"]["predictions"]]
