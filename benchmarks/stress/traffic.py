"""Requests that ask for much memory. Each method is one case, and may run beside any other."""

import io
import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import httpx
import numpy as np
import polars as pl

from epochal.limits import MEBIBYTE
from tests.files import parquet
from tests.service import A_PENGUIN, PENGUINS, Api, expect, line_job
from tests.tabular import npz

Json = dict[str, Any]
LARGE_MODELS = 30


def csv_of(rows: int, columns: int) -> bytes:
    random = np.random.default_rng(0)
    frame = pl.DataFrame(random.normal(size=(rows, columns)).round(4)).with_columns(
        city=pl.Series(random.integers(300, size=rows)).cast(pl.String) + " Street"
    )
    frame.write_csv(file := io.BytesIO())
    return file.getvalue()


def labelled(rows: int, classes: int) -> bytes:
    labels = np.arange(rows) % classes
    return parquet(pl.DataFrame({"x": labels / classes, "label": [f"c{at}" for at in labels]}))


def quick(layers: list[Any], **fields: Any) -> Json:
    training = {"epochs": 1, "batch_size": 256, "optimizer": {"type": "sgd", "learning_rate": 1e-3}}
    return {"network": {"layers": [*layers, "dense"]}, "training": training, **fields}


class Traffic:
    def __init__(self, api: Api) -> None:
        self.api = api
        self.outcomes: Counter[tuple[str, str]] = Counter()
        self._lock = threading.Lock()

    def warm_up(self) -> None:
        """Load the libraries and start the reader, as the first minutes of any service do."""
        self.api.train({"dataset": self.api.upload(PENGUINS), "target": "species", "name": "small"})
        self.api.predict("small", [A_PENGUIN])
        expect(self.api.post("/datasets", content=labelled(10, 2)), 201)

    def prepare(self) -> None:
        api = self.api
        self.table = csv_of(250_000, 20)
        self.dataset = self._stored(self.table)
        api.train(quick([], dataset=self.dataset, target="column_0", name="table"))
        self.many_classes = self._stored(labelled(100_000, 10_000))
        job = quick([], target="label", task="classification", features=["x"])
        api.train(job | {"dataset": self._stored(labelled(5000, 1000)), "name": "classes"})
        wide = [{"type": "dense", "units": 1730}] * 2  # 16 MB as JSON
        self.large_model = json.dumps(api.export(api.train(line_job() | quick(wide))["model_id"]))
        for _ in range(LARGE_MODELS):
            expect(api.post("/models?name=large", content=self.large_model), 201)
        images = npz(x=np.random.default_rng(0).random((8, 4, 4, 1)), y=np.arange(8.0))
        layers = [{"type": "conv2d", "filters": 8, "padding": 1}, "global_avg_pool"]
        job = api.train(quick(layers, dataset=self._stored(images), target="y"))
        self.convolution = api.export(job["model_id"])

    @property
    def cases(self) -> list[Callable[[], None]]:
        return [
            self.large_models_in_turn,
            self.large_answer,
            self.many_answers,
            self.padded_models,
            self.huge_uploads,
            self.large_uploads,
            self.job_of_many_classes,
            self.job_on_a_large_table,
            self.file_to_predict_for,
            self.large_json,
            self.evaluation,
            self.clients_that_leave,
        ]

    def small_prediction(self) -> None:
        self._send("small prediction", "/predict", json={"model": "small", "inputs": [A_PENGUIN]})

    def large_models_in_turn(self) -> None:
        for version in range(1, LARGE_MODELS + 1):
            question = {"model": f"large:{version}", "inputs": [0.5]}
            self._send("30 models of 16 MB", "/predict", json=question)

    def large_answer(self) -> None:
        self._ask_classes("1,000 classes, 60 KB", 30_000)

    def many_answers(self) -> None:
        _at_once(12, lambda: self._ask_classes("1,000 classes, twelve of 16 KB", 8000))

    def padded_models(self) -> None:
        for padding in (100, 200, 1000):
            model = json.loads(json.dumps(self.convolution))
            model["networks"][0]["network"]["layers"][0]["padding"] = padding
            if made := self._send("padded conv2d, import", "/models", json=model):
                question = {"model": made["id"], "inputs": np.zeros((100, 4, 4, 1)).tolist()}
                self._send("padded conv2d, 100 rows", "/predict", json=question)
                self.api.delete(f"/models/{made['id']}")

    def huge_uploads(self) -> None:
        header, rows = self.table.split(b"\n", 1)

        def chunks() -> Iterator[bytes]:  # of no declared length, so all of it has to be taken
            yield header + b"\n"
            for _ in range(900_000_000 // len(rows)):
                yield from (rows[at : at + MEBIBYTE] for at in range(0, len(rows), MEBIBYTE))

        _at_once(5, lambda: self._upload("five uploads of 900 MB", chunks()))

    def large_uploads(self) -> None:
        _at_once(5, lambda: self._upload("five uploads of 40 MB", self.table))

    def job_of_many_classes(self) -> None:
        job = quick([], dataset=self.many_classes, target="label", task="classification")
        self._train("10,000 classes", job | {"features": ["x"]})

    def job_on_a_large_table(self) -> None:
        job = {"dataset": self.dataset, "target": "column_0", "training": {"epochs": 1}}
        self._train("250,000 rows", job)

    def file_to_predict_for(self) -> None:
        self._send("file of 40 MB", "/predict?model=table", content=self.table)

    def large_json(self) -> None:
        body = json.dumps({"model": "small", "inputs": [A_PENGUIN] * 20_000})
        _at_once(6, lambda: self._send("six JSON bodies of 3 MB", "/predict", content=body))

    def evaluation(self) -> None:
        self._send("evaluation", "/models/table/evaluate", json={"dataset": self.dataset})

    def clients_that_leave(self) -> None:
        def leave() -> None:
            with suppress(httpx.TimeoutException):
                self._ask_classes("clients that leave", 30_000, timeout=0.3)

        _at_once(8, leave)

    def delete_all(self) -> None:
        for path in ("/jobs", "/datasets", "/models"):
            for item in self.api.items(path, limit=1000):  # newest first, so the serving one last
                expect(self.api.delete(f"{path}/{item['id']}"), 204)

    def _ask_classes(self, case: str, rows: int, **options: Any) -> None:
        body = b'{"model":"classes","inputs":[%b]}' % b",".join([b"1"] * rows)
        self._send(case, "/predict", content=body, **options)

    def _stored(self, file: bytes) -> str:
        dataset_id: str = expect(self.api.post("/datasets", content=file), 201)["id"]
        return dataset_id

    def _upload(self, case: str, content: bytes | Iterator[bytes]) -> None:
        if made := self._send(case, "/datasets", content=content):
            expect(self.api.delete(f"/datasets/{made['id']}"), 204)

    def _train(self, case: str, request: Json) -> None:
        if not (job := self._send(f"{case}, submission", "/jobs", json=request)):
            return
        job = expect(self.api.get(f"/jobs/{job['id']}?wait=600", timeout=700))
        cause = job["error"]["code"] if job["error"] else f"in attempt {job['attempt']}"
        self._count(f"{case}, job", f"{job['status']} {cause}")
        if model_id := job["model_id"]:
            path = f"/models/{model_id}"
            self._send(f"{case}, held-out rows", f"{path}/evaluate", json={"held_out": True})
            expect(self.api.delete(path), 204)

    def _send(self, case: str, path: str, timeout: float = 600, **request: Any) -> Json | None:
        """What was made, if anything. Other answers are read and dropped."""
        with self.api.stream("POST", path, timeout=timeout, **request) as response:
            if response.status_code == httpx.codes.OK:
                for _ in response.iter_raw():
                    pass
                answer = {}
            else:
                answer = json.loads(response.read())
        self._count(case, f"{response.status_code} {answer.get('code', '')}".strip())
        return answer if "id" in answer else None

    def _count(self, case: str, outcome: str) -> None:
        with self._lock:
            self.outcomes[case, outcome] += 1


def _at_once(count: int, action: Callable[[], object]) -> None:
    with ThreadPoolExecutor(count) as threads:
        for running in [threads.submit(action) for _ in range(count)]:
            running.result()
