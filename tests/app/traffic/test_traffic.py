"""What a model is asked is counted once, whichever way and process it comes by."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from epochal.app.database import blobs
from epochal.app.models import store as models
from epochal.app.traffic import counter, store
from epochal.pipeline import predict_rows
from tests.programs import eventually
from tests.service import expect, expect_problem
from tests.tabular import dense, trained

COLUMN = 'x "in"\nmetres'


def rows(count, seed, scale=1):
    values = np.random.default_rng(seed).uniform(1, 2, (count, 2)).tolist()
    return [{COLUMN: scale * x, "z": z, "y": x + z} for x, z in values]


@pytest.fixture(scope="module")
def model():
    return trained(rows(300, 0), target="y", network=dense(), training={"epochs": 1})


def scraped(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return {(each.name, *sorted(each.labels.items())): each.value for each in samples}


@pytest.mark.parametrize("deployment", ["postgres"], indirect=True)
def test_counts_add_up_across_ways_and_processes_and_reach_metrics(deployment, model):
    deployment.settings |= {"api_key": "secret", "predict_key": "caller"}
    first, second = deployment.serve(workers=0), deployment.serve(workers=0)
    expect(first.post("/models?name=m", content=model.to_json()), 201)
    halved = rows(100, 1, scale=0.5)
    assert expect(first.get("/models/m/drift"))["rows"] == 0
    assert not expect(first.post("/models/m/drift", json={"data": rows(100, 2)}))["drifted"]
    first.evaluate("m", data=halved)  # which is no traffic

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda row: first.predict("m", [row]), halved[:40]))
    expect(second.post("/predict?model=m", content=json.dumps(halved[40:70])))
    tensors = [
        {"name": name, "datatype": "FP64", "shape": [30, 1], "data": [r[name] for r in halved[70:]]}
        for name in (COLUMN, "z")
    ]
    expect(second.post("/v2/models/m/infer", json={"inputs": tensors}))
    second.process.terminate()
    second.process.wait()

    traffic = expect(first.get("/models/m/drift"))
    assert traffic == expect(first.post("/models/m/drift", json={"data": halved}))
    assert [(each["column"], each["drifted"]) for each in traffic["columns"]] == [
        (COLUMN, True),
        ("z", False),
    ]
    label, metrics = ("model", "m:1"), scraped(first)
    assert metrics["epochal_traffic_rows", label] == 100
    assert metrics["epochal_drifted_columns", label] == 1
    assert (
        metrics["epochal_drift_score", ("column", COLUMN), label] == traffic["columns"][0]["score"]
    )
    first.predict("m", halved[:1])
    eventually(lambda: scraped(first)["epochal_traffic_rows", label] == 101)
    refusal = first.get("/models/m/drift", headers={"Authorization": "Bearer caller"})
    expect_problem(refusal, 403, "predict_only")


def test_a_sample_under_load_stands_for_all_rows(database, model, monkeypatch):
    with blobs.staged(database, b"{}") as blob_id, database.write() as connection:
        model_id = models.add(connection, model.describe(), blob_id).id
    profile, traffic = model.file.profile, counter.TrafficCounter(database)
    usual, large = predict_rows(model, rows(1, 1)), predict_rows(model, rows(20_000, 2, scale=0.1))
    monkeypatch.setattr(counter, "random", random.Random(0).random)
    monkeypatch.setattr(traffic, "_spend", lambda seconds: None)
    traffic._chance_per_row = 0.02

    for answer in [usual] * 20_000 + [large]:
        traffic.count(model_id, profile, answer)
    traffic.count("a deleted model", profile, large)
    traffic.flush()

    with database.read() as connection:
        counts = store.read(connection, model_id)
    assert counts.rows == 40_000
    assert counts.weight**2 / counts.squared_weight < 2_000
    assert counts.bins[0] / counts.weight == pytest.approx(0.5, abs=0.03)
