"""Each answer stands beside its own row, whatever else the file holds."""

import csv
import io
import json

import pandas as pd
import polars as pl
import pytest

import epochal
from epochal.app.readers.pool import SMALL_FILE_BYTES
from tests.service import expect, expect_problem, line_job, on_sqlite

pytestmark = [on_sqlite, pytest.mark.filterwarnings("ignore::epochal.EpochalWarning")]

HOUSES = "house_id,x,note\n\n007,0.5,=1+1\n\n008,1,-2\n,,\n009,1.5,\n\n\n"


@pytest.fixture
def model(api):
    """It has learnt y = 2x, and that `street` is an id."""
    if not api.items("/models", name="placed"):
        rows = [row | {"street": f"No. {at} A"} for at, row in enumerate(line_job()["data"])]
        api.train(line_job(name="placed", data=rows, features=None))
    return "placed"


def ask(api, body, accept="application/json", **parameters):
    query = {"model": "placed", **parameters}
    return api.post("/predict", params=query, content=body, headers={"Accept": accept})


def lines(response):
    """The CSV, with each prediction rounded."""
    header, *rows = csv.reader(io.StringIO(response.raise_for_status().text))
    return [header] + [[row[0] and round(float(row[0]), 1), *row[1:]] for row in rows]


def test_blank_rows_keep_their_place_and_ids_are_copied_as_written(api, model):
    assert lines(ask(api, HOUSES, "text/csv")) == [
        ["prediction", "row", "house_id"],
        ["", "2", ""],
        [1, "3", "007"],
        ["", "4", ""],
        [2, "5", "008"],
        ["", "6", ""],
        [3, "7", "009"],
    ]
    answer = expect(ask(api, HOUSES))
    assert [each and round(each) for each in answer["predictions"]] == [None, 1, None, 2, None, 3]
    assert (answer["rows"][3], answer["kept"][3]) == (5, {"house_id": "008"})


def test_keep_chooses_the_columns_and_their_text_stays_text(api, model):
    kept = lines(ask(api, HOUSES, "text/csv", keep="note,x"))

    assert [kept[at][2:] for at in (0, 2, 4)] == [["note", "x"], ["'=1+1", "0.5"], ["-2", "1"]]
    assert lines(ask(api, HOUSES, "text/csv", keep=""))[0] == ["prediction", "row"]
    assert lines(ask(api, "Street,x\nElm,1\n", "text/csv"))[1] == [2, "2", "Elm"]
    assert expect_problem(ask(api, HOUSES, keep="nte"), 422, "unknown_column")["field"] == "keep"
    rows = {"model": model, "inputs": [{"x": 1, "id": 2**60 + 1}], "keep": ["id"]}
    assert expect(api.post("/predict", json=rows))["kept"] == [{"id": str(2**60 + 1)}]


def test_a_large_file_has_each_error_in_its_own_line(api, model):
    count = SMALL_FILE_BYTES // 50
    cells = {at: f"bad {at}" for at in range(3, count, 100)} | {5: "1,5", 70: "1e39"}
    rows = [f"{at:050},{cells.get(at, at % 2)}" if at != 9 else "" for at in range(count)]
    file = "\n".join(["id,x", *rows])
    expect_problem(ask(api, file), 422, "ragged_row")
    unbroken = "id,x\n" + f"{0:050},1\n" * count
    assert expect(ask(api, unbroken))["rows"] == list(range(2, count + 2))

    answer = expect(ask(api, file, on_error="report"))

    assert answer["rows"] == list(range(2, count + 2))
    assert {at for at, error in enumerate(answer["errors"]) if error} == cells.keys()
    assert answer["errors"][103]["detail"] == "Column 'x': 'bad 103' is not a finite number."
    for at, (prediction, kept) in enumerate(
        zip(answer["predictions"], answer["kept"], strict=True)
    ):
        assert (prediction is None) == (at in cells or at == 9)
        assert prediction is None or (round(prediction), int(kept["id"])) == (2 * (at % 2), at)
    table = lines(ask(api, file, "text/csv", on_error="report"))
    assert [bool(line[-1]) for line in table[1:]] == list(map(bool, answer["errors"]))


@pytest.mark.parametrize("bad", [[{}, [1, 2], {"x": [1, 2]}, {"x": "many"}], [{"x": {"a": 1}}]])
def test_rows_in_json_fail_one_by_one_and_warnings_keep_their_numbers(api, model, bad):
    question = {"model": model, "inputs": [*bad, {"x": 1}, {"x": 99}], "on_error": "report"}

    answer = expect(api.post("/predict", json=question))

    assert list(map(bool, answer["errors"])) == [True] * len(bad) + [False, False]
    assert answer["predictions"][-2:] == api.predict(model, [1, 99])["predictions"]
    assert answer["warnings"][1]["detail"].startswith(f"Row {len(bad) + 2},")
    only_bad = expect(api.post("/predict", json=question | {"inputs": bad}))
    assert only_bad["predictions"] == [None] * len(bad)


def test_a_stored_dataset_is_answered_like_its_file(api, model):
    dataset = expect(api.post("/datasets", content=HOUSES), 201)["id"]
    question, as_csv = {"model": model, "dataset": dataset}, {"Accept": "text/csv"}

    answered = [line for line in lines(ask(api, HOUSES, "text/csv")) if line[0]]

    assert lines(api.post("/predict", json=question, headers=as_csv)) == answered
    with epochal.Client(str(api.base_url)) as client:
        assert client.model(model).predict(dataset=dataset)["row"].to_list() == [3, 5, 7]
    expect_problem(api.post("/predict", json=question | {"inputs": []}), 422, "conflicting_fields")
    expect_problem(ask(api, HOUSES, dataset=dataset), 422, "conflicting_fields")


def test_frames_get_their_own_ids_back_here_and_from_the_service(api, model, tmp_path):
    (tmp_path / "model.json").write_text(json.dumps(api.export(model)))
    frame = pd.DataFrame({"id": [2**60 + 1, 7, 8], "x": ["1", "oops", "0.5"]}, index=[5, 5, 3])

    with epochal.Client(str(api.base_url)) as client:
        for each in (client.model(model), epochal.load(tmp_path / "model.json")):
            answer = each.predict(frame, on_error="report")
            assert list(answer) == ["prediction", "row", "id", "error"]
            assert answer["id"].equals(frame["id"])
            assert answer["prediction"].isna().tolist() == [False, True, False]
            assert list(each.predict(frame.iloc[:1].set_index("id"))) == ["prediction", "row"]
            polars = pl.DataFrame({"id": [7], "x": [1]})
            assert each.predict(polars, keep=[]).columns == ["prediction", "row"]
            assert each.predict(polars)["id"].equals(polars["id"], check_dtypes=True)


def test_a_bad_sequence_has_one_line_among_the_steps_of_the_others(api):
    sample = {"input": [[0], [1], [1]], "output": [[0], [1], [0]]}
    shorter = {name: steps[:-1] for name, steps in sample.items()}
    job = api.train({"data": [sample, shorter] * 4, "training": {"epochs": 1, "members": 1}})
    rows = [{"id": "a", "input": [[1, 2]]}, {"id": "b", "input": [[0], [1]]}]

    response = ask(api, json.dumps(rows), "text/csv", model=job["model_id"], on_error="report")

    table = pl.read_csv(response.raise_for_status().content)
    assert table["row", "step", "id"].rows() == [(1, None, "a"), (2, 1, "b"), (2, 2, "b")]
    assert table["error"].is_null().to_list() == [False, True, True]
