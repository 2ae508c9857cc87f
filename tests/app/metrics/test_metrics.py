from prometheus_client.parser import text_string_to_metric_families

from tests.programs import eventually
from tests.service import line_job, on_sqlite


def samples(api):
    response = api.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain")
    families = text_string_to_metric_families(response.text)
    return [sample for family in families for sample in family.samples]


def figure(scraped, name, **labels):
    return sum(
        sample.value
        for sample in scraped
        if sample.name == f"epochal_{name}" and labels.items() <= sample.labels.items()
    )


def test_jobs_the_queue_and_workers_are_reported(api):
    succeeded = figure(samples(api), "jobs", status="succeeded")
    api.train(line_job())
    waiting = api.submit(line_job(device="cuda"))
    eventually(lambda: figure(samples(api), "queue_oldest_seconds") > 0)

    after = samples(api)

    assert figure(after, "jobs", status="succeeded") == succeeded + 1
    assert figure(after, "queue_depth") == figure(after, "jobs", status="queued") == 1
    assert figure(after, "workers") == figure(after, "database_up") == 1
    api.cancel(waiting)
    assert figure(samples(api), "queue_oldest_seconds") == 0


@on_sqlite
def test_predictions_are_counted_and_timed(api):
    model = api.train(line_job())["model_id"]
    before = samples(api)

    for _ in range(3):
        api.predict(model, [1, 2])

    after = samples(api)

    def growth(name, **labels):
        return figure(after, name, **labels) - figure(before, name, **labels)

    assert growth("request_seconds_count", method="POST", route="/predict", status="200") == 3
    assert growth("request_seconds_sum", route="/predict") > 0
    assert growth("predicted_rows_total") == 6


@on_sqlite
def test_callers_cannot_make_up_labels(api):
    api.get("/jobs/made-up")
    api.get("/made-up")

    scraped = samples(api)

    assert "made-up" not in str(scraped)
    assert figure(scraped, "request_seconds_count", route="/jobs/{id}", status="404")
    assert figure(scraped, "request_seconds_count", route="other", status="404")
