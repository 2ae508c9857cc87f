import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service import PENGUINS, endless_job, expect, expect_problem, line_job


def read_events(response):
    """(event, data) pairs of a stream of server-sent events."""
    for line in response.iter_lines():
        field, _, value = line.partition(": ")
        if field == "event":
            event = value
        elif field == "data":
            yield event, json.loads(value)


def test_a_job_reports_its_run(api):
    response = api.post("/jobs", json=line_job(epochs=30))
    job = api.finish(expect(response, 202)["id"])

    assert response.headers["location"] == f"/jobs/{job['id']}"
    assert (job["attempt"], job["stop_reason"], job["error"]) == (1, "epochs", None)
    assert job["device"] in ("cpu", "cuda")
    assert (job["progress"]["epoch"], job["progress"]["epochs"]) == (30, 30)
    assert job["progress"]["samples_per_s"] > 0
    assert all(job[time].endswith("Z") for time in ("created_at", "started_at", "finished_at"))
    curve = api.curve(job["id"])
    assert [point["epoch"] for point in curve] == list(range(1, 31))
    assert curve[-1]["loss"] == job["metrics"]["error"] < curve[0]["loss"] / 100


def test_a_long_curve_is_complete_and_thinned_on_request(api):
    job_id = api.train(line_job(epochs=3000))["id"]

    whole, thinned = api.curve(job_id, max_points=3000), api.curve(job_id)

    assert [point["epoch"] for point in whole] == list(range(1, 3001))
    assert (len(thinned), thinned[0], thinned[-1]) == (2000, whole[0], whole[-1])


def test_posting_a_jobs_spec_repeats_the_run(api, penguins):
    first = api.train({"dataset": penguins, "target": "species"})

    second = api.train(first["spec"])

    assert second["spec"] == first["spec"]
    assert api.curve(second["id"]) == api.curve(first["id"])


def test_from_model_is_pinned_to_the_version_that_served_at_submission(api):
    base = api.train(line_job(name="base", epochs=2))
    request = {"dataset": base["spec"]["dataset"], "target": "y", "from_model": "base"}

    job = api.train(request)

    assert job["spec"]["from_model"] == base["model_id"]
    assert api.curve(job["id"])[0]["loss"] < api.curve(base["id"])[-1]["loss"]


def test_from_model_validates_on_the_same_dataset_while_that_exists(api, penguins):
    held_out = api.upload(PENGUINS)
    training = {"validation": held_out, "epochs": 2}
    base = api.train({"dataset": penguins, "target": "species", "training": training})
    request = {"dataset": penguins, "from_model": base["model_id"]}

    assert api.train(request)["spec"]["training"]["validation"] == held_out
    expect(api.delete(f"/datasets/{held_out}"), 204)
    assert expect(api.post("/jobs", json=request), 422)["field"] == "training.validation"


def test_requests_with_one_idempotency_key_make_one_job(api):
    def post(request):
        return api.post("/jobs", json=request, headers={"Idempotency-Key": "once"})

    before = len(api.items("/datasets", limit=1000))
    with ThreadPoolExecutor(6) as threads:
        ids = {expect(response, 202)["id"] for response in threads.map(post, [line_job()] * 6)}

    assert len(ids) == 1
    assert len(api.items("/datasets", limit=1000)) == before + 1
    expect_problem(post(line_job(slope=3)), 422, "idempotency_key_reused")


def test_a_refused_job_stores_nothing(api):
    before = api.items("/datasets", limit=1), api.items("/jobs", limit=1)

    problem = expect(api.post("/jobs", json=line_job(target="why")), 422)

    assert problem["field"] == "target"
    assert (api.items("/datasets", limit=1), api.items("/jobs", limit=1)) == before


def test_a_network_that_does_not_fit_the_data_is_refused_at_once(api, penguins):
    network = {"layers": [{"type": "dense", "units": 7}]}

    response = api.post(
        "/jobs", json={"dataset": penguins, "target": "species", "network": network}
    )

    assert expect(response, 422)["field"].startswith("network")


@pytest.mark.parametrize("reference", ["missing", "nul\0"])
@pytest.mark.parametrize("field", ["dataset", "from_model", "training.validation"])
def test_a_reference_to_nothing_names_its_field(api, penguins, field, reference):
    given = {"training": {"validation": reference}} if "." in field else {field: reference}

    response = api.post("/jobs", json={"dataset": penguins, "target": "species"} | given)

    assert expect(response, 422)["field"] == field


def test_a_diverging_job_fails_keeps_its_curve_and_publishes_nothing(api):
    request = line_job(name="diverging", epochs=500)
    request["training"]["optimizer"]["learning_rate"] = 2

    job = api.finish(api.submit(request), "failed")

    assert (job["error"]["code"], job["model_id"], job["attempt"]) == ("diverged", None, 1)
    curve = api.curve(job["id"])
    assert curve[-1]["loss"] > 1e6 * curve[0]["loss"]
    assert api.items("/models", name="diverging") == []


def test_cancel_frees_the_worker_keeps_the_curve_and_can_be_repeated(api):
    job_id = api.submit(endless_job(name="cancelled"))
    api.wait_for_training(job_id)
    assert [worker["job"] for worker in api.items("/workers")] == [job_id]
    expect_problem(api.delete(f"/jobs/{job_id}"), 409, "job_unfinished")

    cancelled, curve = api.cancel(job_id), api.curve(job_id)
    api.train(line_job())

    assert cancelled["status"] == "cancelled"
    assert api.cancel(job_id) == cancelled
    assert api.curve(job_id) == curve != []
    assert api.items("/models", name="cancelled") == []


def test_cancel_leaves_a_finished_job_as_it_is(api):
    job = api.train(line_job())

    assert api.cancel(job["id"]) == job


def test_wait_gives_up_with_the_job_as_it_stands(api):
    job_id = api.submit(endless_job())

    assert expect(api.get(f"/jobs/{job_id}?wait=0.1"))["status"] in ("queued", "running")


def test_a_cuda_job_waits_for_a_gpu_and_says_so(api):
    api.train(line_job())  # the worker is up
    if api.items("/workers")[0]["gpu"]:
        pytest.skip("this machine has a GPU")
    job_id = api.submit(line_job(device="cuda"))

    api.train(line_job())

    job = api.job(job_id)
    assert job["status"] == "queued"
    assert "GPU" in {warning["code"]: warning["detail"] for warning in job["warnings"]}["no_worker"]


def test_events_follow_a_job_from_the_queue_to_its_end(api):
    blocker = api.submit(endless_job())
    job_id = api.submit(line_job())

    with api.stream("GET", f"/jobs/{job_id}/events") as response:
        stream = read_events(response)
        first_event, first_data = next(stream)
        api.cancel(blocker)
        events = list(stream)

    assert (first_event, first_data["status"]) == ("status", "queued")
    assert [data for event, data in events if event == "point"] == api.curve(job_id)
    assert events[-1] == ("status", api.finish(job_id))


def test_events_resume_after_the_last_one_seen(api):
    job_id = api.train(line_job(epochs=20))["id"]

    response = api.get(f"/jobs/{job_id}/events", headers={"Last-Event-ID": "18"})

    assert [data["epoch"] for event, data in read_events(response) if event == "point"] == [19, 20]


@pytest.mark.parametrize("call", ["GET ", "GET /curve", "GET /events", "POST /cancel", "DELETE "])
def test_an_unknown_job_is_a_404(api, call):
    method, _, suffix = call.partition(" ")

    expect_problem(api.request(method, f"/jobs/job_{'0' * 22}{suffix}"), 404, "job_not_found")
