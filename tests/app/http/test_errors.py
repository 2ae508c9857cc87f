import codecs
import json
import re

import pytest

from epochal.app.http.requests import parse_json
from epochal.problems import Problem
from epochal.spec.job import JobSpec
from tests.service import expect, expect_problem, line_job


def refusal(**fields):
    with pytest.raises(Problem) as refused:
        parse_json(JobSpec, json.dumps({"dataset": "any", **fields}).encode())
    return refused.value


def layers(*layers):
    return {"network": {"layers": [{"type": "dense", "units": 4}, *layers]}}


def optimizer(**options):
    return {"training": {"optimizer": options}}


@pytest.mark.parametrize(
    ("fields", "field", "meant"),
    [
        ({"traget": "y"}, "traget", "target"),
        ({"training": {"batchSize": 4}}, "training.batchSize", "batch_size"),
        (optimizer(type="sgd", momentun=0.9), "training.optimizer.momentun", "momentum"),
        (layers({"type": "dense", "unit": 4}), "network.layers.1.unit", "units"),
        ({"epochs": 3}, "epochs", "training.epochs"),
        ({"learning_rate": 0.1}, "learning_rate", "training.optimizer.learning_rate"),
        ({"network": {"layer": []}}, "network.layer", "layers"),
    ],
)
def test_an_unknown_field_suggests_the_nearest_name(fields, field, meant):
    problem = refusal(**fields)

    assert (problem.code, problem.field) == ("unknown_field", field)
    assert f"mean {meant!r}" in problem.detail


def test_a_field_of_another_optimizer_is_not_offered():
    problem = refusal(**optimizer(type="sgd", beta1=0.9))

    assert problem.detail.count("beta") == 1
    assert "momentum" in problem.detail


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        (optimizer(type="adam", learning_rate=-1), "training.optimizer.learning_rate"),
        (optimizer(type="adam", learning_rate=float("nan")), "training.optimizer.learning_rate"),
        (optimizer(type="adan"), "training.optimizer.type"),
        (layers({"type": "dense", "units": 0}), "network.layers.1.units"),
        (layers({"units": 3}), "network.layers.1.type"),
        ({"network": {}}, "network.layers"),
        ({"training": {"validation": 1.5}}, "training.validation"),
        ({"target": ["y", {}]}, "target.1"),
    ],
)
def test_a_bad_value_is_named_as_the_user_wrote_it(fields, field):
    problem = refusal(**fields)

    assert (problem.code, problem.field) == ("invalid_request", field)


@pytest.mark.parametrize("prefix", [b"", codecs.BOM_UTF8])
def test_json_is_read_whatever_its_content_type(api, prefix):
    form = {"Content-Type": "application/x-www-form-urlencoded"}

    response = api.post("/jobs", content=prefix + json.dumps(line_job()).encode(), headers=form)

    assert expect(response, 202)["spec"]["task"] == "regression"


@pytest.mark.parametrize("path", ["/jobs", "/predict"])
@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "invalid_json"),
        (b"{'model': 1}", "invalid_json"),
        (b"\xff\xfe{\x00", "invalid_json"),
        (b'{"name": "\\ud800"}', "invalid_json"),
        (b"[" * 10_000, "limit_exceeded"),
        (b"[]", "invalid_request"),
        (b"NaN", "invalid_request"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_a_body_that_is_no_request_is_a_422(api, path, body, code):
    expect_problem(api.post(path, content=body), 422, code)


@pytest.mark.parametrize(
    ("call", "status", "code", "field"),
    [
        ("GET /nothing", 404, "not_found", None),
        ("PATCH /jobs", 405, "method_not_allowed", None),
        ("GET /jobs?limit=0", 422, "invalid_request", "limit"),
        ("GET /jobs?after=yesterday", 422, "invalid_request", "after"),
        ("GET /jobs/any?wait=nan", 422, "invalid_request", "wait"),
        ("GET /jobs?limt=3", 422, "unknown_field", "limt"),
        ("GET /models/a%00b", 422, "invalid_request", "ref"),
        ("GET /models?name=a%00b", 422, "invalid_request", "name"),
        ("GET /models/any/export?format=pickle", 422, "invalid_request", "format"),
        ("POST /datasets?filename=a%00.csv", 422, "invalid_request", "filename"),
    ],
)
def test_every_error_is_problem_details(api, call, status, code, field):
    assert expect_problem(api.request(*call.split()), status, code).get("field") == field


def test_a_broken_form_is_a_400(api):
    response = api.post("/datasets", content="a", headers={"Content-Type": "multipart/form-data"})

    expect_problem(response, 400, "bad_request")


def test_the_openapi_page_is_complete_and_its_examples_work(api):
    response = api.get("/openapi.json")
    page = expect(response)

    def example(path, name):
        content = page["paths"][path]["post"]["requestBody"]["content"]["application/json"]
        return content["examples"][name]["value"]

    referred_to = set(re.findall(r'"#/components/schemas/([^"]+)"', response.text))
    assert {"JobSpec", "ProblemDetails"} <= referred_to <= set(page["components"]["schemas"])
    assert all(call["description"] for path in page["paths"].values() for call in path.values())
    api.train(example("/jobs", "inline"))
    answer = expect(api.post("/predict", json=example("/predict", "xor")))
    assert answer["predictions"] == [[pytest.approx(1, abs=0.1)], [pytest.approx(0, abs=0.1)]]
