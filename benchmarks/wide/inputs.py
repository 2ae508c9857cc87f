"""Seeded tables of each kind of column, and their bytes in each format."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from epochal.tables.columns import Array

TARGET = "label"
Cells = Callable[[np.random.Generator, int], Any]


def _numbers(random: np.random.Generator, rows: int) -> Array:
    return random.normal(10, 4, rows).round(5)


def _counts(random: np.random.Generator, rows: int) -> Array:
    return random.poisson(40, rows)


def _gappy(random: np.random.Generator, rows: int) -> Array:
    return np.where(random.random(rows) < 0.1, np.nan, _numbers(random, rows))


def _prices(random: np.random.Generator, rows: int) -> list[str]:
    return [f"${price:,.2f}" for price in random.lognormal(7, 1, rows)]


def _booleans(random: np.random.Generator, rows: int) -> Array:
    return random.choice(["yes", "no"], rows)


def _few_levels(random: np.random.Generator, rows: int) -> Array:
    return random.choice([f"Shop {letter}" for letter in "ABCDEFGHIJKL"], rows)


def _many_levels(random: np.random.Generator, rows: int) -> list[str]:
    return [f"item-{number}" for number in random.integers(1 + rows // 10, size=rows)]


def _moments(random: np.random.Generator, rows: int) -> Array:
    seconds = random.integers(1_500_000_000, 1_700_000_000, rows)
    return np.datetime_as_string(seconds.astype("datetime64[s]"))


def _days(random: np.random.Generator, rows: int) -> Array:
    return pd.to_datetime(_moments(random, rows)).strftime("%d/%m/%Y").to_numpy()


def _prose(random: np.random.Generator, rows: int) -> list[str]:
    letters = random.choice(list("abcdefghilmnoprstu"), (20_000, 9))
    words = np.array(["".join(word[: 3 + at % 7]) for at, word in enumerate(letters)], object)
    return list(map(" ".join, words[random.zipf(1.3, (rows, 15)) % len(words)]))


def _keyed(random: np.random.Generator, rows: int) -> list[dict[str, float]]:
    keys, values = random.integers(40, size=(rows, 6)), random.random((rows, 6)).round(4)
    pairs = zip(keys.tolist(), values.tolist(), strict=True)
    return [{f"key{k}": v for k, v in zip(*pair, strict=True)} for pair in pairs]


def _sequences(random: np.random.Generator, rows: int) -> list[list[list[float]]]:
    return [random.random((steps, 3)).round(4).tolist() for steps in random.integers(4, 30, rows)]


KINDS: dict[str, Cells] = {
    "number": _numbers,
    "count": _counts,
    "gappy": _gappy,
    "price": _prices,
    "boolean": _booleans,
    "category": _few_levels,
    "levels": _many_levels,
    "moment": _moments,
    "day": _days,
    "text": _prose,
    "keyed": _keyed,
    "sequence": _sequences,
}
MIXED = {"number": 5, "count": 2, "gappy": 1, "category": 1, "boolean": 1, "moment": 1}


def table(rows: int, kinds: dict[str, int]) -> pd.DataFrame:
    """So many columns of each kind, and a target of three classes."""
    random = np.random.default_rng(rows)
    columns = {
        f"{kind}_{at}": KINDS[kind](random, rows)
        for kind, count in kinds.items()
        for at in range(count)
    }
    return pd.DataFrame(columns | {TARGET: random.choice(["low", "middle", "high"], rows)})


def _npz(frame: pd.DataFrame, file: io.BytesIO) -> None:
    arrays: dict[str, Any] = {name: np.array(cells.tolist()) for name, cells in frame.items()}
    np.savez(file, **arrays)


_WRITERS: dict[str, Callable[[pd.DataFrame, io.BytesIO], object]] = {
    "csv": lambda frame, file: pl.from_pandas(frame).write_csv(file),
    "xlsx": lambda frame, file: frame.to_excel(file, index=False),
    "parquet": lambda frame, file: frame.to_parquet(file),
    "json": lambda frame, file: frame.to_json(file, orient="records"),
    "jsonl": lambda frame, file: frame.to_json(file, orient="records", lines=True),
    "npz": _npz,
}


def saved(frame: pd.DataFrame, suffix: str) -> bytes:
    file = io.BytesIO()
    _WRITERS[suffix](frame, file)
    return file.getvalue()
