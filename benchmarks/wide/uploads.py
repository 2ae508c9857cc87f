"""An upload in each format, beside reading the same bytes into described, typed columns."""

import io
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.wide.case import Bench, Case, Contest
from benchmarks.wide.inputs import MIXED, saved, table

_READERS: dict[str, Callable[[io.BytesIO], pd.DataFrame]] = {
    "csv": pd.read_csv,
    "xlsx": partial(pd.read_excel, engine="calamine"),
    "parquet": pd.read_parquet,
    "json": pd.read_json,
    "jsonl": partial(pd.read_json, lines=True),
    "npz": lambda file: pd.DataFrame(dict(np.load(file))),
}
_ROWS = {"csv": 30_000, "xlsx": 1_500, "parquet": 30_000, "json": 10_000, "jsonl": 10_000}
_BASELINE = "bytes moved, pandas reads, to_datetime, describe"


def _contest(bench: Bench, frame: pd.DataFrame, suffix: str) -> Contest:
    data = saved(frame, suffix)
    move = bench.moving(data)

    def with_pandas() -> None:
        read = _READERS[suffix](io.BytesIO(move()))
        dates = {name: pd.to_datetime(read[name]) for name in read if name.startswith("moment")}
        read.assign(**dates).describe(include="all", percentiles=[])

    return Contest(partial(bench.upload, data, suffix), with_pandas)


def _mixed(suffix: str, bench: Bench, rows: int) -> Contest:
    return _contest(bench, table(rows, MIXED), suffix)


def _wide(bench: Bench, columns: int) -> Contest:
    tenth = columns // 10
    kinds = {"number": columns - 2 * tenth, "count": tenth, "category": tenth}
    return _contest(bench, table(200, kinds), "csv")


CASES = [
    *(
        Case(f"upload {each}", _ROWS.get(each, 30_000), "rows", _BASELINE, partial(_mixed, each))
        for each in _READERS
    ),
    Case("upload wide csv", 500, "columns", _BASELINE, _wide),
]
