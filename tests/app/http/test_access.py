import re

import pytest
from fastapi.routing import iter_route_contexts

from epochal.app.api import create_app
from epochal.app.background import StopFlag
from epochal.app.database.connection import Database
from epochal.app.memory.budget import ApiBudget
from epochal.app.settings import Settings
from tests.service import Deployment, expect, expect_problem, line_job

API_KEY, PREDICT_KEY = "key-for-everything", "key-for-predictions"
MAX_BODY_BYTES = 10_000
OPEN_CALLS = {
    f"GET {path}" for path in ["/", "/static", "/docs", "/openapi.json", "/health", "/health/ready"]
} | {"GET /v2/health/live", "GET /v2/health/ready"}
PREDICT_CALLS = {"POST /predict", "GET /v2", "GET /v2/"} | {
    call.format(model)
    for model in ["/v2/models/{name}", "/v2/models/{name}/versions/{version}"]
    for call in ["GET {}", "GET {}/ready", "POST {}/infer"]
}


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


def let_in(api, headers, refusal):
    """The calls that are not refused, out of every route and mount that the app has."""
    settings = Settings()
    app = create_app(
        settings, Database(settings.database), None, StopFlag(), ApiBudget(settings, 0)
    )
    calls = {
        (method, route.path or route.original_route.path)
        for route in iter_route_contexts(app.routes)
        for method in (route.methods or {"GET"}) - {"HEAD"}
    }
    assert {("GET", "/jobs/{id}/events"), ("GET", "/metrics"), ("GET", "/static")} <= calls

    def status(method, path):
        url = re.sub(r"{.+?}", "x", path) + ("/x" if path == "/static" else "")
        return api.request(method, url, headers=headers).status_code

    return {f"{method} {path}" for method, path in calls if status(method, path) != refusal}


@pytest.mark.parametrize(
    "header", ["", "Bearer", "Bearer wrong", f"Basic {API_KEY}", b"Bearer \xff"]
)
def test_every_route_but_health_and_the_dashboards_files_needs_the_key(guarded, header):
    assert let_in(guarded, {"Authorization": header}, 401) == OPEN_CALLS


def test_a_refusal_says_how_to_send_the_key(guarded):
    response = guarded.get("/jobs", headers=bearer(API_KEY + "x"))

    expect_problem(response, 401, "unauthorized")
    assert response.headers["www-authenticate"] == "Bearer"


def test_the_predict_key_can_only_predict(guarded):
    assert let_in(guarded, bearer(PREDICT_KEY), 403) == OPEN_CALLS | PREDICT_CALLS


def test_the_predict_key_reads_no_stored_dataset(guarded):
    question, key = {"model": "any", "dataset": "any"}, bearer(PREDICT_KEY)

    for request in ({"json": question}, {"params": question}):
        expect_problem(guarded.post("/predict", headers=key, **request), 403, "predict_only")


def test_a_loaded_model_still_answers_only_to_a_key(guarded):
    question = {"model": guarded.train(line_job())["model_id"], "inputs": [1]}

    for _ in range(2):  # the second is answered on the fast path
        expect(guarded.post("/predict", json=question, headers=bearer(PREDICT_KEY)))

    expect_problem(
        guarded.post("/predict", json=question, headers=bearer("x")), 401, "unauthorized"
    )


@pytest.mark.parametrize("path", ["/static/%2e%2e/jobs", "/static/%2e%2e/routes.py"])
def test_the_open_folder_leads_nowhere_else(guarded, path):
    expect_problem(guarded.get(path, headers=bearer("x")), 404, "not_found")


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
