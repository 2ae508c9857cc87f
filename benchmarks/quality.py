"""Test errors and times of the default job through HTTP, beside other default learners.

    python -m benchmarks.quality [--peers PYTHON] [NAME ...]

A time runs from POST /jobs to the job's end. The peers' figures are those stored with the data, or
with --peers those of this run. The test files are used for nothing but the error.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from benchmarks.jobs import running_service
from tests.service import ROOT, Api, expect

DATA = ROOT.parent / "shared" / "data"
PEERS = ("catboost", "realmlp_td", "sklearn_mlp")
TABLES = ("penguins", "churn", "credit", "ames", "hotel_rates", "diamonds")
OTHERS = {"japanesevowels": ("jsonl", "output", 0.05), "sms": ("csv", "label", 0.02)}
HORIZON = 12

Result = dict[str, float]  # `error` and `fit_s`


def train(api: Api, request: dict[str, Any]) -> tuple[str, float]:
    started = time.perf_counter()
    job = {"id": api.submit(request), "status": "queued"}
    while job["status"] in ("queued", "running"):
        job = expect(api.get(f"/jobs/{job['id']}", params={"wait": 10}))
    assert job["status"] == "succeeded", job
    return job["model_id"], time.perf_counter() - started


def ours(api: Api, name: str, suffix: str, target: str) -> Result:
    """The share misclassified, or the RMSE over the target's deviation."""
    dataset, test = api.upload(DATA / f"{name}.train.{suffix}"), DATA / f"{name}.test.{suffix}"
    model, seconds = train(api, {"dataset": dataset, "target": target})
    answer = expect(api.post("/predict", params={"model": model}, content=test.read_bytes()))
    read: Any = pl.read_csv if suffix == "csv" else pl.read_ndjson
    truth = read(test, infer_schema_length=None)[target].to_numpy()
    predicted = pl.Series(answer["predictions"]).to_numpy()
    if "probabilities" in answer:
        return {"error": float((predicted != truth).mean()), "fit_s": seconds}
    return {
        "error": float(((predicted - truth) ** 2).mean() ** 0.5 / truth.std()),
        "fit_s": seconds,
    }


def peer(python: str, learner: str, name: str, target: str) -> Result:
    script = Path(__file__).with_name("quality_peers.py")
    files = [str(DATA / f"{name}.{part}.csv") for part in ("train", "test")]
    with TemporaryDirectory() as folder:  # for the logs that they write
        command = [python, "-P", str(script), learner, *files, target]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, cwd=folder)
    result: Result = json.loads(done.stdout.splitlines()[-1])
    return result


def compare_tables(api: Api, names: list[str], python: str | None) -> None:
    targets = json.loads((DATA / "targets.json").read_text())
    results = json.loads((DATA / "baselines.json").read_text())
    print(f"{'':12}" + "".join(f"{learner:>18}" for learner in ("epochal", *PEERS)))
    for name in names:
        own = results[name]
        own["epochal"] = ours(api, name, "csv", targets[name])
        for learner in PEERS[:2] if python else ():
            own[learner] = peer(str(python), learner, name, targets[name])
        cells = (
            f"{own[each]['error']:10.4f} {own[each]['fit_s']:5.1f} s"
            for each in ("epochal", *PEERS)
        )
        print(f"{name:12}" + "".join(cells), flush=True)
    # Penguins are left out of the means: a peer makes no error on them.
    if compared := [results[name] for name in names if name != "penguins"]:
        for learner in PEERS:
            error, seconds = (
                geometric_mean(own["epochal"][figure] / own[learner][figure] for own in compared)
                for figure in ("error", "fit_s")
            )
            when = "this run" if python and learner in PEERS[:2] else "stored"
            print(f"Geometric mean over {learner} ({when}): error {error:.3f}, time {seconds:.3f}")


def forecast(api: Api) -> None:
    table = pl.read_csv(DATA / "airpassengers.csv")
    past, values = table[:-HORIZON].to_dicts(), table["passengers"].to_numpy()
    request = {"target": "passengers", "forecast": {"time": "month", "horizon": HORIZON}}
    model, seconds = train(api, {"data": past, **request})
    predicted = [step["value"] for step in api.predict(model, past)["predictions"]]
    error = abs(values[-HORIZON:] - predicted).mean()
    naive = abs(values[-HORIZON:] - values[-2 * HORIZON : -HORIZON]).mean()
    print(f"airpassengers: MAE {error:.1f} (aim: under {naive / 2:.1f}), {seconds:.1f} s")


def main() -> None:
    known = [*TABLES, *OTHERS, "airpassengers"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--peers", metavar="PYTHON", help="one that has pytabkit and catboost")
    arguments = parser.parse_args()
    names = arguments.names or known
    if unknown := set(names) - set(known):
        parser.error(f"no such data: {', '.join(sorted(unknown))}")
    if not DATA.is_dir():
        sys.exit(f"The data sets are not in {DATA}.")
    with running_service() as (api, _):
        if tables := [name for name in names if name in TABLES]:
            compare_tables(api, tables, arguments.peers)
        for name in filter(OTHERS.__contains__, names):
            suffix, target, aim = OTHERS[name]
            own = ours(api, name, suffix, target)
            print(
                f"{name}: error {own['error']:.4f} (aim: {aim}), {own['fit_s']:.1f} s", flush=True
            )
        if "airpassengers" in names:
            forecast(api)


if __name__ == "__main__":
    main()
