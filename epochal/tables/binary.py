"""The formats that are not text: workbooks, Parquet and npz."""

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from tokenize import TokenError
from typing import Any

import numpy as np
import polars as pl
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from epochal.limits import Limits
from epochal.problems import Notice, Problem
from epochal.tables.columns import Array, Column, Scalars
from epochal.tables.header import TOP_ROWS, Header, find_header, no_rows, rows_to_look_at
from epochal.tables.layout import name_columns
from epochal.tables.options import ReadOptions
from epochal.tables.spelling import quote, suggest
from epochal.tables.values import as_text, from_array, from_values

_CELL_BYTES = 48
_DAMAGE = (
    *(CalamineError, pl.exceptions.PolarsError, pl.exceptions.PanicException),
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, KeyError),
    *(SyntaxError, TokenError, TypeError, OverflowError, SystemError),  # NumPy's, for an npz
)


@contextmanager
def _reading(kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0][:200]
        raise Problem("unreadable_file", f"The file cannot be read as {kind}: {cause}") from error


def archive_members(data: bytes, limits: Limits) -> list[str]:
    """List what a zip archive (xlsx, npz) holds, once sure that it unpacks within the limit."""
    with _reading("xlsx or npz"), zipfile.ZipFile(io.BytesIO(data)) as archive:
        limits.check_unpacked(sum(member.file_size for member in archive.infolist()), "The file")
        return archive.namelist()


def read_npz(data: bytes, limits: Limits) -> list[Column]:
    with _reading("npz"), np.load(io.BytesIO(data), allow_pickle=False) as archive:
        limits.check_columns(len(archive.files))
        arrays = {name: archive[name] for name in archive.files}
    first = next(iter(arrays))
    for name, array in arrays.items():
        if not isinstance(array, np.ndarray) or not array.ndim:
            detail = f"{quote(name)} is a single value. Each array's first axis must be the rows."
            raise Problem("ragged_columns", detail, column=name)
        if len(array) != len(arrays[first]):
            raise Problem(
                "ragged_columns",
                f"{quote(name)} has {len(array)} rows and {quote(first)} has {len(arrays[first])}. "
                "Each array's first axis must be the rows.",
                column=name,
            )
    if not len(arrays[first]):
        raise no_rows()
    with _reading("npz"):
        return [_from_array(name, array, limits) for name, array in arrays.items()]


def _from_array(name: str, array: Array, limits: Limits) -> Column:
    if array.ndim > 1:
        limits.check_sequence(array.shape[1], name)
    return from_array(name, array)


def read_parquet(data: bytes, limits: Limits) -> list[Column]:
    from epochal.tables import arrow  # pyarrow is slow to import, and most files are not Parquet

    with _reading("Parquet"):
        return arrow.read_arrow(arrow.open_parquet(data, limits), limits)


def read_workbook(
    data: bytes, options: ReadOptions, limits: Limits, expected: Collection[str] | None
) -> tuple[list[Column], Header, str, list[Notice]]:
    """Read the sheet named, or else the visible one with the most cells."""
    wanted = options.sheet
    with _reading("a workbook"):
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        if wanted is not None and wanted not in workbook.sheet_names:
            detail = f"There is no sheet {quote(wanted)}. {suggest(wanted, workbook.sheet_names)}"
            raise Problem("invalid_option", detail, field="sheet")
        visible = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
        ]
        has_merged = _has_merged_cells(data)
        candidates = (
            _load_sheet(workbook, name, has_merged, limits)
            for name in (visible if wanted is None else [wanted])
        )
        sheets = [sheet for sheet in candidates if sheet.height > 1]
        if not sheets:
            raise no_rows()
        sheet = max(sheets, key=lambda sheet: sheet.height * sheet.width)
        limits.check_columns(sheet.width)
        _check_cells(sheet.height * sheet.width, limits)
        first_row, first_column = sheet.start or (0, 0)
        rows = [[None] * sheet.width] * first_row + sheet.to_python(empty_as_none=True)
        digits = _padded_columns(data, sheet.name, first_row, first_column)
    header = find_header(
        [list(map(as_text, row)) for row in rows[: first_row + rows_to_look_at(options.header)]],
        options.header,
        expected,
    )
    if has_merged:
        _fill_merged(rows, sheet, header.first_data_row)
    if not (body := rows[header.first_data_row :]):
        raise no_rows()
    names = name_columns(header.names, len(header.names))
    columns = [
        from_values(name, cells, limits)
        for name, cells in zip(names, zip(*body, strict=True), strict=True)
    ]
    # Numbers typed into cells formatted as text are still numbers.
    columns = [replace(c, quoted=False) if isinstance(c, Scalars) else c for c in columns]
    for at, count in digits.items():
        cells = [as_text(row[at]).zfill(count) if row[at] is not None else None for row in body]
        columns[at] = Scalars(names[at], "category", text=pl.Series(cells, dtype=pl.String))
    warnings = []
    if len(sheets) > 1:
        detail = f"Of {len(sheets)} sheets, the largest was read: {quote(sheet.name)}."
        warnings.append(Notice(code="sheet_chosen", detail=detail + " `sheet` names another."))
    return columns, header, sheet.name, warnings


def _padded_columns(data: bytes, sheet: str, first_row: int, first_column: int) -> dict[int, int]:
    """The columns that a format such as 00000 declares to be codes, with their widths."""
    with suppress(zipfile.BadZipFile, KeyError), zipfile.ZipFile(io.BytesIO(data)) as archive:
        if re.search(rb'formatCode="00+"', archive.read("xl/styles.xml")):
            from openpyxl import load_workbook  # calamine is far quicker, but tells no formats

            with closing(load_workbook(io.BytesIO(data), read_only=True)) as book:
                rows = book[sheet].iter_rows(first_row + 1, first_row + TOP_ROWS)
                formats = {
                    cell.column - 1 - first_column: cell.number_format
                    for row in rows
                    for cell in row
                    if type(cell.value) is int
                }
            return {at: len(code) for at, code in formats.items() if re.fullmatch("00+", code)}
    return {}


def _has_merged_cells(data: bytes) -> bool:
    """To list them, calamine parses each sheet a second time."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/"))
        return any(b"mergeCell " in archive.read(name) for name in sheets)
    return False


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet, first_row: int) -> None:
    """A label holds for each row that it spans. An amount would be counted several times."""
    ends = dict.fromkeys(range(sheet.width), first_row)  # so that overlaps cost no second pass
    for (top, left), (bottom, right) in sorted(sheet.merged_cell_ranges):
        at = left - (sheet.start or (0, 0))[1]
        if left == right and at in ends and ends[at] <= top < len(rows):
            ends[at] = bottom + 1
            if not isinstance(label := rows[top][at], int | float):
                for row in rows[top : bottom + 1]:
                    row[at] = label


def _load_sheet(
    workbook: CalamineWorkbook, name: str, merged: bool, limits: Limits
) -> CalamineSheet:
    try:
        return workbook.get_sheet_by_name(name, load_merged_cells=merged)
    except CalamineError as error:
        if refused := re.search(r"(\d+) cells requested", str(error)):  # by its own limit
            _check_cells(int(refused[1]), limits)
        raise


def _check_cells(count: int, limits: Limits) -> None:
    limits.check_unpacked(_CELL_BYTES * count, "From its first cell to its furthest, the sheet")
