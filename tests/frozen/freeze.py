"""Keeps a small database of this release, for all later releases to open.

    python -m tests.frozen.freeze NAME

Run it before a stored format changes. What it has written is never to be changed.
"""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.service import Deployment, expect

WORDS = ["red", "green", "blue", "small", "large", "round", "flat", "heavy", "light"]


def examples():
    """For each kind of model: the job, and rows to predict for."""
    random = np.random.default_rng(0)

    def numbers(*shape):
        return random.normal(size=shape).round(2).tolist()

    def job(rows, layers, training=(), **fields):
        request = {"data": rows, "network": {"layers": [*layers, "dense"]}, **fields}
        return request | {"training": {"epochs": 2, **dict(training)}}, rows[:3]

    table = [
        {
            "size": None if at % 7 == 1 else numbers(),
            "colour": WORDS[at % 3],
            "sold": at % 2 == 0,
            "day": f"2024-{at % 12 + 1:02}-{at % 28 + 1:02}",
            "note": " ".join(random.choice(WORDS, 5)),
            "stock": {"a": numbers(), "b": numbers()},
            "output": ["yes", "no", "maybe"][at % 3],
        }
        for at in range(40)
    ]
    sequences = [{"input": numbers(at % 3 + 2, 2), "output": numbers()} for at in range(10)]
    images = [{"input": numbers(4, 4), "output": at % 2} for at in range(10)]
    keyed = [{"input": {"r": at % 2, "g": at // 2}, "output": {"dark": at % 2}} for at in range(4)]
    series = [{"year": 1980 + at, "level": at + numbers()} for at in range(40)]
    recurrent = [
        {"type": "gru", "units": 2, "direction": "both", "return_sequence": True},
        {"type": "lstm", "units": 2},
    ]
    convolution = [{"type": "conv2d", "filters": 2}, "batch_norm", "max_pool2d", "flatten"]
    forecast, _ = job(series, [], target="level", forecast={"time": "year", "horizon": 2})
    return {
        "table": job(table, ["scale"], {"members": 2, "calibrate": True}, bins=4),
        "sequence": job(sequences, recurrent),
        "image": job(images, convolution),
        "brainjs": ({"data": keyed, "brainjs": {"iterations": 5}}, keyed[:2]),
        "forecast": (forecast, series),
    }


def freeze(folder):
    folder.mkdir()
    kept = {}
    with TemporaryDirectory() as scratch, Deployment(Path(scratch)) as deployment:
        api = deployment.serve()
        for name, (request, rows) in examples().items():
            job = api.train(request | {"name": name})
            kept[name] = {
                "job": job["id"],
                "curve": api.curve(job["id"]),
                "inputs": rows,
                "answer": api.predict(name, rows),
            }
            export = expect(api.get(f"/models/{name}/export"))
            (folder / f"{name}.model.json").write_text(json.dumps(export) + "\n")
        with closing(sqlite3.connect(Path(scratch, "epochal-data", "epochal.db"))) as database:
            database.executescript("DELETE FROM workers")  # they name this machine
            database.execute("VACUUM INTO ?", [str(folder / "epochal.db")])
    (folder / "expected.json").write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    freeze(Path(__file__).with_name(sys.argv[1]))
