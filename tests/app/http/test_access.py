import re

import pytest

from tests.service import Deployment, expect, expect_problem, line_job

API_KEY, PREDICT_KEY = "key-for-everything", "key-for-predictions"
MAX_BODY_BYTES = 10_000


@pytest.fixture(scope="module")
def guarded_deployment(tmp_path_factory):
    settings = {"api_key": API_KEY, "predict_key": PREDICT_KEY, "max_body_bytes": MAX_BODY_BYTES}
    with Deployment(tmp_path_factory.mktemp("guarded"), **settings) as deployment:
        yield deployment


@pytest.fixture(scope="module")
def guarded(guarded_deployment):
    return guarded_deployment.serve()


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def statuses(api, headers):
    """The status of a call to each route."""
    return {
        (method, path): api.request(
            method, re.sub(r"{\w+}", "x", path), headers=headers
        ).status_code
        for path, methods in expect(api.get("/openapi.json"))["paths"].items()
        for method in methods
    }


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer wrong", f"Basic {API_KEY}", b"Bearer \xff"]
)
def test_every_route_but_health_needs_the_key(guarded, header):
    answers = statuses(guarded, {"Authorization": header})

    let_in = {path for (_, path), status in answers.items() if status != 401}
    assert let_in == {"/health", "/health/ready"}


def test_a_refusal_says_how_to_send_the_key_and_no_key_is_logged(guarded, guarded_deployment):
    response = guarded.get("/jobs", headers=bearer(API_KEY + "x"))

    expect_problem(response, 401, "unauthorized")
    assert response.headers["www-authenticate"] == "Bearer"
    assert "key-for" not in guarded_deployment.log.read_text()


def test_the_predict_key_can_only_predict(guarded):
    question = {"model": guarded.train(line_job())["model_id"], "inputs": [1]}

    answers = statuses(guarded, bearer(PREDICT_KEY))

    let_in = {path for (_, path), status in answers.items() if status != 403}
    assert let_in == {"/health", "/health/ready", "/predict"}
    expect(guarded.post("/predict", json=question, headers=bearer(PREDICT_KEY)))


def test_with_a_key_the_service_may_have_any_name(guarded):
    expect(guarded.get("/jobs", headers={"Host": "models.example", "Origin": "https://a.example"}))


@pytest.mark.parametrize("host", ["models.example", "localhost.example", "127.0.0.1.example:80"])
def test_without_a_key_a_foreign_host_is_refused(api, host):
    expect_problem(api.get("/jobs", headers={"Host": host}), 403, "foreign_host")


@pytest.mark.parametrize("origin", ["https://page.example", "null", "http://127.0.0.1:1"])
def test_without_a_key_a_foreign_page_is_refused(api, origin):
    response = api.post("/jobs", json=line_job(), headers={"Origin": origin})

    expect_problem(response, 403, "foreign_origin")


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:8000"])
def test_without_a_key_the_services_own_pages_are_let_in(api, host):
    expect(api.get("/jobs", headers={"Host": host, "Origin": f"http://{host}"}))


@pytest.mark.parametrize("path", ["/datasets", "/jobs", "/models", "/predict"])
def test_an_oversized_body_is_a_413_whether_or_not_it_declares_its_length(guarded, path):
    body = b"1" * (MAX_BODY_BYTES + 1)

    expect_problem(guarded.post(path, content=body), 413, "body_too_large")
    expect_problem(guarded.post(path, content=iter([body])), 413, "body_too_large")


def test_an_oversized_form_in_chunks_is_a_413(guarded):
    form = guarded.build_request("POST", "/", files={"file": b"1" * MAX_BODY_BYTES})
    headers = {"Content-Type": form.headers["content-type"]}

    response = guarded.post("/datasets", content=iter([form.read()]), headers=headers)

    expect_problem(response, 413, "body_too_large")
