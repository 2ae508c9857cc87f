"""Users' files and rows, read into typed tables. Pure functions: no HTTP, no SQL."""

from epochal.tables.columns import ColumnType
from epochal.tables.options import ReadOptions
from epochal.tables.reading import read_file, read_rows
from epochal.tables.summary import ColumnSummary, TableSummary
from epochal.tables.table import Table

__all__ = [
    "ColumnSummary",
    "ColumnType",
    "ReadOptions",
    "Table",
    "TableSummary",
    "read_file",
    "read_rows",
]
