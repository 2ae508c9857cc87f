"""A job's list of datasets, and its metadata."""

from tests.service import endless_job, expect, expect_problem, line_job, on_sqlite

NOTES = {"ticket": "<b>7</b>\0", "tags": [1, 2.5, None], "big": 2**70}


def halves(api):
    rows = line_job()["data"]
    return [expect(api.post("/datasets", json=part), 201)["id"] for part in (rows[:15], rows[15:])]


@on_sqlite
def test_they_train_as_one_and_the_model_keeps_the_metadata(api):
    job = api.train(line_job(data=None, dataset=halves(api), metadata=NOTES))

    assert api.result(job) == api.result(api.train(line_job()))
    assert api.evaluate(job["model_id"], held_out=True)["rows"] == job["metrics"]["validation_rows"]
    assert job["metadata"] == job["spec"]["metadata"] == NOTES
    assert expect(api.get(f"/models/{job['model_id']}"))["metadata"] == NOTES
    imported = expect(api.post("/models", json=api.export(job["model_id"])), 201)
    assert imported["metadata"]["ticket"] == NOTES["ticket"]


def test_each_is_in_use_until_the_job_ends(api):
    ids = halves(api)
    job_id = api.submit(endless_job(data=None, dataset=ids, metadata=NOTES))

    expect_problem(api.delete(f"/datasets/{ids[1]}"), 409, "in_use")
    api.cancel(job_id)
    expect(api.delete(f"/datasets/{ids[1]}"), 204)

    for fields, code in [
        ({"dataset": ids}, "dataset_not_found"),
        ({"dataset": [ids[0]] * 2}, "conflicting_fields"),
        ({"dataset": []}, "invalid_request"),
        ({"dataset": ids[0], "metadata": "x" * 2**16}, "invalid_request"),
    ]:
        expect_problem(api.post("/jobs", json=line_job(data=None, **fields)), 422, code)
