"""The OpenAPI page: every route has examples that fit, and a client made from it works."""

import json

import pytest
from jsonschema import Draft202012Validator

from epochal.app.http import examples
from tests.programs import Environment
from tests.service import A_PENGUIN, PENGUINS, expect, on_sqlite

pytestmark = on_sqlite

GENERATOR = "openapi-python-client==0.29.1"

MAIN_JOB = """
import json, sys
from generated import Client
from generated.api.datasets import upload_dataset
from generated.api.jobs import get_curve, get_job, submit_job
from generated.api.predict import predict
from generated.models import JobSpec, PredictRequest, TrainingSpec
from generated.types import File

url, table, penguin = sys.argv[1:]
client = Client(url, httpx_args={"trust_env": False})
dataset = upload_dataset.sync(client=client, body=File(open(table, "rb")))
spec = JobSpec(dataset=dataset.id, target="species", training=TrainingSpec(seed=7))
job = get_job.sync(submit_job.sync(client=client, body=spec).id, client=client, wait=120)
assert len(get_curve.sync(job.id, client=client).points) == job.progress.epoch
answer = predict.sync(client=client, body=PredictRequest(job.model_id, [json.loads(penguin)]))
print(json.dumps([spec.to_dict(), answer.predictions]))
"""


@pytest.fixture
def page(api):
    return expect(api.get("/openapi.json"))


def operations(page):
    for path, methods in page["paths"].items():
        for method, operation in methods.items():
            yield method.upper(), path, operation


def contents(page):
    """Each form of each request and answer, with a label for it."""
    for method, path, operation in operations(page):
        parts = {"request": operation.get("requestBody", {}), **operation["responses"]}
        for part, described in parts.items():
            for media_type, content in described.get("content", {}).items():
                yield f"{method} {path} {part} {media_type}", content


def examples_of(content):
    named = [each["value"] for each in content.get("examples", {}).values()]
    return [content["example"]] if "example" in content else named


def test_every_request_and_answer_has_an_example(page):
    lacking = [
        label
        for label, content in contents(page)
        if not examples_of(content) and content.get("schema", {}).get("format") != "binary"
    ]
    names = [operation["operationId"] for *_, operation in operations(page)]

    assert lacking == []
    assert len(names) == len(set(names))
    assert {*examples.ANSWERS, *examples.FILES} <= set(names)


def test_examples_fit_their_schemas(page):
    for schema in page["components"]["schemas"].values():
        if "properties" in schema:  # so that an example cannot keep a field that is gone
            schema.setdefault("additionalProperties", False)

    misfits = [
        f"{label}: {error.json_path}: {error.message}"
        for label, content in contents(page)
        for example in examples_of(content)
        for error in Draft202012Validator(page | content.get("schema", {})).iter_errors(example)
    ]

    assert not misfits, "\n".join(misfits)


def test_the_example_files_are_taken(api):
    files = examples.FILES

    assert expect(api.post("/datasets", content=files["upload_dataset"]), 201)["rows"] == 2
    model = expect(api.post("/models", content=files["import_model"]), 201)
    assert api.predict(model["id"], [[1, 1]])["predictions"][0][0] > 0.9


@pytest.mark.install
def test_a_generated_client_runs_the_main_job(api, page, tmp_path):
    environment = Environment(tmp_path, GENERATOR)
    (tmp_path / "openapi.json").write_text(json.dumps(page))
    options = ["--path=openapi.json", "--meta=none", "--output-path=generated", "--fail-on-warning"]
    environment.run("openapi-python-client", "generate", *options)

    output = environment.run(
        "python", "-c", MAIN_JOB, api.base_url, PENGUINS, json.dumps(A_PENGUIN)
    )

    sent, predictions = json.loads(output)
    assert predictions == ["Gentoo"]
    # Only what was given is sent, so that the rest is still chosen from the data.
    assert sent == {"dataset": sent["dataset"], "target": "species", "training": {"seed": 7}}
