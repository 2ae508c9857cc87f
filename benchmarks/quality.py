"""Test errors and times of the default job through HTTP, beside other default learners.

    python -m benchmarks.quality [--peers PYTHON] [--backtest] [NAME ...]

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

import numpy as np
import polars as pl

from benchmarks.jobs import running_service
from tests.service import ROOT, Api, expect

DATA = ROOT.parent / "shared" / "data"
PEERS = ("catboost", "realmlp_td", "sklearn_mlp")
TABLES = ("penguins", "churn", "credit", "ames", "hotel_rates", "diamonds")
OTHERS = {"japanesevowels": ("jsonl", "output", 0.05), "sms": ("csv", "label", 0.02)}
SERIES = ("tourism_monthly", "m3_quarterly", "m3_yearly")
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


def promotions(api: Api, days: int = 14) -> None:
    table = pl.read_csv(DATA.parent / "cases" / "forecasts" / "stores.csv", try_parse_dates=True)
    is_past = pl.col("day") <= pl.col("day").max() - pl.duration(days=days)
    shown = table.with_columns(pl.when(is_past).then("sales"), pl.col("day").cast(pl.String))
    # A store may have no row on the last days before the test.
    fields = {"time": "day", "series": "store", "horizon": days + 2, "known": ["promo", "holiday"]}
    model, seconds = train(api, {"data": shown.to_dicts(), "target": "sales", "forecast": fields})
    answer = pl.DataFrame(expect(api.post("/predict", json={"model": model}))["predictions"])
    answer = answer.select(pl.col("time").str.to_date().alias("day"), "value", store="series")
    both = table.filter(~is_past).join(answer, ["day", "store"], how="left")
    error = abs(both["sales"].to_numpy() - both["value"].to_numpy()).mean()
    print(f"stores: MAE {error:.2f} (aim: under 9), {seconds:.1f} s")


def series_errors(
    api: Api, past: pl.DataFrame, test: pl.DataFrame, about: dict[str, int]
) -> Result:
    """MASE, and the mean pinball loss at 0.1, 0.5 and 0.9 on the same scale."""
    fields = {"time": "time", "series": "series", "horizon": about["horizon"]}
    model, seconds = train(api, {"data": past.to_dicts(), "target": "value", "forecast": fields})
    answer = expect(api.post("/predict", json={"model": model, "interval": 0.8}))["predictions"]
    scales = past.group_by("series").agg(scale=pl.col("value").diff(about["season"]).abs().mean())
    both = test.join(scales, "series").join(pl.DataFrame(answer), ["series", "time"], how="left")
    truth, scale = both["value"].to_numpy(), both["scale"].to_numpy()
    misses = (truth - both.select("lower", "value_right", "upper").to_numpy().T) / scale
    levels = np.array([[0.1], [0.5], [0.9]])
    return {
        "mase": abs(misses[1]).mean(),
        "pinball": np.maximum(levels * misses, (levels - 1) * misses).mean(),
        "coverage": ((misses[0] >= 0) & (misses[2] <= 0)).mean(),
        "fit_s": seconds,
    }


def compare_series(api: Api, names: list[str], backtest: bool) -> None:
    """A backtest leaves the test files alone, and so has no peers."""
    folder, ratios = DATA / "series", []
    sets, peers = (
        json.loads((folder / f"{each}.json").read_text()) for each in ("sets", "baselines")
    )
    for name in names:
        past = pl.read_csv(folder / f"{name}.train.csv", infer_schema_length=None)
        if backtest:
            is_last = pl.int_range(pl.len()).reverse().over("series") < sets[name]["horizon"]
            past, test = past.filter(~is_last), past.filter(is_last)
        else:
            test = pl.read_csv(folder / f"{name}.test.csv", infer_schema_length=None)
        own = series_errors(api, past, test, sets[name])
        line = f"{name:16}" + "  ".join(f"{key} {figure:.3f}" for key, figure in own.items())
        if not backtest:
            mase, pinball = (
                min(each[key] for each in peers[name].values()) for key in ("mase", "pinball")
            )
            line += f"  (best peer: mase {mase:.3f}, pinball {pinball:.3f})"
            ratios.append(own["mase"] / mase)
        print(line, flush=True)
    if ratios:
        print(f"Geometric mean of MASE over the best peer's: {geometric_mean(ratios):.3f}")


def main() -> None:
    known = [*TABLES, *OTHERS, *SERIES, "airpassengers", "stores"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--peers", metavar="PYTHON", help="one that has pytabkit and catboost")
    parser.add_argument("--backtest", action="store_true", help="test series on their own ends")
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
        if series := [name for name in names if name in SERIES]:
            compare_series(api, series, arguments.backtest)
        if "airpassengers" in names:
            forecast(api)
        if "stores" in names:
            promotions(api)


if __name__ == "__main__":
    main()
