from contextvars import copy_context
from unittest.mock import Mock

import numpy as np
import pytest

from epochal.memory import current_account
from epochal.pipeline import predict_rows
from tests.forecasts import ahead, day, job, mae, quickly
from tests.tabular import codes, evaluated, plan

LIFTS = {"a": 2.0, "b": 1.2, "c": 1.6}


def stores(days):
    """Sales without noise beside those with it. Each store has its own lift from promotions."""
    random, rows = np.random.default_rng(0), []
    for number in range(days):
        event = random.choice(["none", "fair", "holiday"], p=[0.8, 0.1, 0.1]).item()
        for size, (store, lift) in enumerate(LIFTS.items(), 1):
            promo, price = int(random.random() < 0.25), round(random.uniform(4, 6), 2)
            mean = 100 * size * (1 + 0.1 * (number % 7)) * lift**promo * np.exp(0.2 * (5 - price))
            mean *= {"none": 1, "fair": 1.3, "holiday": 0}[event]
            known = {"promo": promo, "price": price, "event": event}
            sales = {"y": float(mean * random.normal(1, 0.03)), "mean": float(mean)}
            rows.append({"s": store, "t": day(number), **known, **sales})
    return rows


def without(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


ROWS = stores(150)
PAST, TRUTH = without(ROWS[:-30], "mean"), sorted(ROWS[-30:], key=lambda row: row["s"])
FUTURE = [row | {"y": None} for row in without(TRUTH, "mean")]
FIELDS = {"series": "s", "known": ["promo", "price", "event"]}


@pytest.fixture(scope="module")
def model():
    return quickly(PAST, 10, **FIELDS)


def test_known_columns_move_each_series_by_its_own_amount(model):
    means = [row["mean"] for row in TRUTH]
    assert mae(ahead(model, PAST + FUTURE), means) < 0.02 * np.mean(means)
    assert predict_rows(model, PAST + FUTURE).warnings == []


def test_the_future_may_come_alone_or_with_the_training_data(model):
    expected = ahead(model, PAST + FUTURE)
    assert ahead(model, FUTURE) == pytest.approx(expected)
    assert ahead(quickly(PAST + FUTURE, 10, **FIELDS)) == pytest.approx(expected, abs=0.5)


def test_a_future_that_is_lacking_or_unused_is_reported(model):
    lacking = predict_rows(model, PAST + FUTURE[:-1]).warnings
    assert [(each.code, each.column) for each in lacking] == [
        ("future_unknown", name) for name in FIELDS["known"]
    ]
    assert lacking[0].detail.endswith("Series: 'c'.")
    further = [*PAST, *FUTURE, FUTURE[0] | {"t": day(150)}]
    assert codes(predict_rows(model, further).warnings) == ["future_rows_unused"]
    warnings = plan(PAST + FUTURE, ignore=["event"], **job(series="s")).warnings
    assert [(each.code, each.column) for each in warnings] == [
        ("column_unused", "promo"),
        ("column_unused", "price"),
        ("future_rows_unused", "y"),
    ]


def test_an_effect_may_add_to_values_of_any_sign():
    heat = np.random.default_rng(0).normal(size=60).tolist()
    rows = [{"t": at, "heat": each, "y": 7 * each - at / 10} for at, each in enumerate(heat)]
    model = quickly(rows[:-3] + [row | {"y": None} for row in rows[-3:]], known=["heat"])
    assert ahead(model) == pytest.approx([row["y"] for row in rows[-3:]], abs=0.01)


def test_constant_columns_describe_their_series_and_need_not_be_sent_again():
    rows = [
        {"s": at, "name": f"shop {at}", "kind": "ab"[at % 2], "t": step, "y": (step * at) % 5}
        for at in range(6)
        for step in range(20)
    ]
    model = quickly(rows, series="s")
    assert [column.name for column in model.file.input_schema] == ["t", "y", "s", "kind"]
    assert ("column_unused", "name") in [(w.code, w.column) for w in model.file.warnings]
    bare = without(rows, "kind")
    assert ahead(model, bare) == ahead(model, rows)
    assert ahead(model, [row | {"kind": "b"} for row in rows]) != ahead(model, rows)
    assert evaluated(model, bare)["metrics"] == evaluated(model, rows)["metrics"]


def test_one_new_day_of_holiday_does_not_lower_the_level(model):
    holiday = [row | {"event": "holiday", "y": 0} for row in FUTURE if row["t"] == day(140)]
    rows = holiday + [row for row in FUTURE if row["t"] > day(140)]
    assert ahead(model, rows) == pytest.approx(ahead(model, PAST + rows), rel=0.01, abs=0.1)


def test_what_the_past_never_had_is_reported(model):
    strikes = [row | {"event": "strike"} for row in FUTURE]
    assert codes(predict_rows(model, strikes).warnings) == ["future_unknown"]
    rows = [row | {"promo": 0} for row in PAST] + strikes
    warnings = plan(rows, **job(10, **FIELDS)).warnings
    assert [each.column for each in warnings if each.code == "column_unused"] == ["promo", "event"]


def test_planning_reserves_its_memory_and_can_be_stopped():
    account, context = Mock(), copy_context()
    context.run(current_account.set, account)
    context.run(plan, PAST, **job(10, **FIELDS))
    reserved = {call.args[1] for call in account.reserve.call_args_list}
    assert {"The series", "Fitting the effects", "The series' windows"} <= reserved
    assert account.stop_if_abandoned.called
