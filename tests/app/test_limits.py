"""Input past each stated limit is refused by a server that has too little memory to take it."""

import json
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import polars as pl
import psutil
import pytest

from epochal.limits import MEBIBYTE
from tests.files import npy_header, parquet, sound_files, understated, unzipped, xlsx, zipped
from tests.programs import eventually
from tests.service import ROOT, Deployment, expect, expect_problem, line_job
from tests.tabular import npz, trained

MEMORY_CAP = 3072 * MEBIBYTE
UNPACKED = 16 * MEBIBYTE
SETTINGS = {
    "max_json_bytes": 4 * MEBIBYTE,
    "max_unpacked_bytes": UNPACKED,
    "max_sequence_length": 1000,
    "max_layers": 10,
    "max_queued_jobs": 2,
}
FROZEN = ROOT / "tests" / "frozen" / "0.1.0"
TABLE_MODEL = (FROZEN / "table.model.json").read_bytes()
TABLE_ROWS = json.loads((FROZEN / "expected.json").read_text())["table"]["inputs"]

pytestmark = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("capped"), **SETTINGS) as deployment:
        api = deployment.serve(workers=0)
        resource.prlimit(api.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        expect(api.post("/models?name=table", content=TABLE_MODEL), 201)
        yield api


def expect_limit(response, status, setting):
    problem = expect(response, status)
    assert f"EPOCHAL_MAX_{setting}" in problem["detail"], problem


def as_json(value):
    return json.dumps(value).encode()


def zeros():
    return zipped({"x.npy": npy_header((UNPACKED // 4,)) + bytes(2 * UNPACKED)})


def padded_workbook():
    members = unzipped(sound_files()["xlsx"])
    members["xl/worksheets/sheet1.xml"] += b" " * UNPACKED
    return zipped(members)


def one_long_label():
    label = "x" * MEBIBYTE
    labels = pl.Series("x", [label], pl.Enum([label]))
    return parquet(labels.gather(np.zeros(100_000, int)).to_frame())


def far_cell(place):
    return xlsx([["a", "b"], [1, 2]], **{place: 1})


def aborts_its_reader():
    return far_cell("CU1000000")  # the most cells that calamine tries to allocate


TOO_LARGE = {
    "npz of zeros": zeros,
    "npz whose header claims terabytes": lambda: zipped({"x.npy": npy_header((10**12,))}),
    "xlsx with padding": padded_workbook,
    "xlsx with a far cell": aborts_its_reader,
    "xlsx with the furthest cell": lambda: far_cell("XFD1048576"),
    "Parquet with a run of rows": lambda: parquet(pl.select(x=pl.repeat(True, UNPACKED))),
    "Parquet with a run in a list": lambda: parquet(
        pl.select(x=pl.repeat(True, UNPACKED // 4).implode())
    ),
    "Parquet with one long label": one_long_label,
    "CSV of blank lines": lambda: (
        ",".join(f"c{at}" for at in range(10_000)) + "\n" + "1," * 9999 + "1" + "\n" * 100_000
    ),
    "JSON of empty lists": lambda: b"[" + b"[]," * MEBIBYTE + b"[]]",
    "JSON with a column a row": lambda: as_json([{f"c{at}": 1} for at in range(15_000)]),
    "JSON with a key a row": lambda: as_json([{"x": {f"k{at}": 1}} for at in range(15_000)]),
}


@pytest.mark.parametrize("file", TOO_LARGE)
def test_a_small_file_that_unpacks_to_much_is_a_413(capped, file):
    expect_limit(capped.post("/datasets", content=TOO_LARGE[file]()), 413, "UNPACKED_BYTES")


def test_a_file_to_predict_for_is_guarded_alike(capped):
    response = capped.post("/predict?model=table", content=aborts_its_reader())

    expect_limit(response, 413, "UNPACKED_BYTES")


def test_a_small_model_whose_prediction_would_take_much_is_not_imported(capped):
    images = npz(x=np.random.default_rng(0).random((8, 4, 4, 1)), y=np.arange(8.0))
    layers = [{"type": "conv2d", "filters": 8, "padding": 1}, {"type": "global_avg_pool"}]
    network = {"layers": [*layers, {"type": "dense"}]}
    model = json.loads(
        trained(images, target="y", network=network, training={"epochs": 1}).to_json()
    )
    expect(capped.post("/models", json=model), 201)

    model["networks"][0]["network"]["layers"][0]["padding"] = 1000

    expect_limit(capped.post("/models", json=model), 413, "UNPACKED_BYTES")


def test_an_archive_is_not_read_past_the_size_that_it_states(capped):
    expect_problem(capped.post("/datasets", content=understated(zeros())), 422, "unreadable_file")


@pytest.mark.parametrize(
    ("file", "setting"),
    [
        (lambda: ",".join(map("c{}".format, range(20_001))) + "\n" + "1," * 20_000, "COLUMNS"),
        (lambda: as_json([{"x": dict.fromkeys(map(str, range(20_001)), 1)}]), "COLUMNS"),
        (lambda: as_json([{"x": [1]}, {"x": [1] * 1001}]), "SEQUENCE_LENGTH"),
        (lambda: npz(x=np.ones((2, 1001, 2))), "SEQUENCE_LENGTH"),
        (lambda: parquet(pl.DataFrame({"x": [[1], [1] * 1001]})), "SEQUENCE_LENGTH"),
    ],
)
def test_a_table_that_is_too_wide_or_long_is_a_422(capped, file, setting):
    expect_limit(capped.post("/datasets", content=file()), 422, setting)


@pytest.mark.parametrize("depth", [65, 100_000])
@pytest.mark.parametrize("path", ["/datasets", "/jobs", "/models", "/predict", "/sweeps"])
def test_json_that_nests_too_deeply_is_a_422(capped, path, depth):
    body = '{"model": "table", "inputs": ' + "[" * (depth - 1) + "]" * (depth - 1) + "}"

    expect_limit(capped.post(path, content=body), 422, "JSON_DEPTH")


@pytest.mark.parametrize("path", ["/jobs", "/predict", "/models/table/evaluate"])
def test_json_has_a_lower_limit_than_a_file(capped, path):
    body = b"x,y\n1,2\n".ljust(SETTINGS["max_json_bytes"] + 1)

    expect_limit(capped.post(path, content=body), 413, "JSON_BYTES")
    expect_limit(capped.post(path, content=iter([body])), 413, "JSON_BYTES")


@pytest.mark.parametrize("path", ["/jobs", "/models", "/predict"])
def test_json_that_would_swell_when_parsed_is_a_413(capped, path):
    body = b'{"data": %b}' % TOO_LARGE["JSON of empty lists"]()

    expect_limit(capped.post(path, content=body), 413, "UNPACKED_BYTES")


@pytest.mark.parametrize(
    ("layers", "setting"),
    [
        ([{"type": "dense", "units": 2}] * 10, "LAYERS"),
        ([{"type": "dense", "units": 1_000_000}] * 2, "PARAMETERS"),
        ([{"type": "dense", "units": 1_000_000}], "ARENA_BYTES"),
    ],
)
def test_a_network_past_a_limit_is_a_422(capped, layers, setting):
    request = line_job(network={"layers": [*layers, {"type": "dense"}]})
    request["data"] *= 200
    request["training"]["batch_size"] = 8000

    expect_limit(capped.post("/jobs", json=request), 422, setting)


def test_a_model_that_claims_terabytes_of_weights_is_refused(capped):
    model = json.loads(TABLE_MODEL)
    first = next(each for each in model["networks"][0]["network"]["layers"] if "units" in each)
    first["units"] = 1_000_000
    model["networks"][0]["network"]["layers"][:0] = [first | {"name": "wide"}]

    assert capped.post("/models", json=model).json()["code"] in ("damaged_model", "limit_exceeded")


def test_a_full_queue_is_a_429_until_a_job_leaves_it(capped):
    first = expect(capped.post("/jobs", json=line_job(), headers={"Idempotency-Key": "a"}), 202)
    capped.submit(line_job())

    refusal = capped.post("/jobs", json=line_job())

    expect_problem(refusal, 429, "queue_full")
    assert int(refusal.headers["Retry-After"]) > 0
    again = expect(capped.post("/jobs", json=line_job(), headers={"Idempotency-Key": "a"}), 202)
    assert again["id"] == first["id"]
    capped.cancel(first["id"])
    capped.submit(line_job())
    for job in capped.items("/jobs", status="queued"):
        capped.cancel(job["id"])


def test_a_reader_that_was_killed_is_replaced(capped):
    file = sound_files()["parquet"]
    expect(capped.post("/datasets", content=file), 201)
    [reader] = psutil.Process(capped.process.pid).children()

    reader.kill()

    eventually(lambda: reader.status() == psutil.STATUS_ZOMBIE and reader.num_threads() == 1)
    expect(capped.post("/datasets", content=file), 201)


def test_an_upload_that_is_being_read_holds_up_no_other_call(capped):
    file = sound_files()["parquet"]
    expect(capped.post("/datasets", content=file), 201)
    [reader] = psutil.Process(capped.process.pid).children()
    reader.suspend()
    with ThreadPoolExecutor(1) as threads:
        try:
            upload = threads.submit(capped.post, "/datasets", content=file)
            for path in ("/health", "/health/ready", "/jobs"):
                expect(capped.get(path))
            assert capped.predict("table", TABLE_ROWS)["predictions"]
            assert not upload.done()
        finally:
            reader.resume()
        expect(upload.result(), 201)


def test_no_reader_outlives_the_server(tmp_path):
    with Deployment(tmp_path) as deployment:
        api = deployment.serve(workers=0)
        expect(api.post("/datasets", content=sound_files()["parquet"]), 201)
        [reader] = psutil.Process(api.process.pid).children()

        api.process.kill()

        with suppress(psutil.NoSuchProcess):
            eventually(lambda: reader.status() == psutil.STATUS_ZOMBIE)
