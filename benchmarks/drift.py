"""Drift on real tables, and what counting traffic costs a prediction.

    python -m benchmarks.drift [alarms] [cost]

`alarms` compares each test file with its training file: as it is, and with its key column halved.
The key column is the number that has the highest rank correlation with the target in training.
`cost` calls the application without a socket, whose time would only make the share smaller.
"""

import argparse
import asyncio
import json
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

import epochal
from benchmarks.costs import print_header, print_row
from benchmarks.quality import DATA
from benchmarks.wide.inputs import TARGET, table
from epochal.app.api import create_app, with_front
from epochal.app.background import StopFlag
from epochal.app.database import blobs
from epochal.app.database.startup import open_database
from epochal.app.memory.budget import ApiBudget
from epochal.app.models import store as models
from epochal.app.settings import Settings
from epochal.app.traffic.counter import FLUSH_SECONDS
from epochal.formats.reading import read_model

# A profile does not depend on the weights.
UNTRAINED = {"network": {"layers": [{"type": "dense"}]}, "training": {"epochs": 1}}
TABLES = {"30 numbers": {"number": 30}, "20 numbers, 5 categories": {"number": 20, "category": 5}}
WITHOUT_NUMBERS = {
    "sms": ("csv", "label"),
    "banking": ("csv", "category"),
    "japanesevowels": ("jsonl", "output"),
}
WARM_UP_SECONDS, SECONDS = 4, 8


def alarms() -> None:
    print_header("Table", "Test rows", "Worst score", "Key column", "Halved: score", "Flagged")
    for folder in (DATA, DATA / "tables"):
        for name, target in json.loads((folder / "targets.json").read_text()).items():
            train, test = (folder / f"{name}.{part}.csv" for part in ("train", "test"))
            model = epochal.fit(train, target=target, **UNTRAINED)
            numbers = [each["name"] for each in model.summary["inputs"] if each["type"] == "number"]
            frame = pd.read_csv(train)
            key = frame[numbers].rank().corrwith(frame[target].rank()).abs().idxmax()
            halved = pd.read_csv(test, dtype=str, keep_default_na=False)
            halved[key] = pd.to_numeric(halved[key], errors="coerce") / 2
            with TemporaryDirectory() as scratch:
                halved.to_csv(path := Path(scratch) / "halved.csv", index=False)
                usual, changed = model.drift(test), model.drift(path)
            flagged = [each["column"] for each in changed["columns"] if each["drifted"]]
            scores = (f"{drift['columns'][0]['score']:.3f}" for drift in (usual, changed))
            print_row(name, str(usual["rows"]), next(scores), key, next(scores), ", ".join(flagged))
    for name, (suffix, target) in WITHOUT_NUMBERS.items():
        model = epochal.fit(DATA / f"{name}.train.{suffix}", target=target, **UNTRAINED)
        drift = model.drift(DATA / f"{name}.test.{suffix}")
        print_row(name, str(drift["rows"]), f"{drift['columns'][0]['score']:.3f}", "", "", "")


def cost() -> None:
    print_header("Model", "Rows a request", "CPU a request, us", "Counting")
    for name, columns in TABLES.items():
        frame = table(1_000, columns)
        network = {"layers": [{"type": "dense", "units": 64}, {"type": "dense"}]}
        document = epochal.fit(frame, target=TARGET, **UNTRAINED | {"network": network}).export()
        rows = json.loads(frame.drop(columns=TARGET).to_json(orient="records"))
        for count in (1, 1_000):
            with TemporaryDirectory() as folder:
                seconds, share = asyncio.run(_serve(Path(folder), document, rows[:count]))
            print_row(name, f"{count:,}", f"{seconds * 1e6:,.0f}", f"{share:.1%}")


async def _serve(folder: Path, document: bytes, rows: list[Any]) -> tuple[float, float]:
    """The CPU time of a request under full load, and the share of it that goes into counting."""
    settings = Settings(data_dir=folder)
    database = open_database(settings, upgrade=True)
    with blobs.staged(database, document) as blob_id, database.write() as connection:
        model_id = models.add(connection, read_model(document, settings).describe(), blob_id).id
    application = create_app(settings, database, None, StopFlag(), ApiBudget(settings, 0))
    front, cache = with_front(application), application.state.services.models
    body = json.dumps({"model": model_id, "inputs": rows}).encode()
    headers = [(b"host", b"localhost"), (b"content-length", b"%d" % len(body))]
    scope = {"type": "http", "method": "POST", "path": "/predict", "query_string": b""}

    async def ask() -> None:
        messages = asyncio.Queue[Any]()
        messages.put_nowait({"type": "http.request", "body": body})

        async def send(message: Any) -> None:
            assert message.get("status", 200) == 200

        await front(scope | {"headers": headers}, messages.get, send)

    served, counting = cache.find(model_id), 0.0

    def timed(work: Any) -> Any:
        def run(*arguments: Any) -> None:
            nonlocal counting
            started = time.thread_time()
            work(*arguments)
            counting += time.thread_time() - started

        return run

    served.count, flush = timed(served.count), timed(cache.traffic.flush)
    for seconds in (WARM_UP_SECONDS, SECONDS):  # the first uses up the counter's burst
        counting, requests, started = 0.0, 0, time.process_time()
        for _ in range(seconds // FLUSH_SECONDS):
            deadline = time.monotonic() + FLUSH_SECONDS
            while time.monotonic() < deadline:
                await asyncio.gather(*(ask() for _ in range(16)))
                requests += 16
            flush()
    total = time.process_time() - started
    database.close()
    return total / requests, counting / total


def main() -> None:
    parts = {"alarms": alarms, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=list(parts))
    warnings.simplefilter("ignore", epochal.EpochalWarning)
    for name in parser.parse_args().parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()
