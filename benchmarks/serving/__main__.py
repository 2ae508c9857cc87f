"""Prediction over HTTP: one row under load beside two peers, and the default table model.

    python -m benchmarks.serving [--seconds N]

It needs Linux, two cores and `wrk`. MLServer is installed in an environment of its own.
"""

import argparse
import io
import json
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

from benchmarks.costs import print_header, print_row
from benchmarks.serving.load import Target, compare
from benchmarks.wide.columns import one_epoch
from benchmarks.wide.inputs import TARGET, saved, table
from tests.programs import Environment, free_port
from tests.service import Api, Deployment, expect

KEY = "a-key-for-the-benchmark-0123456789"
HEADERS = {"Authorization": f"Bearer {KEY}"}
PEERS = str(Path(__file__).parent)
MLSERVER = ["mlserver==1.7.1", "uvloop==0.21.0", "httptools"]
TABLE = {"number": 14, "count": 5, "gappy": 3, "category": 5, "boolean": 2, "levels": 1}
FILE_ROWS = 100_000


def ours(api: Api, name: str, model: str, row: object) -> Target:
    body = {"model": model, "inputs": [row]}
    return Target(name, f"{api.base_url}/predict", body, api.process.pid)


def by_hand(deployment: Deployment, row: list[float]) -> Target:
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", "by_hand:app", f"--port={port}", "--no-access-log"]
    server = deployment.start(command, PYTHONPATH=PEERS)
    url = f"http://127.0.0.1:{port}/predict"
    return Target("FastAPI, pydantic and NumPy", url, {"inputs": [row]}, server.pid)


def mlserver(deployment: Deployment, tensors: object) -> Target:
    """Tuned: no pool of workers, no log of requests and no metrics."""
    port, folder = free_port(), deployment.folder / "mlserver"
    folder.mkdir()
    settings = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "debug": False}
    settings |= {"parallel_workers": 0, "metrics_endpoint": None, "gzip_enabled": False}
    (folder / "settings.json").write_text(json.dumps(settings))
    model = {"name": "network", "implementation": "in_mlserver.Network"}
    (folder / "model-settings.json").write_text(json.dumps(model))
    program = Environment(deployment.folder, *MLSERVER).programs / "mlserver"
    server = deployment.start([program, "start", folder], PYTHONPATH=PEERS)
    url = f"http://127.0.0.1:{port}/v2/models/network/infer"
    return Target("MLServer, tuned", url, tensors, server.pid)


def small_network(deployment: Deployment, api: Api, seconds: int) -> None:
    frame = table(1_000, {"number": 30})
    labels, row = frame.pop(TARGET), frame.iloc[0]
    named, vectors = (
        api.train(one_epoch(upload(api, data.assign(**{TARGET: labels})), [64]))["model_id"]
        for data in (frame, pd.DataFrame({"input": frame.to_numpy().tolist()}))
    )
    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 30], "data": row.tolist()}
    infer = f"{api.base_url}/v2/models/{vectors}/infer"
    targets = [
        by_hand(deployment, row.tolist()),
        mlserver(deployment, {"inputs": [tensor]}),
        ours(api, "Epochal, a list of 30 numbers", vectors, row.tolist()),
        ours(api, "Epochal, 30 named columns", named, row.to_dict()),
        Target("Epochal, /v2", infer, {"inputs": [tensor]}, api.process.pid),
    ]
    loads = compare(targets, HEADERS, 16, seconds, deployment.folder)
    print_header("30-64-3, 16 connections", "Requests/s", "p99, ms", "x FastAPI", "x MLServer")
    for target, load in zip(targets, loads, strict=True):
        ratios = (f"{load.requests_per_s / peer.requests_per_s:.1f}" for peer in loads[:2])
        print_row(target.name, f"{load.requests_per_s:,.0f}", f"{load.p99_ms:.1f}", *ratios)


def default_model(deployment: Deployment, api: Api, seconds: int) -> None:
    frame = table(FILE_ROWS, TABLE)
    model = api.train({"dataset": upload(api, frame[:2_000]), "target": TARGET})["model_id"]
    row = json.loads(frame.iloc[0].drop(TARGET).to_json())
    print_header("Default table model, one row", "Requests/s", "Median, ms", "p99, ms")
    for connections in (1, 4):
        target = ours(api, f"{connections} at a time", model, row)
        [load] = compare([target], HEADERS, connections, seconds, deployment.folder)
        print_row(target.name, f"{load.requests_per_s:,.0f}", *(f"{ms:.2f}" for ms in load[1:]))
    print()
    whole_file(api, model, saved(frame, "csv"))


def whole_file(api: Api, model: str, data: bytes) -> None:
    export = api.get(f"/models/{model}/export", params={"format": "onnx"}).raise_for_status()
    session = onnxruntime.InferenceSession(export.content)

    def over_http() -> bytes:
        options: dict[str, Any] = {"params": {"model": model}, "headers": {"Accept": "text/csv"}}
        return api.post("/predict", content=io.BytesIO(data), **options).raise_for_status().content

    def in_onnxruntime() -> list[Any]:
        frame, inputs = pd.read_csv(io.BytesIO(data), true_values=["yes"], false_values=["no"]), {}
        for tensor in session.get_inputs():
            dtype = object if tensor.type == "tensor(string)" else float
            inputs[tensor.name] = frame[[tensor.name]].to_numpy(dtype)
        return list(session.run(None, inputs))

    def as_csv() -> str:
        labels, probabilities = in_onnxruntime()
        return pd.DataFrame(probabilities).assign(prediction=labels[:, 0]).to_csv(index=False)

    answers = pd.read_csv(io.BytesIO(over_http())).filter(like="probability")
    np.testing.assert_allclose(answers, in_onnxruntime()[1], rtol=1e-4)
    ways: dict[str, Callable[[], object]] = {
        "Epochal, over HTTP, CSV to CSV": over_http,
        "pandas and onnxruntime, CSV to arrays": in_onnxruntime,
        "pandas and onnxruntime, CSV to CSV": as_csv,
    }
    print_header(f"Default table model, {FILE_ROWS:,} rows", "Time, s")
    for name, way in ways.items():
        print_row(name, f"{min(timeit.repeat(way, number=1, repeat=3)):.2f}")


def upload(api: Api, frame: pd.DataFrame) -> str:
    return str(expect(api.post("/datasets", content=saved(frame, "parquet")), 201)["id"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=3, help="length of each run of wrk")
    seconds = parser.parse_args().seconds
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(Path(folder), api_key=KEY) as deployment,
    ):
        api = deployment.serve()
        for part in (small_network, default_model):
            part(deployment, api, seconds)
            print()
        deployment.log.write_text("")  # it is printed on leaving, which only a failure needs


if __name__ == "__main__":
    main()
