"""pandas and polars frames, in and out of `epochal.fit` and a service's client alike."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import epochal
from tests.service import on_sqlite
from tests.tabular import dense

pytestmark = [on_sqlite, pytest.mark.filterwarnings("ignore::epochal.EpochalWarning")]

QUICK = {"network": dense(), "training": {"epochs": 3}}
ROWS = 60


@pytest.fixture(params=["local", "service"])
def fit(request, api):
    if request.param == "local":
        yield epochal.fit
        return
    with epochal.Client(str(api.base_url)) as client:
        yield client.fit


def types_of(model):
    return {column["name"]: column["type"] for column in model.summary["inputs"]}


def test_each_pandas_dtype_is_read_as_what_it_is(fit):
    at = np.arange(ROWS)
    hours = pd.date_range("2024-03-30", periods=ROWS, freq="h")
    columns = {
        "float32": (np.float32(at / 7), "number"),
        "nullable": (pd.array([None, *at[1:] % 9], "Int64"), "number"),
        "decimal": ([decimal.Decimal(int(n)) / 4 for n in at], "number"),
        "sparse": (pd.arrays.SparseArray(at % 3 * 0.5), "number"),
        "duration": (pd.to_timedelta(at * 7, "min"), "number"),
        "flag": (pd.array([None, *(at[1:] % 2 == 0)], "boolean"), "boolean"),
        "label": (pd.array(["a", None, "b"] * 20, "string"), "category"),
        "code": (pd.Categorical(at % 4 * 100), "category"),
        "band": (pd.cut(at, 3), "category"),
        "mixed": ([1, "x", None] * 20, "category"),
        "day": ([datetime.date(2024, 1, 1 + n % 28) for n in at], "datetime"),
        "zoned": (hours.tz_localize("UTC").tz_convert("Europe/Berlin"), "datetime"),
        "offset": (hours.tz_localize("+05:30"), "datetime"),
        "month": (pd.period_range("2020-01", periods=ROWS, freq="M"), "datetime"),
        "vector": ([np.array([n, 1.5]) for n in at], "array"),
        "counts": ([{"a": 1} if n % 2 else {"b": n} for n in at], "keyed"),
        7: (at % 5 / 2, "number"),
    }
    frame = pd.DataFrame({name: values for name, (values, _) in columns.items()}).assign(y=at / 3)

    model = fit(frame, target="y", **QUICK)

    assert types_of(model) == {str(name): kind for name, (_, kind) in columns.items()}
    part, whole = (model.predict(each)["prediction"] for each in (frame.iloc[[5, 2]], frame))
    assert part.equals(whole.iloc[[5, 2]])


@pytest.mark.parametrize("labels", [[False, True], [10, 20], ["=no", "yes!"]])
def test_an_answer_has_the_frames_library_its_index_and_the_targets_type(fit, labels):
    index = pd.MultiIndex.from_arrays([["a", "b"] * 30, range(ROWS, 0, -1)], names=["k", "n"])
    frame = pd.DataFrame({"x": np.arange(ROWS) % 2 + 0.5, "y": labels * 30}, index)
    model = fit(frame, target="y", network=dense())

    answer, in_polars = model.predict(frame), model.predict(pl.from_pandas(frame))

    assert list(types_of(model)) == ["x"]
    pd.testing.assert_series_equal(answer["prediction"], frame["y"], check_names=False)
    assert list(answer) == ["prediction", *(f"probability_{str(x).lower()}" for x in labels), "row"]
    assert in_polars.to_dict(as_series=False) == answer.to_dict("list")


def test_a_forecast_takes_its_times_from_the_index_and_keeps_their_zone(fit):
    days = pd.date_range("2024-01-01", "2024-03-29", tz="Europe/Berlin", name="day")
    frame = pd.DataFrame({"sales": np.arange(len(days)) % 7 + 10.0}, days)

    answer = fit(frame, target="sales", forecast={"time": "day", "horizon": 4}).predict(frame)

    assert str(answer["time"].dt.tz) == "Europe/Berlin"
    assert list(answer["time"]) == list(pd.date_range("2024-03-30", periods=4, tz="Europe/Berlin"))


def test_an_answer_for_each_step_repeats_the_rows_index(fit):
    steps = [[0.1, 0.2], [0.3, 0.1, 0.5]]
    frame = pd.DataFrame({"input": steps, "output": steps}, ["p", "q"])

    answer = fit(frame, training={"epochs": 1}).predict(frame)

    assert list(zip(answer.index, answer["step"], strict=True)) == [
        *[("p", 1), ("p", 2)],
        *[("q", 1), ("q", 2), ("q", 3)],
    ]


def test_rows_may_hold_the_values_that_numpy_and_pandas_give(fit):
    frame = pd.DataFrame({"x": np.arange(40) / 9, "day": pd.date_range("2024-01-01", periods=40)})
    model = fit(frame.assign(y=frame.x * 2), target="y", **QUICK)

    answer = model.predict(
        [{"x": np.float64(1 / 9), "day": pd.Timestamp("2024-01-02")}, {"x": pd.NA, "day": pd.NaT}]
    )

    assert answer["prediction"][0] == model.predict(frame)["prediction"][1]
    assert answer["prediction"].is_finite().all()


def test_what_is_no_table_is_refused_by_name(fit):
    twice = pd.DataFrame([[1, 2, 3]] * 3, columns=["a", "a", "y"])
    with pytest.raises(TypeError, match="Series"):
        fit(twice["y"], target="y")
    with pytest.raises(epochal.Problem, match="no rows"):
        fit(twice[["y"]].head(0), target="y")
    with pytest.raises(epochal.Problem, match="'a'"):
        fit(twice, target="y")


def test_numbered_columns_can_be_named_and_an_unused_one_may_hold_anything(fit):
    frame = pd.DataFrame(np.arange(120).reshape(40, 3) / 7)

    model = fit(frame, target=2, ignore={0}, **QUICK)

    assert list(types_of(model)) == ["1"]
    assert model.predict(frame.assign(a=object(), b=1j)).equals(model.predict(frame))
