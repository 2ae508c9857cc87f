"""Columns from Arrow, which is how Parquet files and frames arrive."""

from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet
from pydantic_core import from_json

from epochal.limits import Limits
from epochal.tables import dates
from epochal.tables.columns import Column, Scalars
from epochal.tables.header import no_rows
from epochal.tables.options import Notation
from epochal.tables.records import columns_of_cells, require_distinct_names
from epochal.tables.spelling import quote
from epochal.tables.values import from_array, from_steps, from_text, from_values
from epochal.tables.zones import offsets_of_zone, with_offsets

_TICKS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
CATEGORICAL = {b"epochal.type": b"category"}  # a field's metadata


def open_parquet(data: bytes, limits: Limits) -> pa.Table:
    """Read the file, once sure from its footer that it unpacks within the limit."""
    file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
    limits.check_columns(len(file.schema_arrow))
    groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    stated = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
    limits.check_unpacked(stated, "The file")
    return file.read(use_threads=False)  # each thread's stack would count against the memory cap


def read_arrow(table: pa.Table, limits: Limits) -> list[Column]:
    if not table.num_rows:
        raise no_rows()
    limits.check_columns(table.num_columns)
    limits.check_unpacked(table.nbytes, "The file")
    columns = []
    for field, cells in zip(table.schema, table.columns, strict=True):
        for column in _read(field.name, cells, limits):
            is_declared = field.metadata == CATEGORICAL and column.type == "number"
            columns.append(replace(column, type="category") if is_declared else column)
    require_distinct_names(columns, limits)
    return columns


def _read(name: str, cells: pa.ChunkedArray, limits: Limits) -> list[Column]:
    """A struct that holds more than numbers becomes a column for each member, as in JSON."""
    kind = cells.type
    if isinstance(kind, pa.JsonType):
        values = [cell and from_json(cell) for cell in cells.to_pylist()]
        return columns_of_cells(name, values, limits)
    if isinstance(kind, pa.FixedShapeTensorType) and not cells.null_count:
        return [from_array(name, cells.combine_chunks().to_numpy_ndarray())]
    if isinstance(kind, pa.BaseExtensionType):
        return _read(name, cells.cast(kind.storage_type), limits)
    if pa.types.is_dictionary(kind) and not _is_string(kind.value_type):
        return _read(name, cells.cast(kind.value_type), limits)
    if pa.types.is_timestamp(kind):
        return [_from_timestamps(name, cells)]
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        ticks = cells.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).to_numpy()
        return [
            Scalars(
                name, "number", ticks / _TICKS_A_SECOND[kind.unit], notation=Notation(clock=True)
            )
        ]
    series = pl.Series(name, cells)
    if isinstance(series.dtype, pl.List | pl.Array) and series.dtype.inner.is_decimal():
        series = series.cast(pl.List(pl.Float64))
    if isinstance(series.dtype, pl.Struct):
        return columns_of_cells(name, series.to_list(), limits)
    return [_from_series(series, limits)]


def _is_string(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _from_timestamps(name: str, cells: pa.ChunkedArray) -> Scalars:
    zone, moments = cells.type.tz, pl.Series(cells.cast(pa.timestamp(cells.type.unit)))
    seconds = moments.dt.epoch("ms").to_numpy() / 1000
    offsets = None if zone is None else offsets_of_zone(seconds, zone)
    if offsets is not None:
        seconds = seconds + offsets
    clock = Scalars(name, "datetime", seconds, notation=Notation(date_format=dates.ISO, zone=zone))
    text = (
        pl.Series(seconds * 1000, nan_to_null=True).round().cast(pl.Int64).cast(pl.Datetime("ms"))
    )
    return with_offsets(replace(clock, text=text.cast(pl.String)), offsets)


def _from_series(series: pl.Series, limits: Limits) -> Column:
    name, dtype = series.name, series.dtype
    if dtype.is_numeric():
        if dtype.is_integer() and (series.cast(pl.Float64).abs() >= 2**53).any():
            return from_text(name, series.cast(pl.String), quoted=False)
        is_native = dtype in (pl.Float32, pl.Int8, pl.UInt8, pl.Int16, pl.Int32, pl.Int64)
        return from_array(name, (series if is_native else series.cast(pl.Float64)).to_numpy())
    if isinstance(dtype, pl.List) and dtype.inner.is_numeric() and series.list.len().sum():
        lengths = series.list.len().fill_null(0).to_numpy().astype(np.int64)
        steps = from_array(name, series.filter(lengths > 0).explode().to_numpy())
        if isinstance(steps, Scalars) and steps.text is None:
            return from_steps(name, steps.numbers(), lengths, limits)
    if isinstance(dtype, pl.Array) and (array := series.to_numpy()).dtype.kind in "iuf":
        limits.check_sequence(array.shape[1], name)
        return from_array(name, array)
    if dtype.is_nested() or dtype == pl.Binary:
        return from_values(name, series.to_list(), limits)
    quoted = dtype in (pl.String, pl.Categorical, pl.Enum)
    text = series.cast(pl.String)  # which spells out a label that the file holds once
    limits.check_unpacked(int(text.str.len_bytes().cast(pl.Int64).sum()), f"Column {quote(name)}")
    return from_text(name, text, quoted)
