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
SPLITS = {
    "by_range": {},
    "by_class": {"target": "grade"},
    "by_member": {"training": {"members": 3}},
    "by_group": {"training": {"split_by": "shop"}},
    "by_year": {"training": {"split_by": "year"}},
    "by_date": {"training": {"split_by": "day"}},
    "by_split_seed": {"training": {"split_seed": 7, "members": 2}},
    "with_folds": {"folds": 3},
}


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
        **{name: job(visits(), [], **fields) for name, fields in SPLITS.items()},
    }


def visits():
    """Rows with groups, dates, gaps in both targets, and values as people write them."""
    random = np.random.default_rng(1)
    return [
        {
            "shop": f"shop {at % 9}",
            "year": 2015 + at // 10,
            "day": f"{at % 28 + 1:02}/{at // 5 + 1:02}/2024",
            "opened": f"2024-03-{at % 28 + 1:02}T{at % 24:02}:30:00+02:00",
            "born": f"{at % 28 + 1}.01.{(40 + at) % 100:02}",
            "rent": f"{1 + at % 4}.{at * 13:03},50 \N{EURO SIGN}",
            "region": ["EMEA", "APAC", "NA"][at % 3],
            "open": ["yes", "no", "N/A"][at % 3],
            "output": None if at % 11 == 5 else round(at % 7 + random.normal(), 2),
            "grade": ["good", "bad", "NA", "fair"][at % 4],
        }
        for at in range(60)
    ]


def write_queue(deployment, kept):
    """Leave each job queued a second time, with no worker to take it."""
    api = deployment.serve(workers=0)
    for name, entry in kept.items():
        entry["queued_job"] = api.submit(api.job(entry["job"])["spec"] | {"name": f"{name} again"})


def write_models(deployment, folder):
    api, kept = deployment.serve(), {}
    for name, (request, rows) in examples().items():
        job = api.train(request | {"name": name})
        held_out = api.post(f"/models/{name}/evaluate", json={"held_out": True})
        kept[name] = {
            "job": job["id"],
            "curve": api.curve(job["id"]),
            "metrics": job["metrics"],
            "held_out": held_out.json() if held_out.is_success else None,
            "inputs": rows,
            "answer": api.predict(name, rows),
        }
        export = expect(api.get(f"/models/{name}/export"))
        (folder / f"{name}.model.json").write_text(json.dumps(export) + "\n")
    return kept


def freeze(folder):
    folder.mkdir()
    with TemporaryDirectory() as scratch:
        with Deployment(Path(scratch)) as deployment:
            kept = write_models(deployment, folder)
        with Deployment(Path(scratch)) as deployment:
            write_queue(deployment, kept)
        with closing(sqlite3.connect(Path(scratch, "epochal-data", "epochal.db"))) as database:
            database.executescript("DELETE FROM workers")  # they name this machine
            database.execute("VACUUM INTO ?", [str(folder / "epochal.db")])
    (folder / "expected.json").write_text(json.dumps(kept) + "\n")


if __name__ == "__main__":
    freeze(Path(__file__).with_name(sys.argv[1]))
