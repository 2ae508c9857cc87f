import io

import numpy as np
import pytest

from tests.service import PENGUINS, expect, expect_problem, line_job

FORM = {"Content-Type": "application/x-www-form-urlencoded"}  # what curl sends unless told


def test_multipart_and_raw_uploads_are_read_alike(api):
    data = PENGUINS.read_bytes()

    response = api.post("/datasets", files={"file": ("penguins.csv", data)})
    raw = expect(api.post("/datasets?filename=penguins.csv", content=data, headers=FORM), 201)

    multipart = expect(response, 201)
    assert (multipart["name"], multipart["rows"]) == ("penguins.csv", 344)
    assert (raw["name"], raw["columns"]) == (multipart["name"], multipart["columns"])
    assert expect(api.get(response.headers["location"])) == multipart


def test_an_npz_file_trains(api):
    file = io.BytesIO()
    inputs = np.random.default_rng(0).normal(size=(200, 3))
    np.savez(file, input=inputs, output=inputs.sum(axis=1))
    dataset = expect(api.post("/datasets?filename=sums.npz", content=file.getvalue()), 201)

    job = api.train({"dataset": dataset["id"], "training": {"seed": 0}})

    [answer] = api.predict(job["model_id"], [[0.5, 0.5, -0.25]])["predictions"]
    assert answer == pytest.approx(0.75, abs=0.2)


def test_read_options_reach_the_reader(api):
    data = "city,n\nМосква,1\nКиев,2\nМосква,3\n".encode("koi8-r")  # noqa: RUF001

    response = api.post("/datasets?filename=cities.csv&encoding=koi8-r", content=data)

    expect(response, 201)
    assert "Москва" in response.text


def test_a_ragged_row_is_named(api):
    response = api.post("/datasets?filename=a.csv", content="a,b\n1,2\n3,4,5\n6,7\n8,9\n")

    assert expect(response, 422)["row"] == 2


def test_a_file_flattened_by_curl_gets_the_remedy(api):
    flattened = PENGUINS.read_bytes().replace(b"\n", b"")

    response = api.post("/datasets?filename=a.csv", content=flattened, headers=FORM)

    assert "curl -d" in expect(response, 422)["detail"]


def test_a_form_with_other_fields_is_refused(api):
    file = ("a.csv", b"a,b\n1,2\n")

    misnamed = api.post("/datasets", files={"upload": file})
    with_option = api.post("/datasets", files={"file": file}, data={"decimal": ","})

    assert expect_problem(misnamed, 422, "invalid_request")["field"] == "file"
    assert expect_problem(with_option, 422, "unknown_field")["field"] == "decimal"


def test_a_list_pages_newest_first_even_if_its_cursor_is_deleted(api):
    ids = [api.upload(PENGUINS) for _ in range(4)]

    first = expect(api.get("/datasets?limit=2"))
    expect(api.delete(f"/datasets/{first['next']}"), 204)
    second = api.items("/datasets", limit=2, after=first["next"])

    assert [item["id"] for item in first["items"] + second] == ids[::-1]
    assert expect(api.get("/datasets?limit=1000"))["next"] is None


@pytest.mark.parametrize("use", ["dataset", "validation"])
def test_a_dataset_can_be_deleted_only_when_no_job_needs_it(api, penguins, use):
    other = api.upload(PENGUINS)
    training, validation = (penguins, other) if use == "dataset" else (other, penguins)
    request = {"dataset": training, "target": "species"}
    job_id = api.submit(request | {"training": {"validation": validation, "epochs": 1_000_000}})

    assert job_id in expect_problem(api.delete(f"/datasets/{penguins}"), 409, "in_use")["detail"]

    api.cancel(job_id)
    expect(api.delete(f"/datasets/{penguins}"), 204)
    expect_problem(api.get(f"/datasets/{penguins}"), 404, "dataset_not_found")


def test_a_model_outlives_its_dataset_and_job(api):
    job = api.train(line_job())

    expect(api.delete(f"/datasets/{job['spec']['dataset']}"), 204)
    expect(api.delete(f"/jobs/{job['id']}"), 204)

    expect_problem(api.get(f"/jobs/{job['id']}"), 404, "job_not_found")
    assert api.predict(job["model_id"], [1])["predictions"] == [pytest.approx(2, abs=0.01)]


def test_lines_that_end_in_a_lone_carriage_return_are_lines(api):
    as_curl_sends = {"content-type": "application/x-www-form-urlencoded"}

    response = api.post("/datasets", content=b"a,b\r1,2\r3,4\r", headers=as_curl_sends)

    assert expect(response, 201)["rows"] == 2


def test_rows_come_a_page_at_a_time_with_their_places_in_the_file(api):
    file = "Stock\nitem|since|n\nnut|1 Feb 2024|-1\n\nbolt|2 Feb 2024|7\n"
    options = {"header": 2, "separator": "|", "missing": ["-1", "nut"]}
    path = (
        f"/datasets/{expect(api.post('/datasets', content=file, params=options), 201)['id']}/rows"
    )

    first = expect(api.get(path, params={"limit": 1}))
    second = expect(api.get(path, params={"after": first["next"]}))

    assert first["items"] == [
        {"row": 3, "values": {"item": None, "since": "2024-02-01", "n": None}}
    ]
    assert second == {
        "items": [{"row": 5, "values": {"item": "bolt", "since": "2024-02-02", "n": 7}}],
        "next": None,
    }
