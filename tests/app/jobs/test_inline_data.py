import json

from tests.service import expect, line_job


def delete_job(api, job_id):
    api.cancel(job_id)
    expect(api.delete(f"/jobs/{job_id}"), 204)


def test_inline_rows_go_with_the_last_job_that_names_them(api):
    first = api.train(line_job())
    repeat, path = api.submit(first["spec"]), f"/datasets/{first['spec']['dataset']}"

    delete_job(api, first["id"])
    expect(api.get(path))
    delete_job(api, repeat)

    expect(api.get(path), 404)
    assert api.predict(first["model_id"], [0.5])["predictions"]


def test_an_upload_of_the_same_name_stays(api):
    request = line_job()
    rows = json.dumps(request.pop("data"))
    dataset = expect(api.post("/datasets?name=inline data", content=rows), 201)

    delete_job(api, api.submit(request | {"dataset": dataset["id"]}))

    expect(api.get(f"/datasets/{dataset['id']}"))
