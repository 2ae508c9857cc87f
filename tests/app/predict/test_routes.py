import csv
import io
import json

import pytest

from tests.service import A_PENGUIN, PENGUINS, expect, expect_problem


@pytest.fixture
def model(api, penguins):
    request = {"dataset": penguins, "target": "species", "training": {"seed": 0}}
    return api.train(request)["model_id"]


def test_rows_get_labels_and_probabilities(api, model):
    answer = api.predict(model, [A_PENGUIN, A_PENGUIN | {"body_mass_g": None}])

    assert (answer["model_id"], answer["predictions"]) == (model, ["Gentoo", "Gentoo"])
    assert set(answer["probabilities"][0]) == {"Adelie", "Chinstrap", "Gentoo"}
    assert sum(answer["probabilities"][0].values()) == pytest.approx(1)


def test_a_file_gets_the_same_answers_as_json_or_csv(api, model):
    path, data = f"/predict?model={model}", PENGUINS.read_bytes()

    multipart = expect(api.post(path, files={"file": ("penguins.csv", data)}))
    raw = expect(api.post(path, content=data))
    as_csv = api.post(path, content=data, headers={"Accept": "text/csv"})

    assert raw == multipart
    assert len(raw["predictions"]) == 344
    assert as_csv.headers["content-type"].startswith("text/csv")
    _header, *rows = csv.reader(io.StringIO(as_csv.content.decode("utf-8-sig")))
    assert [row[0] for row in rows] == raw["predictions"]


def test_an_unseen_category_warns_in_json_and_in_csv(api, model):
    question = {"model": model, "inputs": [A_PENGUIN | {"island": "Atlantis"}]}

    [warning] = expect(api.post("/predict", json=question))["warnings"]
    as_csv = api.post("/predict", json=question, headers={"Accept": "text/csv"})

    assert warning["column"] == "island"
    assert as_csv.headers["epochal-warnings"] == warning["code"]


def test_an_interval_is_refused_for_labels(api, model):
    question = {"model": model, "inputs": [A_PENGUIN]}
    api.predict(model, [A_PENGUIN])  # after which the fast path would answer

    expect_problem(api.post("/predict", json=question | {"interval": 0.9}), 422, "no_interval")
    expect_problem(api.post("/predict", json=question | {"interval": 90}), 422, "invalid_request")
    as_file = api.post(f"/predict?model={model}&interval=0.9", content=PENGUINS.read_bytes())
    expect_problem(as_file, 422, "no_interval")


def test_an_unreadable_value_names_its_row_and_column(api, model):
    inputs = [A_PENGUIN, A_PENGUIN | {"body_mass_g": "heavy"}]

    problem = expect(api.post("/predict", json={"model": model, "inputs": inputs}), 422)

    assert (problem["row"], problem["column"]) == (2, "body_mass_g")


def test_nan_in_a_row_is_a_missing_value(api, model):
    body = json.dumps({"model": model, "inputs": [A_PENGUIN | {"body_mass_g": float("nan")}]})

    answer = expect(api.post("/predict", content=body))

    assert answer == api.predict(model, [A_PENGUIN | {"body_mass_g": None}])


def test_a_file_without_a_model_says_where_to_name_it(api):
    response = api.post("/predict", files={"file": ("a.csv", b"a\n1\n")})

    assert expect_problem(response, 422, "invalid_request")["field"] == "model"


def test_rows_with_the_model_in_the_url_are_told_the_right_form(api):
    response = api.post("/predict?model=any", json={"inputs": [A_PENGUIN]})

    assert expect_problem(response, 422, "invalid_request")["field"] == "model"
