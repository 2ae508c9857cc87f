"""A service with little memory makes work wait or refuses it, and stays up."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import polars as pl
import psutil
import pytest

from benchmarks.stress.traffic import csv_of, labelled, quick
from epochal.limits import MEBIBYTE
from tests.files import parquet, sound_files
from tests.programs import eventually
from tests.service import Deployment, endless_job, expect, expect_problem, line_job, warning_codes

MEMORY_BYTES = 1280 * MEBIBYTE  # which leaves 384 MiB to share, and 128 MiB for predictions
CLASSES = {"target": "label", "task": "classification", "features": ["x"]}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("small"), memory_bytes=MEMORY_BYTES) as deployment:
        api = deployment.serve()
        dataset = expect(api.post("/datasets", content=labelled(2000, 1000)), 201)["id"]
        api.train(quick([], dataset=dataset, name="classes", **CLASSES))
        yield api


@pytest.fixture
def frozen_reader(small):
    """The next upload holds its memory for as long as the test wants."""
    expect(small.post("/datasets", content=sound_files()["parquet"]), 201)
    children = psutil.Process(small.process.pid).children()
    [reader] = [each for each in children if "epochal.app.readers.process" in each.cmdline()]
    reader.suspend()
    yield reader
    if reader.is_running():
        reader.resume()


def reserved(api):
    return float(re.search(r"\nepochal_memory_reserved_bytes (\S+)", api.get("/metrics").text)[1])


def expect_too_large(response):
    assert "EPOCHAL_MEMORY_BYTES" in expect_problem(response, 413, "limit_exceeded")["detail"]


def job_of_parameters(units, request):
    request["network"]["layers"] = [{"type": "dense", "units": units}] * 2 + [{"type": "dense"}]
    return request


def test_an_answer_that_is_written_in_parts_is_that_of_each_row(small):
    inputs = np.linspace(0, 1, 100).tolist()

    whole = small.predict("classes", inputs)

    for at in (0, 7, 8, 9, 99):
        alone = small.predict("classes", [inputs[at]])
        assert whole["predictions"][at] == alone["predictions"][0]
        assert whole["probabilities"][at] == alone["probabilities"][0]
    assert whole.keys() == alone.keys()
    assert len(whole["predictions"]) == len(whole["probabilities"]) == 100


def test_a_small_request_for_an_answer_that_never_fits_is_a_413(small):
    expect_too_large(small.post("/predict", json={"model": "classes", "inputs": [1] * 60_000}))

    assert reserved(small) == 0


def test_a_file_that_never_fits_is_refused_before_it_is_sent(small):
    with socket.create_connection(("127.0.0.1", small.base_url.port)) as connection:
        head = b"POST /datasets HTTP/1.1\r\nHost: localhost\r\nContent-Length: 900000000\r\n\r\n"
        connection.sendall(head)

        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_small_file_is_refused_once_its_reader_outgrows_the_budget(small):
    runs = parquet(pl.select(x=pl.repeat(0.5, 30_000_000), y=0.25))

    expect_too_large(small.post("/datasets", content=runs))

    expect(small.post("/datasets", content=sound_files()["npz"]), 201)


def test_uploads_wait_their_turn_and_predictions_pass_them(small, frozen_reader):
    file = csv_of(50_000, 20)  # of which the budget holds one at a time
    with ThreadPoolExecutor(6) as threads:
        try:
            uploads = [threads.submit(small.post, "/datasets", content=file) for _ in range(6)]
            eventually(lambda: reserved(small) > 128 * MEBIBYTE)

            assert len(small.predict("classes", [0.5] * 500)["predictions"]) == 500
            assert not any(upload.done() for upload in uploads)
        finally:
            frozen_reader.resume()

        assert {expect(upload.result(), 201)["rows"] for upload in uploads} == {50_000}


def test_an_upload_whose_client_has_left_is_stopped_and_not_stored(small, frozen_reader):
    before = small.items("/datasets", limit=1000)

    with pytest.raises(httpx.ReadTimeout):
        small.post("/datasets", content=sound_files()["parquet"], timeout=1)

    eventually(lambda: not frozen_reader.is_running() and reserved(small) == 0)
    assert small.items("/datasets", limit=1000) == before


def test_a_job_that_never_fits_fails_before_its_first_epoch(small):
    job = small.finish(small.submit(job_of_parameters(5000, line_job())), "failed")

    assert (job["error"]["code"], job["attempt"]) == ("out_of_memory", 1)
    assert "EPOCHAL_MEMORY_BYTES" in job["error"]["detail"]
    assert small.curve(job["id"]) == []


def test_a_job_waits_for_an_upload_and_the_next_upload_is_told_of_the_job(small, frozen_reader):
    file = sound_files()["parquet"]
    with ThreadPoolExecutor(1) as threads:
        try:
            upload = threads.submit(small.post, "/datasets", content=file)
            eventually(lambda: reserved(small))
            job_id = small.submit(job_of_parameters(1900, endless_job()))
            eventually(lambda: "waiting_for_memory" in warning_codes(small.job(job_id)))
        finally:
            frozen_reader.resume()
        expect(upload.result(), 201)
    assert "waiting_for_memory" not in warning_codes(small.wait_for_training(job_id))

    refusal = small.post("/datasets", content=file)

    assert "jobs" in expect_problem(refusal, 503, "busy")["detail"]
    assert int(refusal.headers["Retry-After"]) > 0
    assert small.predict("classes", [0.5] * 100)["predictions"]
    small.cancel(job_id)
    eventually(lambda: reserved(small) == 0)
    expect(small.post("/datasets", content=file), 201)


def test_a_large_export_comes_whole(small):
    job = small.train(job_of_parameters(600, line_job(epochs=1)) | {"training": {"epochs": 1}})

    response = small.get(f"/models/{job['model_id']}/export")

    assert len(response.content) == int(response.headers["content-length"]) > MEBIBYTE
    assert json.loads(response.content)["format"] == "epochal-model"
