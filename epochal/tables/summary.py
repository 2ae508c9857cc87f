"""What a user is told about a table and each of its columns."""

from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
from pydantic import BaseModel, Field

from epochal.problems import Notice
from epochal.tables.columns import NO_KEY, Arrays, Column, ColumnType, Keyed, Scalars
from epochal.tables.levels import find_levels
from epochal.tables.options import Reading
from epochal.tables.spelling import quote
from epochal.tables.tags import each_tag

_SHOWN = 20
_THREADS, _ROWS_FOR_THREADS = 4, 50_000
_MANY_LABELS = 50_000


class LevelCount(BaseModel):
    label: str
    rows: int


class ColumnSummary(BaseModel):
    name: str
    type: ColumnType
    missing: int
    distinct: int | None = None
    min: float | str | None = None
    max: float | str | None = None
    mean: float | None = None
    top: list[LevelCount] | None = Field(None, description="The commonest labels.")
    shape: list[int | None] | None = Field(None, description="null: the length varies.")
    keys: list[str] | None = Field(None, description="The first few keys.")
    unit: str | None = None
    date_format: str | None = None


class TableSummary(BaseModel):
    rows: int
    columns: list[ColumnSummary]
    warnings: list[Notice]
    reading: Reading


def summarize(columns: list[Column], reading: Reading, warnings: list[Notice]) -> TableSummary:
    found: list[list[Notice]] = [[] for _ in columns]
    with ThreadPoolExecutor(_THREADS) as pool:
        each = pool.map if len(columns[0]) >= _ROWS_FOR_THREADS else map
        summaries = list(each(summarize_column, columns, found))
    warnings = [*warnings, *chain.from_iterable(found)]
    return TableSummary(rows=len(columns[0]), columns=summaries, warnings=warnings, reading=reading)


def summarize_column(column: Column, warnings: list[Notice]) -> ColumnSummary:
    summary = ColumnSummary(name=column.name, type=column.type, missing=0)
    if isinstance(column, Arrays):
        summary.missing, summary.shape = int(column.gaps().sum()), list(column.shape)
    elif isinstance(column, Keyed):
        summary.missing, summary.distinct = int(column.gaps().sum()), len({*column.keys} - {NO_KEY})
        summary.keys = column.keys[:_SHOWN]
    elif column.type in ("number", "datetime"):
        _describe_values(column, summary)
    elif column.type == "tags":
        tags, _, is_gap = each_tag(column)
        _describe_labels(tags, summary, warnings)
        summary.missing = int(is_gap.sum())
    else:
        _describe_labels(column, summary, warnings)
    return summary


def _describe_values(column: Scalars, summary: ColumnSummary) -> None:
    values = column.numbers()
    present = values[~np.isnan(values)]
    present.sort()
    summary.missing = len(values) - len(present)
    summary.distinct = int(np.count_nonzero(present[1:] != present[:-1])) + bool(len(present))
    summary.unit, summary.date_format = column.notation.unit, column.notation.date_format
    if not len(present):
        return
    low, high = float(present[0]), float(present[-1])
    if column.type == "datetime":
        summary.min, summary.max = moment(low), moment(high)
    else:
        summary.min, summary.max, summary.mean = low, high, float(present.mean(dtype=np.float64))


def moment(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).removesuffix("T00:00:00")


def _describe_labels(column: Scalars, summary: ColumnSummary, warnings: list[Notice]) -> None:
    if column.text is not None:
        distinct = column.text.drop_nulls().n_unique()
        if column.type == "text" or distinct > _MANY_LABELS:  # not worth comparing spellings
            summary.missing, summary.distinct = column.text.null_count(), distinct
            return
    levels = find_levels(column)
    summary.missing, summary.distinct = len(column) - sum(levels.counts), len(levels.labels)
    summary.top = [
        LevelCount(label=label, rows=rows)
        for label, rows in zip(levels.labels[:_SHOWN], levels.counts, strict=False)
    ]
    if levels.merged and column.type == "category":
        kept, other = map(quote, levels.merged)
        detail = f"Spellings of one label are counted as one: {other} is taken for {kept}."
        warnings.append(Notice(code="labels_merged", detail=detail, column=column.name))
