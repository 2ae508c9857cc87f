"""Python users' data on its way in, and answers on their way out. Frames travel as Arrow."""

import io
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from epochal.interface import Data
from epochal.limits import Limits
from epochal.tables import ReadOptions
from epochal.tables.arrow import CATEGORICAL, read_arrow
from epochal.tables.header import no_rows
from epochal.tables.options import Reading
from epochal.tables.reading import Cells, read_cells

_ARROW_ERRORS = (pa.ArrowException, TypeError, OverflowError)


@dataclass(frozen=True)
class Source:
    """Data as the service would get it, so that it reads the same here and there."""

    content: pa.Table | bytes
    filename: str

    @classmethod
    def of(cls, data: Data, named: Collection[str] | None) -> Source:
        """Levels of a pandas index count as columns if they are among the `named`. None: all do."""
        if isinstance(data, str | PathLike):
            return cls(Path(data).read_bytes(), Path(data).name)
        if isinstance(data, list | tuple | np.ndarray):
            return cls(to_json(data), "rows.json")
        if _is_pandas(data):
            return cls(_from_pandas(data, named), "frame")
        if isinstance(data, pl.DataFrame | pl.LazyFrame):
            wide = pl.col(pl.Int128, pl.UInt128).cast(pl.String)  # which Arrow has no type for
            return cls(data.lazy().with_columns(wide).collect().to_arrow(), "frame")
        if isinstance(data, pa.Table):
            return cls(data, "frame")
        raise TypeError(
            "The data must be a pandas or polars DataFrame, a list of dicts or the path of a "
            f"file. This is a {type(data).__name__}."
        )

    def cells(
        self, options: ReadOptions, limits: Limits, expected: Collection[str] | None = None
    ) -> Cells:
        if isinstance(self.content, bytes):
            return read_cells(self.content, self.filename, options, limits, expected)
        return Cells(read_arrow(self.content, limits), Reading(format="parquet"))

    def to_file(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        if not (self.content.num_rows and self.content.num_columns):
            raise no_rows()
        file = io.BytesIO()
        pyarrow.parquet.write_table(self.content, file, compression="lz4", use_dictionary=False)
        return file.getvalue()


def frame_like(data: Data, answer: pa.Table) -> Any:
    """The answer as a frame of the data's own library."""
    line = answer.schema.metadata[b"line"]
    if line == b"future" or not is_frame(data):
        return answer.to_pandas() if _is_pandas(data) else pl.DataFrame(answer)
    rows = answer["row"].to_numpy() - 1 if line == b"step" else slice(None)
    # Kept columns are taken from the data itself, and so have the types by which it is joined.
    kept: dict[str, str] = orjson.loads(answer.schema.metadata.get(b"kept", b"{}"))
    own = {str(name): name for name in data.columns}
    if not _is_pandas(data):
        copies = (data[source][rows].alias(name) for name, source in kept.items() if source in own)
        return pl.DataFrame(answer).with_columns(copies)
    frame = answer.to_pandas()
    frame.index = data.index[rows]
    for name, source in kept.items():
        if source in own:
            frame[name] = data[own[source]].array[rows].copy()
        elif source in map(str, data.index.names):
            del frame[name]
    return frame


def to_json(value: object) -> bytes:
    """JSON of plain values, with NumPy's and pandas' taken for what they stand for."""
    try:
        return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS)
    except orjson.JSONEncodeError as error:
        raise TypeError(f"This has no form as JSON: {error.__cause__ or error}") from None


def _plain(value: Any) -> Any:
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, np.datetime64):
        return None if np.isnat(value) else str(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, set | frozenset | range):
        return sorted(value)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, complex):
        return str(value)
    for method in ("isoformat", "tolist"):  # a Timestamp; an array, a number of NumPy's, an Index
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)  # an enum's member or a path is a label, and its column may go unused


def is_frame(data: Data) -> bool:
    return _is_pandas(data) or isinstance(data, pl.DataFrame)


def _is_pandas(data: Data) -> bool:
    pandas = sys.modules.get("pandas")  # a program that has a frame has imported it
    return pandas is not None and isinstance(data, pandas.DataFrame)


def _from_pandas(frame: Any, named: Collection[str] | None) -> pa.Table:
    names, columns = list(map(str, frame.columns)), [series for _, series in frame.items()]
    for level, name in enumerate(frame.index.names):
        if name is not None and str(name) not in names and (named is None or str(name) in named):
            names.append(str(name))
            columns.append(frame.index.get_level_values(level).to_series())
    arrays = list(map(_from_series, columns))
    fields = [
        # Parquet forgets that a column of numbers was categorical, unless this says so.
        pa.field(
            name, array.type, metadata=CATEGORICAL if pa.types.is_dictionary(array.type) else None
        )
        for name, array in zip(names, arrays, strict=True)
    ]
    return pa.table(arrays, pa.schema(fields))


def _from_series(series: Any) -> pa.Array:
    pandas = sys.modules["pandas"]
    if isinstance(series.dtype, pandas.SparseDtype):
        series = series.sparse.to_dense()
    elif isinstance(series.dtype, pandas.PeriodDtype):
        series = series.dt.start_time
    elif isinstance(getattr(series.dtype, "categories", series).dtype, pandas.IntervalDtype):
        series = series.astype("category").cat.rename_categories(str)  # as `pandas.cut` makes
    with suppress(*_ARROW_ERRORS):
        array = pa.array(series, from_pandas=True)
        # In an object, an absent key is not a null. Only JSON keeps the two apart.
        if not (pa.types.is_struct(array.type) and series.dtype == np.dtype(object)):
            return array
    return pa.array([to_json(cell).decode() for cell in series], pa.json_())
